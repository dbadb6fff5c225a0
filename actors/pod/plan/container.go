package plan

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// container is one container of the spec, through all of its runs.
type container struct {
	index  int
	role   resources.Role
	spec   *v1.Container
	target resources.Size // allocated
	// inherited is what was allocated when this daemon took the pod over.
	inherited resources.Size

	runs    []*run // newest first
	recount uint32 // how far the published restart count is ahead of the attempts
	live    *live  // nil unless the newest run is running

	// restart is why the newest run is to be replaced, however it exits.
	restart record.Restart
	// size is what the next run would start at.
	size      resources.Size
	short     bool // it is to start at that size, which is not its allocation
	attempted bool // a start at that size may have taken effect

	image   image
	crashes int       // in a row
	startAt time.Time // when its back-off ends
	waiting *v1.ContainerStateWaiting
}

// run is a Run, and what has been made of it.
type run struct {
	ContainerInstance
	gone     bool // the runtime has it no more
	noted    bool // its exit has been counted
	unwanted bool // the node needs the disk space
}

// live is the state of a container while it runs.
type live struct {
	group
	direct bool // its cgroup is written ahead of the runtime

	runtime resources.Size // the runtime's record, as last confirmed
	record  recordState
	call    resources.Size // of the call whose outcome is unknown
	// weight is the largest CPU request that the runtime may have put in force.
	// It counts only on cgroup v2, where nobody else can.
	weight resources.Amount
	// actuated is, for each resource, the last allocation that came into force.
	actuated resources.Size

	hook           hookState
	started, ready bool
	halt           *halt     // set once it is being stopped
	unknownSince   time.Time // since when the runtime is known to have lost track of it
}

// recordState says whether the runtime's record of a size can be believed.
type recordState uint8

const (
	agreed recordState = iota
	stale              // a call is due, whatever the record says
	unsure             // a call may still land, so only that call may be repeated
)

type hookState uint8

const (
	hookDue hookState = iota
	hookDone
	hookFailed
)

// enliven makes a run the container's live one, at the given size.
func (p *Pod) enliven(c *container, r *run, size resources.Size, o Outcome) *live {
	l := &live{group: group{id: r.ID}, runtime: size, actuated: size}
	for _, res := range resources.All {
		l.assume(res, size[res], clean)
	}
	p.weighed(l, size)
	l.yardstick, l.measured = o.Cgroups[r.ID]
	l.direct = l.measured && p.config.DirectWrites
	if !c.hasPostStart() {
		l.hook = hookDone
	}
	c.live, c.attempted = l, false
	return l
}

func (c *container) hasPostStart() bool {
	return c.spec.Lifecycle != nil && c.spec.Lifecycle.PostStart != nil
}

// nextAttempt is the restart count of the container's next run.
func (c *container) nextAttempt() uint32 {
	if r := c.newest(); r != nil {
		return r.Attempt + c.recount + 1
	}
	return 0
}

// weighed notes a size whose CPU request the runtime may be putting in force.
func (p *Pod) weighed(l *live, size resources.Size) {
	if request := size[resources.CPU].Request; p.config.Kernel.Unified && request.Value() > l.weight.Value() {
		l.weight = request
	}
}

// add puts a run in its place: by attempt, and ahead of an equal one.
func (c *container) add(seen ContainerInstance) *run {
	r := &run{ContainerInstance: seen}
	at, _ := slices.BinarySearchFunc(c.runs, r, func(a, b *run) int { return cmp.Compare(b.Attempt, a.Attempt) })
	c.runs = slices.Insert(c.runs, at, r)
	return r
}

func (c *container) drop(id string) {
	c.runs = slices.DeleteFunc(c.runs, func(r *run) bool { return r.ID == id })
}

// newest returns the last run that was started, or nil.
func (c *container) newest() *run { return c.back(0) }

// back returns the run that was started n before the newest, or nil.
func (c *container) back(n int) *run {
	for _, r := range c.runs {
		if r.State == Created {
			continue
		}
		if n == 0 {
			return r
		}
		n--
	}
	return nil
}

// replaced forgets what was about the run before the newest.
func (c *container) replaced() {
	c.restart, c.waiting, c.recount, c.short = record.NoRestart, nil, 0, false
}

// unstarted returns a run that was created and not seen to start, or nil.
func (c *container) unstarted() *run {
	if i := slices.IndexFunc(c.runs, func(r *run) bool { return r.State == Created }); i >= 0 {
		return c.runs[i]
	}
	return nil
}

// succeeded reports whether an init container that has exited has done its work.
// It can exit with 0 when the node stops it, or after the kernel has killed the
// command that did the work.
func (c *container) succeeded() bool {
	r := c.newest()
	return r.ExitCode == 0 && r.Reason != reasonOOMKilled && c.restart == record.NoRestart
}

// ranIn reports whether the newest run belongs to the sandbox.
func (c *container) ranIn(s *sandbox) bool {
	r := c.newest()
	return r != nil && s != nil && r.SandboxID == s.ID
}

const reasonLost = "ContainerStatusUnknown"

// lose ends a run that left the runtime before its exit was seen.
func (r *run) lose(now time.Time) {
	r.State, r.Finished, r.gone = Exited, now, true
	r.ExitCode, r.Reason, r.Message = exitKilled, reasonLost, "The runtime no longer has the container, so how it ended is unknown"
}

func (p *Pod) targetOf(c *container) Target {
	t := Target{Container: c.spec.Name, ID: c.live.id}
	if ips := p.podIPs(); len(ips) > 0 {
		t.PodIP = ips[0]
	}
	return t
}
