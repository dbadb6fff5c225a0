package sim

import (
	"context"
	"log/slog"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	podactor "github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

var discard = slog.New(slog.DiscardHandler)

// actor runs a pod's real Core, and checks what comes out of it.
type actor struct {
	loop
	*podactor.Core
	pod     *pod
	running bool // false after a panic, and once it has retired
	jobs    []*job

	// For the checks.
	desired    plan.Desired // as the router last gave it
	generation int64        // the newest that the core has read
	request    ledger.Request
	reported   bool // since the core last started
	syncs      int  // since paceFrom
	paceFrom   time.Time
}

func (d *daemon) startActor(node plan.Node, origin plan.Origin) *actor {
	p := d.podByUID(origin.Pod.UID)
	d.log(p, "router: starts an actor")
	a := &actor{pod: p, desired: origin.Desired, generation: origin.Pod.Generation, request: origin.Request}
	a.loop = loop{daemon: d, sync: a.sync}
	opts := &podactor.Options{Config: d.config, Allocator: a, Status: a, Objects: noObjects{}, PodCache: &d.podCache, Recorder: recorder{actor: a}, Log: discard}
	a.Core = podactor.NewCore(opts, newInbox[podactor.MessageKey, podactor.Message](&a.loop), node, origin)
	a.serve()
	return a
}

func (a *actor) serve() {
	a.pod.actors++
	a.running = true
	a.Start(a.now, a.beginStep)
	a.wake()
}

func (a *actor) Want(d plan.Desired) {
	if a.sabotage == forgetsReadiness && d.Reported != nil {
		d.Reported = d.Reported.DeepCopy()
		for i := range d.Reported.ContainerStatuses {
			d.Reported.ContainerStatuses[i].Ready = false
		}
	}
	a.desired = d
	a.Core.Want(d)
}

func (a *actor) sync() {
	if !a.running {
		return
	}
	a.checkPace()
	// The core is about to read the newest spec, and the outcome of each job that has ended.
	a.generation = max(a.generation, a.desired.Pod.Generation)
	a.jobs = slices.DeleteFunc(a.jobs, func(j *job) bool { return j.ended })
	wake, retired := a.Sync(context.Background(), func() time.Time { return a.now })
	if retired {
		a.stop(func() {
			a.log(a.pod, "router: the actor retires")
			a.routes.Retired(a.pod.uid)
		})
	} else if a.sabotage != sleepsThroughRetry {
		a.setTimer(wake)
	}
}

func (a *actor) beginStep(spec *v1.Pod, step op.Step, probed func(op.ProbeReport), done func(op.Outcome)) (cancel func()) {
	a.log(a.pod, "begins %s", lazy(func() string { return showStep(step) }))
	if slices.ContainsFunc(a.jobs, func(j *job) bool { return j.outcome.Step.Key() == step.Key() }) {
		a.violate(isolated, "%s has two steps in flight with one key", a.pod.uid)
	}
	j := &job{daemon: a.daemon, pod: a.pod, spec: spec, outcome: op.Outcome{Step: step}, probed: probed, done: done}
	a.jobs = append(a.jobs, j)
	j.do(step)
	return j.cancel
}

func (a *actor) Submit(uid types.UID, request ledger.Request, reply func(ledger.Decision)) {
	a.log(a.pod, "submits %s", lazy(func() string { return showRequest(request) }))
	a.request = request
	a.allocator.Submit(uid, request, reply)
}

func (a *actor) Publish(_ types.UID, status *v1.PodStatus, remove bool) {
	if seen := a.api[a.pod]; a.sabotage == trustsTheAPI && seen != nil && seen.Status.Phase == v1.PodRunning {
		status = status.DeepCopy()
		status.ContainerStatuses = seen.Status.ContainerStatuses
	}
	a.log(a.pod, "reports %s", lazy(func() string { return showStatus(status) }))
	a.reported = true
	a.checkReport(a.pod, status)
	a.outbox(a.pod).Want(status, remove)
	a.flush(a.pod)
}

// stop cancels every job, and goes on once all have ended.
func (a *actor) stop(then func()) {
	a.running, a.reported = false, false
	for _, j := range a.jobs {
		j.cancel()
	}
	if slices.ContainsFunc(a.jobs, func(j *job) bool { return !j.ended }) {
		a.after(50*time.Millisecond, func() { a.stop(then) })
		return
	}
	a.jobs = nil
	then()
}

func (a *actor) panics() {
	if a.running {
		a.log(a.pod, "ACTOR panics")
		a.stop(func() {
			a.after(100*time.Millisecond, func() {
				a.pod.forgetUnstoredRequests()
				a.serve()
			})
		})
	}
}

type recorder struct {
	record.EventRecorder // the methods that an actor does not call
	actor                *actor
}

func (r recorder) Event(object runtime.Object, _, reason, _ string) {
	p := r.actor.pod
	r.actor.log(p, "event: %s %s", reason, object.(*v1.ObjectReference).FieldPath)
	p.events = append(p.events, reason)
}

// noObjects is enough for pods that name no ConfigMap or Secret.
type noObjects struct{}

func (noObjects) Acquire(*v1.Pod, func()) {}
func (noObjects) Release(types.UID)       {}
