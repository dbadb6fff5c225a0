package decide

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
)

var (
	afterFailure = backoff.Exponential{First: 50 * time.Millisecond, Max: 5 * time.Second}
	afterRefusal = backoff.Exponential{First: time.Second, Max: 30 * time.Second}
)

// Write is the next change to one pod: a resize if it has Attempts, and else its annotations.
type Write struct {
	Pod *Pod
	// Attempts are tried in order, until one is not refused.
	Attempts    []Resize
	Annotations Annotations
	Priority    Priority
	// Due is since when only the cluster's limit has held it back.
	Due time.Time

	entry *entry
}

// Outcome is how a Write ended.
type Outcome struct {
	// Refusals are the apiserver's reasons for refusing the first so many attempts.
	Refusals []string
	// Failed is whether the call after those failed for a passing reason.
	Failed bool
}

// Refusal is an attempt to resize one resource that the apiserver refused.
type Refusal struct {
	Resize Resize
	Reason string
}

// progress is what the controller remembers of its writes to a pod. A new leader
// starts without it, and at worst repeats a write that is then refused.
type progress struct {
	planned  *Write // while it is queued
	inFlight bool
	// resized and annotated are the versions of the pod that the last writes replaced.
	// Until the watch shows a newer one there is nothing to decide from.
	resized, annotated *Pod

	failures int
	failedAt time.Time

	refused    Resize // the last resize, if no part of it passed
	refusedAt  time.Time
	refusedFor int // so many times in a row
	refusals   [len(resources.All)]Refusal

	boosts map[int]boost // by the container's index
}

// Next returns a write that may begin now, or else when to ask again. If that is zero,
// only a change can bring one. Each write must be answered with Done.
func (c *Cluster) Next(now time.Time) (*Write, time.Time) {
	e, wake := c.queue.pop(now)
	if e == nil {
		return nil, wake
	}
	w := e.planned
	e.planned, e.inFlight, w.Due = nil, true, e.due
	return w, time.Time{}
}

// schedule puts a pod in the queue if it needs a write, and takes it out if not.
func (c *Cluster) schedule(now time.Time, e *entry) {
	if e.inFlight {
		return
	}
	w, notBefore := e.plan(now)
	if e.planned = w; w == nil {
		c.queue.remove(e)
		return
	}
	c.queue.put(now, e, w.Priority, later(notBefore, e.failedAt.Add(afterFailure.Delay(e.failures))))
}

func (e *entry) plan(now time.Time) (w *Write, notBefore time.Time) {
	var resize Resize
	if e.resized == nil || e.resized.Generation != e.pod.Generation {
		e.resized = nil
		e.noteBoosts()
		resize = append(clamp(e.pod, e.settings), e.abandonedBoosts()...).keepingClass(e.pod)
		e.forgetRefusals(resize)
	}
	if resize.same(e.refused) {
		notBefore = e.refusedAt.Add(afterRefusal.Delay(e.refusedFor))
	}
	if e.annotated != nil && e.annotated.ResourceVersion != e.pod.ResourceVersion {
		e.annotated = nil
	}
	annotations := e.annotationsFor(e.pod, e.refusedGrowth())
	switch {
	case annotations != e.pod.Annotations && e.annotated == nil && (len(resize) == 0 || notBefore.After(now) || resize.priority() == Shrink):
		w = &Write{Pod: e.pod, Annotations: annotations, Priority: Annotation, entry: e}
		// The node brakes a container until it hears of a refusal.
		if old, _ := autosizeapi.ParseSettings(e.pod.Annotations.Settings); old.Refused != e.refusedGrowth() {
			w.Priority = MemoryGrowth
		}
		return w, time.Time{}
	case len(resize) > 0:
		return &Write{Pod: e.pod, Attempts: resize.attempts(e.pod), Priority: resize.priority(), entry: e}, notBefore
	}
	return nil, time.Time{}
}

// forgetRefusals drops those whose need has gone.
func (e *entry) forgetRefusals(resize Resize) {
	if e.sized() && !slices.ContainsFunc(e.pod.containers, func(c container) bool { return c.current }) {
		return // the node has yet to say
	}
	for _, r := range resources.All {
		if !resize.has(r) {
			e.refusals[r] = Refusal{}
		}
	}
	if len(resize) == 0 {
		e.refused, e.refusedFor = nil, 0
	}
}

// refusedGrowth is what the node is told. It is not told of a memory request alone: it
// would lift its brake and ask for less, although the limit can still be raised.
func (e *entry) refusedGrowth() (reasons autosizeapi.ByResource[string]) {
	for _, r := range resources.All {
		if slices.ContainsFunc(e.refusals[r].Resize, func(c Change) bool { return c.To.Limit > c.From.Limit || c.grows() && r == resources.CPU }) {
			*reasons.Of(r) = e.refusals[r].Reason
		}
	}
	return reasons
}

// Done takes a write's outcome. It returns the resize that was stored, if any, and the
// refusals that are news.
func (c *Cluster) Done(now time.Time, w *Write, outcome Outcome) (stored Resize, news []Refusal) {
	e := w.entry
	c.queue.inFlight--
	e.inFlight = false
	if e.failures++; !outcome.Failed {
		e.failures = 0
	}
	e.failedAt = now
	switch refused := len(outcome.Refusals); {
	case outcome.Failed:
	case len(w.Attempts) == 0:
		e.annotated = w.Pod
	case refused == len(w.Attempts):
		news = e.noteRefusals(w, outcome.Refusals, nil)
		e.refused, e.refusedAt = w.Attempts[0], now
		e.refusedFor++
	default:
		stored = w.Attempts[refused]
		news = e.noteRefusals(w, outcome.Refusals, stored)
		e.noteStored(w.Pod, stored)
	}
	if n := c.namespaces[w.Pod.Namespace]; n != nil && n.pods[w.Pod.Name] == e {
		c.touch(e)
		c.schedule(now, e)
	}
	return stored, news
}

func (e *entry) noteStored(pod *Pod, stored Resize) {
	e.resized, e.refused, e.refusedFor = pod, nil, 0
	for _, c := range stored {
		if c.Cause == autosizeapi.StartupOver {
			delete(e.boosts, c.index)
		}
	}
}

// noteRefusals lays each refusal on a resource. One of both says nothing about either.
func (e *entry) noteRefusals(w *Write, reasons []string, stored Resize) (news []Refusal) {
	before := e.refusals
	for _, c := range stored {
		e.refusals[c.Resource] = Refusal{}
	}
	for i, reason := range reasons {
		attempt := w.Attempts[i].after(stored)
		if whole := w.Attempts[i]; len(attempt) == 0 || whole.has(resources.CPU) && whole.has(resources.Memory) {
			continue
		}
		r := attempt[0].Resource
		if e.refusals[r] = (Refusal{attempt, reason}); before[r].Reason == "" {
			news, before[r] = append(news, e.refusals[r]), e.refusals[r]
		}
	}
	return news
}
