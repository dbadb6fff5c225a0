package sim

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/store/record"
)

// pod is the truth about one pod: all that outlives the daemon.
type pod struct {
	uid types.UID

	api   *v1.Pod   // nil once it has left; a static pod's mirror
	file  *v1.Pod   // a static pod's manifest, until that is removed
	specs []*v1.Pod // by generation, from 1

	sandboxes []*sandbox
	runs      []*run // oldest first; the removed ones too
	ephemeral []*run // apart from the others, since they have no size
	oomKills  uint64 // the count of its cgroup
	group     *cgroup
	volumes   *op.VolumeSizes
	images    []string // those that it has pulled
	record    record.Pod

	history
}

// sandbox is one sandbox in the runtime.
type sandbox struct {
	op.Sandbox
	removed bool
}

// run is one container in the runtime.
type run struct {
	op.ContainerInstance
	index      int            // in the pod's spec; -1 for an ephemeral container
	record     resources.Size // the runtime's copy of its size
	group      cgroup
	kernelCPUs cpuset.CPUSet // ContainerInstance has the runtime's copy
	devices    []string
	removed    bool
	// late is an update that timed out. The runtime holds a lock for each
	// container, so it lands before the next one, and before the next actor, of
	// this daemon or another, has read the container.
	late     func()
	lateFrom int // the pod's count of actors

	runHistory
}

// cgroup is one cgroup in the kernel.
type cgroup struct {
	size    resources.Size // as last written
	reading resources.CgroupValues
	// used cannot be reclaimed. peak counts page cache too.
	used, peak int64
	watcher    func()
	verified   verified
}

// verified is what the last watch that saw no peak has proved.
type verified struct {
	limit int64
	at    time.Time
}

const (
	pageSize = 4096
	idle     = 8 * mebi // what a container uses unless told otherwise
)

func (p *pod) spec() *v1.Pod { return p.specs[len(p.specs)-1] }

func (r *run) ephemeral() bool { return r.index < 0 }

func (p *pod) allRuns() []*run {
	if p.ephemeral == nil {
		return p.runs
	}
	return slices.Concat(p.runs, p.ephemeral)
}

func (p *pod) run(id string) *run {
	for _, r := range p.allRuns() {
		if r.ID == id {
			return r
		}
	}
	return nil
}

func (p *pod) sandbox(id string) *sandbox {
	for _, s := range p.sandboxes {
		if s.ID == id && !s.removed {
			return s
		}
	}
	return nil
}

// running returns the live run of the i'th container, or nil.
func (p *pod) running(i int) *run {
	for _, r := range p.runs {
		if r.index == i && r.State == op.Running {
			return r
		}
	}
	return nil
}

func (p *pod) live() (runs []*run) {
	for _, r := range p.runs {
		if r.State == op.Running {
			runs = append(runs, r)
		}
	}
	return runs
}

