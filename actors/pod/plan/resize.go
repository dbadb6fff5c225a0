package plan

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

const (
	// An autoscaler evicts a pod for an Error, so a failure must have lasted to
	// count as one: longer if the runtime is merely away, or has not answered.
	failureShown = time.Second
	silenceShown = 10 * time.Second

	// historyLength is how many of its resizes a pod remembers.
	historyLength = 8
)

// The reasons of the events about a resize.
const (
	ReasonStarted    = "ResizeStarted"
	ReasonCompleted  = "ResizeCompleted"
	ReasonDeferred   = "ResizeDeferred"
	ReasonInfeasible = "ResizeInfeasible"
	ReasonError      = "ResizeError"
	ReasonHeld       = "ResizeHeld"
)

// resize is the story of the pod's resizes, as its owner is told it.
type resize struct {
	asked  *record.Resize // sent to be judged, and not granted
	active *record.Resize // granted, and not yet in force
	since  time.Time      // when this daemon began to work on active

	heldSince  time.Time
	holds      []podcache.BlockedShrink
	heldTold   bool
	pauseTold  bool
	fault      string   // why active is not getting anywhere, once that is worth saying
	complaints []string // about annotations, already made

	history []record.Resize // replaced, never changed
}

// asked notes that a spec has gone to the allocator.
func (p *Pod) asked(claim ledger.Request) {
	z := &p.resize
	if before := p.account.claim.Desired; p.account.grant != nil && before.Containers != nil && !before.Equal(claim.Desired) {
		p.tell(record.Patched, &record.Resize{Generation: claim.Spec.Generation, From: before.Record(), To: claim.Desired.Record(), Seen: p.now})
	}
	if z.asked != nil && resources.Stored(claim.Spec, z.asked.To).Equal(claim.Desired) {
		z.asked.Generation = claim.Spec.Generation
		return
	}
	p.closeResize(&z.asked, record.Superseded)
	if p.account.grant != nil && !claim.Desired.Equal(p.allocated) {
		z.asked = &record.Resize{Generation: claim.Spec.Generation, From: p.allocated.Record(), To: claim.Desired.Record(), Seen: p.now}
	}
}

func (p *Pod) resizeJudged(answer ledger.Decision) {
	reason, word := ReasonDeferred, "deferred"
	switch answer.Result {
	case ledger.Infeasible:
		reason, word = ReasonInfeasible, "infeasible"
	case ledger.Deferred, ledger.Unstored:
	case ledger.Undecided, ledger.Granted, ledger.Rejected:
		return
	}
	if z := p.resize.asked; z != nil && answer.RequestID == p.account.claim.ID {
		if z.Waited != record.Wait(word) {
			z.Waited = record.Wait(word)
			p.tell(record.Transition(word), z)
		}
		p.event(v1.EventTypeWarning, reason, resizeMessage(word, p.desired.Pod, answer.Generation, answer.Message), nil)
	}
}

// granted begins the work on a new allocation.
func (p *Pod) granted(from resources.Pod, relief record.RetryTrigger) {
	z, grant := &p.resize, p.account.grant
	p.closeResize(&z.active, record.Superseded)
	z.active = &record.Resize{Generation: grant.Generation, From: from.Record(), To: grant.Sizes.Record(), Seen: p.now}
	if z.asked != nil && resources.Stored(p.spec, z.asked.To).Equal(grant.Sizes) {
		z.active, z.asked = z.asked, nil
	}
	z.active.Granted, z.since, z.fault, z.heldTold = p.now, p.now, "", false
	z.active.RetryTrigger = relief
	p.tell(record.WasGranted, z.active)
	for i, c := range p.sized() {
		if !from.Effective(i).Same(c.target) {
			c.forgive()
			p.hurry(Start{Container: c.spec.Name}.Key())
		}
	}
	for _, g := range p.groups() {
		for _, lane := range g.lanes() {
			p.hurry(lane)
		}
	}
	p.event(v1.EventTypeNormal, ReasonStarted, resizeMessage("started", p.spec, grant.Generation, ""), nil)
}

// resumeResize carries on a resize that an earlier daemon had published.
func (p *Pod) resumeResize(c *v1.PodCondition) {
	if p.account.grant == nil {
		return
	}
	p.openResize()
	if z := &p.resize; z.active.Granted.IsZero() {
		z.active.Generation, z.active.Seen = min(c.ObservedGeneration, z.active.Generation), c.LastTransitionTime.Time
	}
}

// openResize begins work that no grant has set off.
func (p *Pod) openResize() {
	if z := &p.resize; z.active == nil {
		to := p.allocated.Record()
		z.active, z.since = &record.Resize{Generation: p.account.grant.Generation, From: to, To: to, Seen: p.now}, p.now
	}
}

func (p *Pod) closeResize(z **record.Resize, result record.Result) {
	if *z != nil {
		(*z).Ended, (*z).Result = p.now, result
		p.tell(record.Ended, *z)
		older := p.resize.history
		p.resize.history = slices.Concat(older[max(len(older)+1-historyLength, 0):], []record.Resize{**z})
		*z = nil
	}
}

func (p *Pod) tell(turn record.Transition, z *record.Resize) {
	p.work.ResizeEvents = append(p.work.ResizeEvents, record.ResizeEvent{Transition: turn, Resize: *z})
}

