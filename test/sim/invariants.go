package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// invariant is one of the design's, by its number.
type invariant uint8

const (
	reservesRequests invariant = iota + 1
	tellsTruth
	movesOn
	startsAllocated
	killsNothing
	converges
	isolated
	oneOwner
)

func (i invariant) String() string {
	return [...]string{
		reservesRequests: "room is held", tellsTruth: "status is true", movesOn: "nothing steps back", startsAllocated: "sizes are the allocated ones",
		killsNothing: "nothing is disturbed", converges: "all converges", isolated: "trouble stays with its pod",
		oneOwner: "nothing has two owners",
	}[i]
}

// history is what the checks remember of a pod.
type history struct {
	shape       resources.Pod   // its containers' names and roles
	grants      []resources.Pod // every allocation that has been on disk, in order
	written     *v1.PodStatus   // the node's last write
	writes      int
	actors      int      // how many have served it
	events      []string // their reasons
	terminating bool     // it has been deleted, evicted or preempted
	rejected    bool
	lostSandbox bool
	tampered    bool // its cgroups have held what the daemon never wrote
	hung        bool // every call about it hangs

	// unreclaimable looks like page cache in each of its cgroups, and outlasts a reclaim.
	unreclaimable int64
	reclaims      int              // that failed for it
	memoryCap     resources.Amount // if present, the highest limit that its runtime writes
}

// actuated is the sum of the requests that the pod's running containers have.
func (p *pod) actuated() (room resources.Requests) {
	for _, r := range p.runs {
		if r.State != op.Running {
			continue
		}
		has := r.group.size.Requests()
		// No file holds a memory request. It is in force as long as its limit is.
		has[resources.Memory] = min(has[resources.Memory], r.group.size[resources.Memory].Bound())
		if granted := p.grants[len(p.grants)-1].Effective(r.index)[resources.Memory]; r.group.size[resources.Memory].Bound() <= granted.Bound() {
			has[resources.Memory] = min(has[resources.Memory], granted.Request.Value())
		}
		room = room.Plus(has)
	}
	if p.group != nil && p.shape.PodLevel != (resources.Size{}) { // the containers share what the pod has
		room = room.Min(p.group.size.Requests())
	}
	return room
}

// checkReserved runs after every event.
func (w *world) checkReserved() {
	for _, p := range w.pods {
		if w.daemon == nil || p.tampered {
			continue
		}
		if has, reserved := p.actuated(), w.daemon.allocator.ledger.Reserved(p.uid); !has.Within(reserved) {
			w.violate(reservesRequests, "%s has %s in force and holds only %s", p.uid, showRequests(has), showRequests(reserved))
		}
	}
}

func (a *allocator) noteReserved() (sum resources.Requests) {
	for _, p := range a.pods {
		a.reserved[p] = a.ledger.Reserved(p.uid)
		sum = sum.Plus(a.reserved[p])
	}
	return sum
}

func (a *allocator) checkGrowth() {
	var grown [len(resources.All)]bool
	for _, p := range a.pods {
		for _, r := range resources.All {
			grown[r] = grown[r] || a.ledger.Reserved(p.uid)[r] > a.reserved[p][r]
		}
	}
	sum := a.noteReserved()
	for _, r := range resources.All {
		if grown[r] && sum[r] > a.room[r] && !a.storeLost {
			a.violate(reservesRequests, "a hold has grown, and all hold %s of %s", showRequests(sum), showRequests(a.room))
		}
	}
	if _, held := a.ledger.Totals(); held != sum {
		a.violate(reservesRequests, "the ledger's sum is %s and its holds come to %s", showRequests(held), showRequests(sum))
	}
}

// checkStoredReserved makes sure that a daemon which started now would not find
// room handed out twice.
func (w *world) checkStoredReserved() {
	var sum resources.Requests
	for _, p := range w.pods {
		if a := p.record.Allocation; a != nil {
			sum = sum.Plus(resources.Requests{resources.CPU: a.ReservedCPU, resources.Memory: a.ReservedMemory})
		}
	}
	if !sum.Within(largestNode) && !w.storeLost {
		w.violate(reservesRequests, "the holds on disk come to %s", showRequests(sum))
	}
}

func (w *world) checkChange(p *pod, c record.Change) {
	if was := p.record.Spec; was != nil && c.Spec != nil && c.Spec.Generation < was.Generation {
		w.violate(movesOn, "the stored spec of %s goes from generation %d to %d", p.uid, was.Generation, c.Spec.Generation)
	}
	if c.Allocation == nil {
		return
	}
	if was := p.record.Allocation; was != nil && c.Allocation.Generation < was.Generation {
		w.violate(movesOn, "the allocation of %s goes from generation %d to %d", p.uid, was.Generation, c.Allocation.Generation)
	}
	granted, generation := resources.Stored(p.spec(), c.Allocation.Sizes), int(c.Allocation.Generation)
	if !w.storeLost && (generation == 0 || generation > len(p.specs) || !sameSizes(granted, resources.Of(p.specs[generation-1]))) {
		w.violate(movesOn, "%s is granted what generation %d did not ask for", p.uid, generation)
	}
	if len(p.grants) == 0 || !sameSizes(granted, p.grants[len(p.grants)-1]) {
		p.grants = append(p.grants, granted)
	}
}

func sameSizes(a, b resources.Pod) bool {
	return a.PodLevel.Same(b.PodLevel) && slices.EqualFunc(a.Containers, b.Containers, func(a, b resources.Container) bool { return a.Size.Same(b.Size) })
}

