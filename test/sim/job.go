package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// job is one step in progress. It is a chain of events, between any two of which
// the daemon may die.
type job struct {
	*daemon
	pod     *pod
	spec    *v1.Pod
	outcome op.Outcome
	probed  func(op.ProbeReport)
	done    func(op.Outcome)

	behind    func() // lands the call that its own must wait for
	last      func() // runs as it ends
	lingers   bool   // it outlives a cancellation by a moment
	calling   bool   // a request is with the runtime
	cancelled bool
	ended     bool
}

func (j *job) end(f *op.Failure) {
	if !j.ended {
		j.ended, j.outcome.Failure = true, f
		if j.last != nil {
			j.last()
		}
		j.log(j.pod, "ended  %s", lazy(func() string { return showOutcome(j.outcome) }))
		j.done(j.outcome)
	}
}

func (j *job) succeed() { j.end(nil) }

// then goes on later, unless the job has ended or the daemon died.
func (j *job) then(delay time.Duration, do func()) {
	j.after(delay, func() {
		if !j.ended {
			do()
		}
	})
}

func (j *job) cancel() {
	if _, save := j.outcome.Step.(op.Save); save || j.cancelled {
		return
	}
	j.cancelled = true
	j.log(j.pod, "cancels %s", lazy(func() string { return showStep(j.outcome.Step) }))
	delay := j.latency()
	if j.lingers {
		delay = 3 * time.Second
	}
	j.then(delay, func() {
		f := failed("context canceled")
		if j.calling {
			f.Class = op.Unknown
		}
		j.end(f)
	})
}

func (j *job) draw() (f fault) {
	if f = j.fault(); j.script != nil {
		f = j.script(j.pod, j.outcome.Step)
	}
	if j.pod.hung || j.sabotage == sharesOneWorker && slices.ContainsFunc(j.pods, func(p *pod) bool { return p.hung }) {
		f = timesOut
	}
	if f != none {
		j.log(j.pod, "FAULT %s %s", lazy(func() string { return showStep(j.outcome.Step) }), f)
	}
	return f
}

// local is work in the daemon's own process, which dies with it.
func (j *job) local(apply func() *op.Failure, next func()) {
	j.record(j.pod, "local", lazy(j.pod.show))
	f := j.draw()
	j.then(j.delay(f), func() {
		failure := failed("input/output error")
		if f != fails && f != timesOut {
			if rejected := apply(); rejected != nil || f != appliesFails {
				failure = rejected
			}
		}
		if failure != nil {
			j.end(failure)
		} else {
			j.then(j.latency(), next)
		}
	})
}

// call is a request to the runtime, which goes on whatever becomes of the daemon.
// It returns a function that makes the request land at once, if it has yet to.
func (j *job) call(apply func() *op.Failure, next func()) (landNow func()) {
	j.record(j.pod, "call", lazy(j.pod.show))
	if j.runtimeDown {
		j.then(j.latency(), func() { j.end(&op.Failure{Class: op.Unreachable, Message: "connection refused"}) })
		return nil
	}
	f, landed := j.draw(), false
	land := func() {
		if landed {
			return
		}
		landed = true
		if j.behind != nil {
			j.behind()
		}
		failure := failed("the runtime has failed")
		if f != fails {
			if rejected := apply(); rejected != nil || f != appliesFails {
				failure = rejected
			} else if j.chance(50) {
				failure.Class = op.Unknown // the connection broke
			}
		}
		j.then(j.latency(), func() {
			if j.calling = false; failure != nil {
				j.end(failure)
			} else {
				next()
			}
		})
	}
	j.calling = true
	if f != timesOut && f != landsLate {
		j.world.after(j.delay(f), land)
		return land
	}
	j.then(callTimeout, func() { j.end(&op.Failure{Class: op.Unknown, Message: "deadline exceeded"}) })
	if f == timesOut {
		return nil
	}
	j.world.after(callTimeout+j.upTo(pick(j.world, 20*time.Millisecond, time.Second)), land)
	return land
}

var gone = &op.Failure{Class: op.Gone, Message: "not found"}

func (j *job) readCgroup(id string) {
	if g := j.pod.cgroup(id); g != nil && !j.ended {
		if j.outcome.Cgroups == nil {
			j.outcome.Cgroups = map[string]resources.CgroupValues{}
		}
		j.outcome.Cgroups[id] = g.reading
		if r := j.pod.run(id); r != nil && r.childKills > 0 {
			if j.outcome.OOM == nil {
				j.outcome.OOM = map[string]op.OOMCounter{}
			}
			j.outcome.OOM[id] = op.OOMCounter{Kills: r.childKills}
		}
	}
}

func (j *job) readRun(id string) *op.Failure {
	r := j.pod.run(id)
	if r == nil || r.removed {
		return gone
	}
	if r.late != nil && r.lateFrom != j.pod.actors && j.daemon == j.world.daemon {
		r.late()
		j.pod.forgetUnstoredRequests()
	}
	seen := r.ContainerInstance
	seen.Limits = new(j.config.Kernel.Limits(r.record))
	if r.State == op.Running && !r.CPUs.IsEmpty() {
		seen.KernelCPUs = r.kernelCPUs
	}
	j.outcome.Containers = append(j.outcome.Containers, seen)
	j.readCgroup(id)
	return nil
}

func (j *job) readSandbox(id string) *op.Failure {
	s := j.pod.sandbox(id)
	if s == nil {
		return gone
	}
	j.outcome.Sandboxes = append(j.outcome.Sandboxes, s.Sandbox)
	return nil
}

// read is a call that changes nothing, and so tells nothing if it fails.
func (j *job) read(look func() *op.Failure, next func()) {
	var seen op.Outcome
	j.call(func() *op.Failure {
		before := j.outcome
		j.outcome.Cgroups, j.outcome.OOM = nil, nil
		f := look()
		seen, j.outcome = j.outcome, before
		return f
	}, func() {
		j.outcome.Containers, j.outcome.Sandboxes, j.outcome.Cgroups, j.outcome.OOM = seen.Containers, seen.Sandboxes, seen.Cgroups, seen.OOM
		next()
	})
}
