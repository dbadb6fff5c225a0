package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/sizes"
	"github.com/resizelet/resizelet/store/record"
)

// invariant is one of the design's, by its number.
type invariant uint8

const (
	holdsRoom invariant = iota + 1
	tellsTruth
	movesOn
	startsAllocated
	killsNothing
	converges
	isolated
)

func (i invariant) String() string {
	return [...]string{
		holdsRoom: "room is held", tellsTruth: "status is true", movesOn: "nothing steps back", startsAllocated: "sizes are the allocated ones",
		killsNothing: "nothing is disturbed", converges: "all converges", isolated: "trouble stays with its pod",
	}[i]
}

// history is what the checks remember of a pod.
type history struct {
	shape       sizes.Pod     // its containers' names and roles
	grants      []sizes.Pod   // every allocation that has been on disk, in order
	written     *v1.PodStatus // the node's last write
	writes      int
	actors      int      // how many have served it
	events      []string // their reasons
	doomed      bool     // it has been deleted, evicted or displaced
	refused     bool
	lostSandbox bool
	tampered    bool // its cgroups have held what the daemon never wrote
	cursed      bool // every call about it hangs

	// unreclaimable looks like page cache in each of its cgroups, and outlasts a reclaim.
	unreclaimable int64
	reclaims      int          // that failed for it
	memoryCap     sizes.Amount // if present, the highest limit that its runtime writes
}

// inForce is the sum of the requests that the pod's running containers have.
func (p *pod) inForce() (room sizes.Room) {
	for _, r := range p.runs {
		if r.State != plan.Running {
			continue
		}
		has := r.group.size.Requests()
		// No file holds a memory request. It is in force as long as its limit is.
		if granted := p.grants[len(p.grants)-1].Effective(r.index)[sizes.Memory]; r.group.size[sizes.Memory].Bound() <= granted.Bound() {
			has[sizes.Memory] = min(has[sizes.Memory], granted.Request.Value())
		}
		room = room.Plus(has)
	}
	if p.group != nil && p.shape.Level != (sizes.Size{}) { // the containers share what the pod has
		room = room.Min(p.group.size.Requests())
	}
	return room
}

// checkHolds runs after every event.
func (w *world) checkHolds() {
	for _, p := range w.pods {
		if w.daemon == nil || p.tampered {
			continue
		}
		if has, hold := p.inForce(), w.daemon.allocator.book.Hold(p.uid); !has.Within(hold) {
			w.violate(holdsRoom, "%s has %s in force and holds only %s", p.uid, showRoom(has), showRoom(hold))
		}
	}
}

func (a *allocator) noteHolds() (sum sizes.Room) {
	for _, p := range a.pods {
		a.holds[p] = a.book.Hold(p.uid)
		sum = sum.Plus(a.holds[p])
	}
	return sum
}

func (a *allocator) checkGrowth() {
	var grown [len(sizes.Resources)]bool
	for _, p := range a.pods {
		for _, r := range sizes.Resources {
			grown[r] = grown[r] || a.book.Hold(p.uid)[r] > a.holds[p][r]
		}
	}
	sum := a.noteHolds()
	for _, r := range sizes.Resources {
		if grown[r] && sum[r] > a.room[r] && !a.storeLost {
			a.violate(holdsRoom, "a hold has grown, and all hold %s of %s", showRoom(sum), showRoom(a.room))
		}
	}
	if _, held := a.book.Room(); held != sum {
		a.violate(holdsRoom, "the ledger's sum is %s and its holds come to %s", showRoom(held), showRoom(sum))
	}
}