func (a *allocator) checkDecision(p *pod, decision ledger.Decision) {
	p.terminating = p.terminating || decision.Preempted
	p.rejected = p.rejected || decision.Result == ledger.Rejected
	grant := decision.Grant
	if grant == nil || a.storeLost { // an adopted pod has its grant before the disk does
		return
	}
	if !slices.ContainsFunc(p.grants, func(stored resources.Pod) bool { return sameSizes(stored, grant.Sizes) }) {
		a.violate(reservesRequests, "%s is told of a grant that is not on disk", p.uid)
	}
	if !p.terminating && !p.done() && a.assigner == nil && (decision.Result == ledger.Deferred || decision.Result == ledger.Infeasible) {
		if resources.Of(p.specs[decision.Generation-1]).Total().Requests().Within(grant.Sizes.Total().Requests()) {
			a.violate(reservesRequests, "%s must wait, though generation %d raises no request", p.uid, decision.Generation)
		}
	}
}

// checkStart runs as a start is begun, and returns the index of its allocation.
func (j *job) checkStart(s op.Start, index int) int {
	p, allocated := j.pod, resources.Of(j.spec)
	grant := len(p.grants) - 1
	for grant >= 0 && !sameSizes(p.grants[grant], allocated) {
		grant--
	}
	if j.storeLost {
		return 0
	}
	if grant < 0 {
		j.violate(startsAllocated, "%s starts %s with no stored allocation", p.uid, s.Container)
	}
	if s.Size.Same(allocated.Effective(index)) || p.tampered {
		return grant
	}
	for _, r := range resources.All {
		if s.Size[r].Bound() != allocated.Effective(index)[r].Bound() {
			j.violate(startsAllocated, "%s starts %s at %s, without the limits of %s", p.uid, s.Container, s.Size, allocated.Effective(index))
		}
	}
	// The one exception: it is better up with its old requests than down, while a
	// sibling that was to make room for it has not, as far as the daemon can know.
	for _, sibling := range p.live() {
		for _, r := range resources.All {
			target := allocated.Effective(sibling.index)[r]
			if sibling.index != index && (sibling.unconfirmed || !sibling.group.size[r].Within(target) || !sibling.record[r].Within(target) ||
				r == resources.Memory && p.storedMemoryRequest(sibling) > target.Request.Value()) {
				return grant
			}
		}
	}
	if slices.ContainsFunc(p.runs, func(r *run) bool {
		return r.index != index && r.State == op.Exited && j.now.Sub(r.Finished) < unnoticedExit
	}) {
		return grant // the daemon may not know yet that the sibling is out of the way
	}
	j.violate(startsAllocated, "%s starts %s at %s, and its allocation is %s", p.uid, s.Container, s.Size, allocated.Effective(index))
	return 0
}

// unnoticedExit is for how long an exit can go unnoticed while events are lost and calls hang.
const unnoticedExit = time.Minute

// checkNesting runs after each change to a cgroup: the containers together never
// have more than the pod.
func (w *world) checkNesting(p *pod) {
	for _, res := range resources.All {
		var sum int64
		for _, r := range p.live() {
			limit := r.group.limit(res)
			if res == resources.CPU && limit != 0 {
				limit = max(limit-10, 1) // the kernel's steps are of 10m, and a daemon may read one back
			}
			if sum += limit; p.shape.PodLevel[res].Limit.Present() {
				sum = limit // they share the pod's
			}
			if outer := p.group.limit(res); !p.tampered && outer != 0 && (sum > max(outer, 10) || limit == 0) {
				w.violate(startsAllocated, "with %s at %s, the containers of %s have more %s than its cgroup of %s", r.ID, r.group.size, p.uid, res, p.group.size)
			}
		}
	}
}

// checkMove runs before a running container's cgroup is written.
func (w *world) checkMove(p *pod, id string, res resources.Resource, to resources.RequestLimit) {
	r := p.run(id)
	if r == nil || p.tampered {
		return
	}
	granted := func(figure func(resources.RequestLimit) int64) bool {
		return slices.ContainsFunc(p.grants, func(g resources.Pod) bool { return figure(g.Effective(r.index)[res]) == figure(to) })
	}
	at := r.group.size[res]
	// What is read back from the kernel has been rounded, and may be written again.
	same := w.readingOf(r.group.size.With(res, to)).Of(res) == r.group.reading.Of(res)
	inPages := func(size resources.RequestLimit) int64 { return size.Bound() / pageSize }
	limitGranted := granted(resources.RequestLimit.Bound) || res == resources.Memory && to.Bound()%pageSize == 0 && granted(inPages)
	requestGranted := granted(func(size resources.RequestLimit) int64 { return size.Request.Value() })
	if !same && (!limitGranted && to.Bound() != at.Bound() || !requestGranted && to.Request.Value() != at.Request.Value()) {
		w.violate(startsAllocated, "%s is given a %s of %+v, which was never granted", id, res, to)
	}
	if !same && restartsOn(resources.Spec(p.spec(), r.index), res) {
		w.violate(killsNothing, "the %s of %s is changed in place, and its policy is to restart", res, id)
	}
}

// checkVerified runs before a memory limit is lowered beneath an earlier peak.
func (w *world) checkVerified(p *pod, id string, g *cgroup, limit int64) {
	if w.node.ShrinkWatch > 0 && (g.verified.at.IsZero() || g.verified.limit > limit || w.now.Sub(g.verified.at) > 3*time.Second+2*callTimeout) {
		w.violate(killsNothing, "the memory limit of %s %s is cut to %d, and no watch vouches for that", p.uid, id, limit)
	}
}
