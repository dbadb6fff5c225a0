package sim

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// actor is a pod's loop round the real planner.
type actor struct {
	loop
	pod      *pod
	desired  plan.Desired // as the router last gave it
	origin   plan.Origin
	told     plan.Node
	state    *plan.Pod // nil after a panic, and once it has retired
	turns    int       // since paceFrom
	paceFrom time.Time
	reported bool // by this state
	jobs     []*job
}

func (d *daemon) begin(p *pod, origin plan.Origin) {
	d.log(p, "router: starts an actor")
	a := &actor{pod: p, desired: origin.Desired, origin: origin, told: d.node}
	a.loop = loop{daemon: d, turn: a.turn}
	d.routes[p] = a
	a.serve()
}

func (a *actor) serve() {
	a.pod.actors++
	a.state = plan.New(a.config, a.told, a.origin, a.now)
	a.wake()
}

func (a *actor) want(d plan.Desired) {
	if a.desired.Source == plan.Removed {
		return
	}
	if a.sabotage == forgetsReadiness && d.Reported != nil {
		d.Reported = d.Reported.DeepCopy()
		for i := range d.Reported.ContainerStatuses {
			d.Reported.ContainerStatuses[i].Ready = false
		}
	}
	a.desired = d
	a.post("desired", func() {
		if d.Pod.Generation >= a.origin.Pod.Generation {
			a.origin.Desired = d
		}
		a.state.Want(d)
	})
}

func (w *world) setNode(node plan.Node) {
	w.node = node
	for _, p := range w.pods {
		if a := w.actor(p); a != nil {
			a.post("node", func() {
				a.told = node
				a.state.SetNode(node)
			})
		}
	}
}

func (w *world) actor(p *pod) *actor {
	if w.daemon == nil {
		return nil
	}
	return w.daemon.routes[p]
}

func (a *actor) turn() {
	if a.state == nil {
		return
	}
	a.checkPace()
	a.read()
	work := a.state.Next(a.now)
	a.carryOut(work)
	if work.Retire {
		a.unwind(func() { a.retire(a.pod) })
		return
	}
	report := a.state.Report()
	if report.Status != nil {
		a.publish(report)
	}
	for _, e := range work.Events {
		a.log(a.pod, "event: %s %s", e.Reason, e.Container)
		a.pod.events = append(a.pod.events, e.Reason)
	}
	if a.sabotage != sleepsThroughRetry {
		a.alarm(backoff.Earlier(work.Wake, report.Wake))
	}
}

func (a *actor) carryOut(work plan.Work) {
	if claim := work.Request; claim != nil {
		a.log(a.pod, "claims %s", lazy(func() string { return showClaim(*claim) }))
		a.origin.Request = *claim
		a.allocator.claim(a.pod, *claim, func(answer ledger.Decision) { a.post("answer", func() { a.state.Decided(answer, a.now) }) })
	}
	for _, step := range work.Steps {
		a.log(a.pod, "begins %s", lazy(func() string { return showStep(step) }))
		if a.jobIn(step.Key()) >= 0 {
			a.violate(isolated, "%s has two steps in one lane", a.pod.uid)
		}
		j := &job{actor: a, began: a.state, spec: work.Pod, outcome: op.Outcome{Step: step}}
		a.jobs = append(a.jobs, j)
		j.do(step)
	}
	for _, lane := range work.Cancel {
		a.jobs[a.jobIn(lane)].cancel()
	}
}

func (a *actor) jobIn(lane op.Key) int {
	return slices.IndexFunc(a.jobs, func(j *job) bool { return j.outcome.Step.Key() == lane })
}

func (a *actor) publish(report plan.Report) {
	status := report.Status
	if seen := a.api[a.pod]; a.sabotage == trustsTheAPI && seen != nil && seen.Status.Phase == v1.PodRunning {
		status = status.DeepCopy()
		status.ContainerStatuses = seen.Status.ContainerStatuses
	}
	a.log(a.pod, "reports %s", lazy(func() string { return showStatus(status) }))
	a.origin.Published, a.reported = status, true
	a.checkReport(a.pod, status)
	a.outbox(a.pod).Want(status, report.Removable)
	a.flush(a.pod)
}

// done posts the outcome of a job, for the state that began it and no other.
func (a *actor) done(j *job) {
	o := j.outcome
	a.log(a.pod, "ended  %s", lazy(func() string { return showOutcome(o) }))
	lane := o.Step.Key()
	a.post(fmt.Sprint("outcome ", lane.Kind, lane.Of), func() {
		if a.state != j.began {
			return
		}
		if save, ok := o.Step.(op.Save); ok && o.Failure == nil {
			a.origin.Progress = &save.Progress
		}
		a.jobs = slices.DeleteFunc(a.jobs, func(other *job) bool { return other == j })
		a.state.Done(o, a.now)
	})
}

// unwind cancels every job, and goes on once all have ended.
func (a *actor) unwind(then func()) {
	a.state, a.reported = nil, false
	for _, j := range a.jobs {
		j.cancel()
	}
	if slices.ContainsFunc(a.jobs, func(j *job) bool { return !j.ended }) {
		a.after(50*time.Millisecond, func() { a.unwind(then) })
		return
	}
	a.jobs = nil
	then()
}

// panics makes the actor start over from its origin.
func (a *actor) panics() {
	if a.state != nil {
		a.log(a.pod, "ACTOR panics")
		a.origin.Fresh = false
		a.unwind(func() { a.after(100*time.Millisecond, a.serve) })
	}
}