// followResize keeps the story up with the facts.
func (p *Pod) followResize() {
	z := &p.resize
	if p.account.grant == nil {
		return
	}
	if p.end.stopped {
		p.closeResize(&z.asked, record.Abandoned)
		p.closeResize(&z.active, record.Abandoned)
		z.holds, z.fault = nil, ""
		return
	}
	match := min(p.fit(resources.CPU), p.fit(resources.Memory))
	fault := p.findFault()
	if p.volumesLag() || match == apart && p.anyRunning() || fault != "" {
		p.openResize()
	}
	if p.fit(resources.Memory) == exact && len(z.holds) == 0 && !p.volumesBehind() {
		z.heldSince = time.Time{}
	}
	if z.active == nil {
		return
	}
	if fault != "" {
		z.active.Error = fault
	}
	if fault != "" && z.fault == "" {
		p.event(v1.EventTypeWarning, ReasonError, resizeMessage("error", p.spec, z.active.Generation, fault), nil)
		p.tell(record.Failing, z.active)
	}
	z.fault = fault
	paused := p.node.Paused && match == apart
	if paused && !z.pauseTold {
		p.event(v1.EventTypeWarning, ReasonHeld, resizeMessage("held", p.spec, z.active.Generation, "an operator has paused resizes on this node"), nil)
	}
	z.pauseTold = paused
	if z.active.InKernel.IsZero() && !slices.ContainsFunc(p.sized(), func(c *container) bool { return !c.inKernel().Same(c.target) }) {
		z.active.InKernel = p.now
	}
	restarting := slices.ContainsFunc(p.sized(), func(c *container) bool { return c.restart == record.RestartToResize && c.waiting == nil })
	z.active.Restarted = z.active.Restarted || restarting
	if match == exact && fault == "" && (p.deleted() || p.end.decided != nil || !restarting && !p.volumesBehind()) {
		p.event(v1.EventTypeNormal, ReasonCompleted, resizeMessage("completed", p.spec, z.active.Generation, ""), nil)
		p.closeResize(&z.active, record.Completed)
		z.fault, z.heldTold = "", false
	}
}

// findFault says what keeps the allocation from coming into force, if anything does.
func (p *Pod) findFault() string {
	z := &p.resize
	z.holds = p.holds()
	var faults []string
	for _, h := range z.holds {
		patience := p.node.ShrinkPatience
		if h.Cause == podcache.OverLimit {
			patience = 0
		}
		faults = append(faults, p.heldFault(holdMessage(h), patience)...)
	}
	if f := p.failure(VolumeSizes{}.Key()); f != nil && f.Class == InUse {
		faults = append(faults, p.heldFault(f.Message, 0)...)
	} else if f := p.lastingFailure(VolumeSizes{}.Key()); f != "" {
		faults = append(faults, f)
	}
	if z.active != nil { // a new pod has no resize condition
		faults = append(faults, p.overrideFaults()...)
	}
	for _, g := range p.groups() {
		for _, lane := range g.lanes() {
			if f := p.lastingFailure(lane); f != "" {
				faults = append(faults, "cannot resize the "+p.describe(g)+": "+f)
			}
		}
	}
	if p.find(func(c *container) bool {
		return c.restart == record.RestartToResize && c.live != nil && c.live.halt == nil
	}) != nil {
		if f := p.lastingFailure(Save{}.Key()); f != "" {
			faults = append(faults, "cannot store the intent to restart: "+f)
		}
	}
	return strings.Join(faults, "; ")
}

// heldFault returns the message of a held shrink once the patience with it, or the
// pod's own, is over. Until then it is only an event.
func (p *Pod) heldFault(message string, patience time.Duration) []string {
	z := &p.resize
	if z.heldSince.IsZero() || z.heldSince.After(p.now) {
		z.heldSince = p.now
	}
	p.openResize()
	if !z.active.Blocked {
		z.active.Blocked = true
		p.tell(record.WasBlocked, z.active)
	}
	if p.reached(z.heldSince.Add(p.annotatedDuration(PatienceAnnotation, patience))) {
		return []string{message}
	}
	if !z.heldTold {
		z.heldTold = true
		p.event(v1.EventTypeWarning, ReasonHeld, resizeMessage("held", p.spec, z.active.Generation, message), nil)
	}
	return nil
}

func (g *group) lanes() [4]Key {
	return [...]Key{{CPUKind, g.id}, {MemoryKind, g.id}, {UpdateKind, g.id}, {SampleKind, g.id}}
}

// failing reports whether steps on the group have been failing for a while.
func (p *Pod) failing(g *group) bool {
	lanes := g.lanes()
	return slices.ContainsFunc(lanes[:], func(name Key) bool { return p.lastingFailure(name) != "" })
}

// lastingFailure returns the lane's failure if it has gone on for long enough.
func (p *Pod) lastingFailure(name Key) string {
	l := p.lanes[name]
	if l == nil || l.failure == nil {
		return ""
	}
	patience := silenceShown
	if l.failure.Class == Failed {
		patience = failureShown
	}
	if !p.reached(l.failingSince.Add(patience)) {
		return ""
	}
	return l.failure.Message
}

// resizeMessage is the text of an event, in the kubelet's format.
func resizeMessage(word string, pod *v1.Pod, generation int64, cause string) string {
	type sized struct {
		Name      string                  `json:"name"`
		Resources v1.ResourceRequirements `json:"resources"`
	}
	list := func(containers []v1.Container) (all []sized) {
		for i := range containers {
			all = append(all, sized{containers[i].Name, containers[i].Resources})
		}
		return all
	}
	summary, _ := json.Marshal(struct { // these types always encode
		InitContainers []sized                  `json:"initContainers,omitempty"`
		Containers     []sized                  `json:"containers"`
		Resources      *v1.ResourceRequirements `json:"resources,omitempty"`
		Generation     int64                    `json:"generation"`
		Error          string                   `json:"error,omitempty"`
	}{list(pod.Spec.InitContainers), list(pod.Spec.Containers), pod.Spec.Resources, generation, cause})
	return "Pod resize " + word + ": " + string(summary)
}