// checkStoredHolds makes sure that a daemon which started now would not find
// room handed out twice.
func (w *world) checkStoredHolds() {
	var sum sizes.Room
	for _, p := range w.pods {
		if a := p.record.Allocation; a != nil {
			sum = sum.Plus(sizes.Room{sizes.CPU: a.HeldCPU, sizes.Memory: a.HeldMemory})
		}
	}
	if !sum.Within(largestNode) && !w.storeLost {
		w.violate(holdsRoom, "the holds on disk come to %s", showRoom(sum))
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
	granted, generation := sizes.Stored(p.spec(), c.Allocation.Sizes), int(c.Allocation.Generation)
	if !w.storeLost && (generation == 0 || generation > len(p.specs) || !sameSizes(granted, sizes.Of(p.specs[generation-1]))) {
		w.violate(movesOn, "%s is granted what generation %d did not ask for", p.uid, generation)
	}
	if len(p.grants) == 0 || !sameSizes(granted, p.grants[len(p.grants)-1]) {
		p.grants = append(p.grants, granted)
	}
}

func sameSizes(a, b sizes.Pod) bool {
	return a.Level.Same(b.Level) && slices.EqualFunc(a.Containers, b.Containers, func(a, b sizes.Container) bool { return a.Size.Same(b.Size) })
}

func (a *allocator) checkAnswer(p *pod, answer ledger.Answer) {
	p.doomed = p.doomed || answer.Displaced
	p.refused = p.refused || answer.Verdict == ledger.Refused
	grant := answer.Grant
	if grant == nil || a.storeLost { // an adopted pod has its grant before the disk does
		return
	}
	if !slices.ContainsFunc(p.grants, func(stored sizes.Pod) bool { return sameSizes(stored, grant.Sizes) }) {
		a.violate(holdsRoom, "%s is told of a grant that is not on disk", p.uid)
	}
	if !p.doomed && (answer.Verdict == ledger.Deferred || answer.Verdict == ledger.Infeasible) {
		if sizes.Of(p.specs[answer.Generation-1]).Total().Requests().Within(grant.Sizes.Total().Requests()) {
			a.violate(holdsRoom, "%s must wait, though generation %d raises no request", p.uid, answer.Generation)
		}
	}
}

// checkStart runs as a start is begun, and returns the index of its allocation.
func (j *job) checkStart(s plan.Start, index int) int {
	p, allocated := j.pod, sizes.Of(j.spec)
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
	for _, r := range sizes.Resources {
		if s.Size[r].Bound() != allocated.Effective(index)[r].Bound() {
			j.violate(startsAllocated, "%s starts %s at %s, without the limits of %s", p.uid, s.Container, s.Size, allocated.Effective(index))
		}
	}
	// The one exception: it is better up with its old requests than down, while a
	// sibling that was to make room for it has not.
	for _, sibling := range p.live() {
		for _, r := range sizes.Resources {
			target := allocated.Effective(sibling.index)[r]
			if sibling.index != index && (!sibling.group.size[r].Within(target) || !sibling.record[r].Within(target)) {
				return grant
			}
		}
	}
	if slices.ContainsFunc(p.runs, func(r *run) bool {
		return r.index != index && r.State == plan.Exited && j.now.Sub(r.Finished) < unheard
	}) {
		return grant // the daemon may not know yet that the sibling is out of the way
	}
	j.violate(startsAllocated, "%s starts %s at %s, and its allocation is %s", p.uid, s.Container, s.Size, allocated.Effective(index))
	return 0
}

// unheard is for how long an exit can go unnoticed while events are lost and calls hang.
const unheard = time.Minute

// checkNesting runs after each change to a cgroup: the containers together never
// have more than the pod.
func (w *world) checkNesting(p *pod) {
	for _, res := range sizes.Resources {
		var sum int64
		for _, r := range p.live() {
			limit := r.group.limit(res)
			if res == sizes.CPU && limit != 0 {
				limit = max(limit-10, 1) // the kernel's steps are of 10m, and a daemon may read one back
			}
			if sum += limit; p.shape.Level[res].Limit.Present() {
				sum = limit // they share the pod's
			}
			if outer := p.group.limit(res); !p.tampered && outer != 0 && (sum > max(outer, 10) || limit == 0) {
				w.violate(startsAllocated, "with %s at %s, the containers of %s have more %s than its cgroup of %s", r.ID, r.group.size, p.uid, res, p.group.size)
			}
		}
	}
}

// checkMove runs before a running container's cgroup is written.
func (w *world) checkMove(p *pod, id string, res sizes.Resource, to sizes.Pair) {
	r := p.run(id)
	if r == nil || p.tampered {
		return
	}
	granted := func(figure func(sizes.Pair) int64) bool {
		return slices.ContainsFunc(p.grants, func(g sizes.Pod) bool { return figure(g.Effective(r.index)[res]) == figure(to) })
	}
	at := r.group.size[res]
	// What is read back from the kernel has been rounded, and may be written again.
	same := w.readingOf(r.group.size.With(res, to)).Of(res) == r.group.reading.Of(res)
	if !same && (!granted(sizes.Pair.Bound) && to.Bound() != at.Bound() || !granted(func(p sizes.Pair) int64 { return p.Request.Value() })) {
		w.violate(startsAllocated, "%s is given a %s of %+v, which was never granted", id, res, to)
	}
	if !same && restartsOn(sizes.Spec(p.spec(), r.index), res) {
		w.violate(killsNothing, "the %s of %s is changed in place, and its policy is to restart", res, id)
	}
}

// checkCalm runs before a memory limit is lowered beneath an earlier peak.
func (w *world) checkCalm(p *pod, id string, g *cgroup, limit int64) {
	if w.node.ShrinkWatch > 0 && (g.calm.at.IsZero() || g.calm.limit > limit || w.now.Sub(g.calm.at) > 3*time.Second+2*callTimeout) {
		w.violate(killsNothing, "the memory limit of %s %s is cut to %d, and no watch vouches for that", p.uid, id, limit)
	}
}
