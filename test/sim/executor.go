package sim

import (
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/record"
)

// do mirrors package executor.
func (j *job) do(step op.Step) {
	p := j.pod
	switch s := step.(type) {
	case op.Relist:
		j.relistPod()
	case op.Inspect:
		look := j.readRun
		if s.Sandbox {
			look = j.readSandbox
		}
		j.read(func() *op.Failure { return look(s.ID) }, j.succeed)
	case op.Admit, op.Purge:
		j.simply(j.local, func() {})
	case op.Save:
		j.commit(j.daemon, j.draw(), []record.Change{{UID: p.uid, Pod: record.Pod{Progress: &s.Progress}}}, func(err error) {
			if err != nil {
				j.end(failed(err.Error()))
			}
			j.succeed()
		})
	case op.CreateCgroup:
		j.createCgroup(s)
	case op.Prepare:
		j.simply(j.local, func() { p.volumes, j.outcome.Prepared.Ready = &s.VolumeSizes, true })
	case op.ResizeVolumes:
		j.simply(j.local, func() { p.volumes = &s.VolumeSizes })
	case op.RunSandbox:
		j.runSandbox(s)
	case op.StopSandbox:
		j.simply(j.remote, func() { j.endSandbox(s.ID, false) })
	case op.RemoveSandbox:
		j.simply(j.remote, func() { j.endSandbox(s.ID, true) })
	case op.FindImage:
		j.call(func() *op.Failure {
			if !slices.Contains(p.images, s.Image) {
				return &op.Failure{Class: op.Gone, Message: "no such image"}
			}
			j.outcome.Image.Ref = s.Image
			return nil
		}, j.succeed)
	case op.Pull:
		j.simply(j.remote, func() { p.images, j.outcome.Image.Ref = append(p.images, s.Image), s.Image })
	case op.Start:
		j.startContainer(s)
	case op.CheckStart:
		j.simply(j.remote, func() { j.outcome.InService = j.chance(50) })
	case op.ResizeHook:
		j.resizeHook(s)
	case op.PostStart:
		j.postStart(s)
	case op.PreStop:
		j.preStop(s)
	case op.Stop:
		j.stop(s)
	case op.Probe:
		j.probe(s)
	case op.Remove:
		j.call(func() *op.Failure { return j.remove(s) }, j.succeed)
	case op.Write:
		j.write(s)
	case op.Update:
		j.update(s)
	case op.SetCPUs:
		j.setCPUs(s)
	case op.SampleMemory:
		j.watch(s)
	case op.ReadCgroups:
		j.simply(j.local, func() {
			for _, id := range s.IDs {
				j.readCgroup(id)
			}
		})
	case op.Release:
		j.release()
	default:
		panic(fmt.Sprintf("the simulator has no effect for %T", step))
	}
}

func (j *job) remote(apply func() *op.Failure, next func()) { j.call(apply, next) }

// simply is a step of one piece that only a fault can fail.
func (j *job) simply(where func(func() *op.Failure, func()), apply func()) {
	where(func() *op.Failure { apply(); return nil }, j.succeed)
}

// relistPod reads sandboxes first and containers a moment later, as the real one does.
func (j *job) relistPod() {
	j.read(func() *op.Failure {
		for _, s := range j.pod.sandboxes {
			j.readSandbox(s.ID)
		}
		return nil
	}, func() {
		for _, r := range j.pod.allRuns() {
			if len(j.outcome.Sandboxes) > 0 {
				j.readRun(r.ID)
			}
		}
		j.readCgroup("")
		j.then(j.latency(), j.succeed)
	})
}

func (j *job) runSandbox(s op.RunSandbox) {
	j.lingers = true
	var made *sandbox
	j.call(func() (f *op.Failure) {
		made, f = j.createSandbox(j.pod, s.Attempt)
		return f
	}, func() {
		j.read(func() *op.Failure { return j.readSandbox(made.ID) }, j.succeed)
	})
}

func (j *job) endSandbox(id string, remove bool) {
	s := j.pod.sandbox(id)
	if s == nil {
		return
	}
	j.stopSandbox(j.pod, s)
	s.removed = remove
	for _, r := range j.pod.allRuns() {
		r.removed = r.removed || remove && r.SandboxID == id
	}
}

func (j *job) remove(s op.Remove) *op.Failure {
	r := j.pod.run(s.ID)
	if s.Unstarted && r.State != op.Created && !r.removed {
		return failed("it has started")
	}
	j.kill(j.pod, r)
	r.removed = true
	return nil
}