// alive lists the IDs that a list of the runtime would show.
func (p *pod) alive() (ids []string) {
	for _, s := range p.sandboxes {
		if s.Ready {
			ids = append(ids, s.ID)
		}
	}
	for _, r := range p.allRuns() {
		if r.State == op.Running && !r.Unknown {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

// cgroup finds a running container's cgroup, or the pod's for the empty ID.
func (p *pod) cgroup(id string) *cgroup {
	if id == "" {
		return p.group
	}
	if r := p.run(id); r != nil && r.State == op.Running {
		return &r.group
	}
	return nil
}

// set writes one resource, and rounds it as systemd and the kernel do. On v2
// only the runtime writes a container's weight.
func (w *world) set(g *cgroup, r resources.Resource, to resources.RequestLimit, weight bool) {
	if r == resources.CPU && !weight {
		to.Request = g.size[r].Request
	}
	g.size[r] = to
	reading := w.readingOf(g.size)
	if !weight {
		reading.Weight = g.reading.Weight
	}
	g.reading = g.reading.With(r, reading)
	if g.reading.Memory != units.None {
		g.used, g.peak = min(g.used, g.reading.Memory), min(g.peak, g.reading.Memory)
	}
}

func (w *world) setAll(g *cgroup, to resources.Size) {
	for _, r := range resources.All {
		w.set(g, r, to[r], true)
	}
}

func (w *world) readingOf(size resources.Size) resources.CgroupValues {
	l := w.config.Kernel.Limits(size)
	reading := resources.CgroupValues{Weight: l.Shares, Quota: l.Quota, Period: l.Period, Memory: l.Memory}
	if l.Memory != units.None {
		reading.Memory -= l.Memory % pageSize
	}
	if w.config.Kernel.Unified {
		reading.Weight = units.Weight(l.Shares)
		if l.Quota != units.None {
			reading.Quota = (l.Quota + 999) / 1000 * 1000
		}
	}
	return reading
}

// limit is 0 if there is none. One on memory is in whole pages.
func (g *cgroup) limit(r resources.Resource) int64 {
	if r == resources.Memory {
		return max(g.reading.Memory, 0)
	}
	return g.size[r].Limit.Value()
}

// lowers reports whether a memory limit is below the one in force.
func (g *cgroup) lowers(limit int64) bool {
	return limit != 0 && (g.reading.Memory == units.None || limit-limit%pageSize < g.reading.Memory)
}

// use makes a container hold that much memory, or as much as its limits let it.
func (w *world) use(p *pod, r *run, bytes int64) {
	if limit := r.group.reading.Memory; limit != units.None {
		bytes = min(bytes, limit)
	}
	if limit := p.group.reading.Memory; limit != units.None {
		bytes = min(bytes, limit-p.group.used+r.group.used)
	}
	r.group.used, p.group.used = bytes, 0
	for _, r := range p.live() {
		p.group.used += r.group.used
	}
	for _, g := range []*cgroup{&r.group, p.group} {
		if g.peak = max(g.peak, g.used); g.watcher != nil {
			g.watcher()
		}
	}
}

func (w *world) createSandbox(p *pod, attempt uint32) (*sandbox, *op.Failure) {
	if slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return s.Attempt == attempt && !s.removed }) {
		return nil, failed("the sandbox's name is taken")
	}
	if p.group == nil {
		return nil, failed("the pod has no cgroup")
	}
	s := &sandbox{Sandbox: op.Sandbox{ID: fmt.Sprint("box", w.next()), Attempt: attempt, Ready: true, Created: w.now, IPs: []string{"10.0.0.2"}}}
	p.sandboxes = append(p.sandboxes, s)
	w.log(p, "runtime: %s is up", s.ID)
	w.announce(p, s.ID)
	return s, nil
}

func (w *world) create(p *pod, s op.Start, index int, hash uint64) (*run, *op.Failure) {
	if slices.ContainsFunc(p.allRuns(), func(r *run) bool { return r.Container == s.Container && r.Attempt == s.Attempt && !r.removed }) {
		return nil, failed("the container's name is taken")
	}
	if p.sandbox(s.Sandbox.ID) == nil {
		return nil, &op.Failure{Class: op.Gone, Message: "no such sandbox"}
	}
	r := &run{index: index, record: s.Size, ContainerInstance: op.ContainerInstance{
		ID: fmt.Sprint(s.Container, "#", w.next()), Container: s.Container, SandboxID: s.Sandbox.ID, Attempt: s.Attempt, Image: s.ImageRef, Hash: hash, CPUs: s.CPUs,
		MemoryRequest: new(s.Size[resources.Memory].Request.Value()),
	}}
	if r.ephemeral() {
		p.ephemeral = append(p.ephemeral, r)
	} else {
		p.runs = append(p.runs, r)
	}
	w.log(p, "runtime: %s is created", r.ID)
	return r, nil
}

func (w *world) start(p *pod, r *run) *op.Failure {
	if box := p.sandbox(r.SandboxID); r.removed || box == nil || !box.Ready || p.group == nil {
		return failed("the container or its sandbox is gone")
	}
	w.checkStarting(p, r)
	r.State, r.Started, r.startedAt = op.Running, w.now, r.record
	w.setAll(&r.group, r.record)
	r.kernelCPUs = r.CPUs
	w.checkOwners(r)
	w.checkDeviceOwners(p, r)
	if r.ephemeral() {
		w.log(p, "runtime: %s runs", r.ID)
		w.announce(p, r.ID)
		return nil
	}
	w.use(p, r, idle)
	r.group.peak = pick[int64](w, idle, 1<<40)
	p.group.peak = max(p.group.peak, r.group.peak)
	w.log(p, "runtime: %s runs at %s", r.ID, r.record)
	w.announce(p, r.ID)
	w.checkNesting(p)
	if p.shape.Containers[r.index].Role == resources.Init {
		w.after(w.upTo(pick(w, 10*time.Millisecond, time.Second)), func() { w.quit(p, r, 0) })
	}
	return nil
}

// quit ends a run of its own accord.
func (w *world) quit(p *pod, r *run, code int32) {
	if r.State == op.Running {
		r.quit = true
		w.exit(p, r, code)
	}
}

func (w *world) exit(p *pod, r *run, code int32) {
	if r.State != op.Running {
		return
	}
	r.State, r.Finished, r.ExitCode, r.Reason = op.Exited, w.now, code, "Exited"
	if r.oom {
		p.oomKills++
	}
	for _, r := range p.allRuns() {
		if w.config.Kernel.Unified && r.State == op.Exited {
			r.OOMKills = new(p.oomKills)
		}
	}
	w.use(p, r, 0)
	w.log(p, "runtime: %s exits with %d", r.ID, code)
	w.announce(p, r.ID)
}

// kill ends a run because the daemon has said so.
func (w *world) kill(p *pod, r *run) {
	if r.State == op.Running {
		w.checkStop(p, r)
		w.exit(p, r, 137)
	}
}

func (w *world) stopSandbox(p *pod, s *sandbox) {
	for _, r := range p.allRuns() {
		if r.SandboxID == s.ID {
			w.kill(p, r)
		}
	}
	if s.Ready {
		s.Ready = false
		w.announce(p, s.ID)
	}
}

// announce sends one of the runtime's events, late or never.
func (w *world) announce(p *pod, id string) {
	d := w.daemon
	switch {
	case d == nil || w.runtimeDown:
	case w.losesEvents && w.chance(30):
		w.log(p, "runtime: the event about %s is lost", id)
	default:
		d.after(w.delay(w.fault()), func() {
			if a := d.actor(p); a != nil {
				a.Hint(id)
			}
		})
	}
}

func failed(message string) *op.Failure { return &op.Failure{Message: message} }