// hashes spares every start the cost of working out its container's hash.
var hashes sync.Map

func hashOf(c *v1.Container) uint64 {
	key := [2]string{c.Name, c.Image}
	if hash, ok := hashes.Load(key); ok {
		return hash.(uint64)
	}
	hash := podspec.Hash(c)
	hashes.Store(key, hash)
	return hash
}

func (j *job) startContainer(s op.Start) {
	j.lingers = true
	p := j.pod
	index := slices.IndexFunc(p.shape.Containers, func(c resources.Container) bool { return c.Name == s.Container })
	var grant int
	if index >= 0 {
		if j.sabotage == startsAtDesired {
			s.Size = resources.Of(p.spec()).Effective(index)
		}
		grant = j.checkStart(s, index)
	}
	spec := podutil.FindContainer(j.spec, s.Container)
	var stored bool
	if progress := p.record.Progress; progress != nil {
		attempt, ok := progress.PostStart[s.Container]
		stored = ok && attempt == s.Attempt
	}
	// A start waits only so long for the disk, and its hook is then lost with the daemon.
	unhooked := spec.Lifecycle == nil || spec.Lifecycle.PostStart == nil || !stored && j.diskTrouble
	devices := j.devicesOf(spec)
	var r *run
	j.call(func() (f *op.Failure) {
		if r, f = j.create(p, s, index, hashOf(spec)); f == nil {
			r.grant, r.postStarted, r.devices = grant, unhooked, devices
		}
		return f
	}, func() {
		// A start that fails still reads what it has made.
		j.last = func() {
			if !j.runtimeDown && !j.chance(j.faultRate) {
				j.ended = false
				j.readRun(r.ID)
				j.ended = true
			}
		}
		j.call(func() *op.Failure { return j.start(p, r) }, func() {
			j.last = nil
			j.read(func() *op.Failure { return j.readRun(r.ID) }, j.succeed)
		})
	})
}

func (j *job) postStart(s op.PostStart) {
	j.last = func() {
		if f := j.outcome.Failure; f != nil && f.Class != op.Unreachable {
			j.pod.run(s.ID).excuse = "its hook failed"
		}
	}
	j.simply(j.remote, func() { j.pod.run(s.ID).postStarted = true })
}

func (j *job) preStop(s op.PreStop) {
	r := j.pod.run(s.ID)
	j.checkStop(j.pod, r)
	j.checkDrained(r)
	j.last = func() {
		r.preStopped = r.preStopped || j.outcome.Failure == nil || j.outcome.Failure.Class != op.Unreachable
	}
	j.call(func() *op.Failure { return nil }, func() { j.then(min(j.latency()*100, s.Grace), j.succeed) })
}

// stop is a signal, and an exit at some time within the grace period.
func (j *job) stop(s op.Stop) {
	p, r := j.pod, j.pod.run(s.ID)
	j.checkStop(p, r)
	var exits time.Duration
	j.call(func() *op.Failure {
		if r.State == op.Running {
			j.checkSignal(r)
			r.signalled = true
			exits = min(pick(j.world, j.latency(), j.latency(), s.Grace), s.Grace)
			j.world.after(exits, func() { j.exit(p, r, pick[int32](j.world, 0, 137)) })
		}
		return nil
	}, func() {
		j.then(exits, func() { j.read(func() *op.Failure { return j.readRun(s.ID) }, j.succeed) })
	})
}

// probe tells of each change in a container's health, until it is cancelled.
func (j *job) probe(s op.Probe) {
	r := j.pod.run(s.ID)
	r.probe = func() {
		j.then(j.upTo(time.Second), func() {
			if r.State != op.Running {
				return
			}
			if !s.Started {
				s.Started = true
				j.probed(op.ProbeReport{Result: op.Started})
			}
			if s.Ready == r.unready {
				s.Ready = !r.unready
				j.probed(op.ProbeReport{Result: map[bool]op.ProbeResult{true: op.Ready, false: op.NotReady}[s.Ready]})
			}
			if r.sick {
				j.log(j.pod, "probe: %s is unhealthy", r.ID)
				j.probed(op.ProbeReport{Result: op.Unhealthy})
			}
		})
	}
	r.probe()
}

func (j *job) release() {
	j.local(func() *op.Failure {
		if len(j.pod.alive()) > 0 {
			return failed("the cgroup is busy")
		}
		j.pod.group, j.pod.volumes, j.pod.oomKills = nil, nil, 0
		return nil
	}, j.succeed)
}
