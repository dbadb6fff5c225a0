// Package pod is the actor that owns one pod: every change to its sandbox,
// containers, cgroups and volumes is begun here. The loop only carries messages.
// Package plan decides, and package effect does the work, in goroutines that
// post their outcome back, so the loop is never deaf.
package pod

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
	"github.com/resizelet/resizelet/actors/podcache"
	stored "github.com/resizelet/resizelet/store/record"
)

// Options are what all of a node's pod actors share. Only Effects.Do may block.
type Options struct {
	Config    plan.Config
	Executor  Executor
	Allocator Allocator
	Status    Status
	Objects   Objects
	PodCache  *podcache.Cache
	Recorder  record.EventRecorder
	Observer  Observer // may be nil
	Log       *slog.Logger
}

// Observer keeps figures about the pods. Many actors call it at once.
type Observer interface {
	Resized(*v1.Pod, stored.ResizeEvent)
	DriftRepaired()
	Retired(*v1.Pod)
}

// Executor carries out steps.
type Executor interface {
	Do(ctx context.Context, pod *v1.Pod, step op.Step, probed func(op.ProbeResult)) op.Outcome
}

// Allocator judges claims, and calls reply with each answer.
type Allocator interface {
	Submit(uid types.UID, claim ledger.Request, reply func(ledger.Decision))
}

// Status writes a pod's status to the API, and then removes the pod if told to.
type Status interface {
	Publish(uid types.UID, status *v1.PodStatus, remove bool)
}

// Objects keeps current the ConfigMaps and Secrets that a pod names.
type Objects interface {
	Acquire(pod *v1.Pod, changed func())
	Release(uid types.UID)
}

// Actor is the handle of one pod's actor. No method but Run blocks.
type Actor struct {
	opts  *Options
	uid   types.UID
	log   *slog.Logger
	inbox *mailbox.Keyed[subject, letter]

	// Only the loop touches the rest. With origin and node it can begin again.
	origin  plan.Origin
	node    plan.Node
	unread  []mailbox.Item[subject, letter]
	cancels map[op.Key]context.CancelFunc
	effects sync.WaitGroup
	holding int // the containers for which objects are held; 0 if none are
}

// New returns an actor that has not begun. Its pod is on the roster from now on.
func New(opts *Options, node plan.Node, origin plan.Origin) *Actor {
	pod := origin.Pod
	opts.PodCache.Set(&podcache.Pod{Pod: pod})
	return &Actor{
		opts: opts, uid: pod.UID, log: opts.Log.With("pod", pod.Namespace+"/"+pod.Name),
		inbox: mailbox.NewKeyed[subject, letter](), origin: origin, node: node,
	}
}

// Run serves the pod until nothing is left of it, or until ctx ends, which stops
// no container. After a panic it starts over from what is stored, as a restarted
// daemon would.
func (a *Actor) Run(ctx context.Context) {
	defer a.opts.Objects.Release(a.uid)
	if a.opts.Observer != nil {
		defer a.opts.Observer.Retired(a.origin.Pod)
	}
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, time.Minute) {
		err := a.serve(ctx)
		if err == nil {
			return
		}
		a.log.Error("The pod's actor failed, and starts over", "err", err)
		a.origin.Fresh = false
		if !backoff.Sleep(ctx, pause) {
			return
		}
	}
}

func (a *Actor) serve(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		cancel()
		a.effects.Wait()
	}()
	a.cancels = map[op.Key]context.CancelFunc{}
	state := plan.New(a.opts.Config, a.node, a.origin, time.Now())
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		a.read(state)
		work := state.Next(time.Now())
		a.carryOut(ctx, state, work)
		if work.Retire {
			return nil
		}
		var report plan.Report
		if !onlyAudits(work) {
			if work.Request != nil || len(work.Steps) > 0 {
				runtime.Gosched() // on a busy node, the work would wait for the report
			}
			report = state.Report()
		}
		a.tell(work, report)

		alarm.Stop()
		if wake := backoff.Earlier(work.Wake, report.Wake); !wake.IsZero() {
			alarm.Reset(time.Until(wake))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-a.inbox.Ready():
		case <-alarm.C:
		}
	}
}

// read opens the letters one by one, so that a panic costs only the one that caused it.
func (a *Actor) read(state *plan.Pod) {
	a.unread = append(a.unread, a.inbox.Take()...)
	for len(a.unread) > 0 {
		open := a.unread[0].Value
		a.unread = a.unread[1:]
		open(state, time.Now())
	}
	a.unread = nil
}

// carryOut begins what the planner has asked for.
func (a *Actor) carryOut(ctx context.Context, state *plan.Pod, work plan.Work) {
	if work.Request != nil {
		a.origin.Request = *work.Request
		a.opts.Allocator.Submit(a.uid, *work.Request, a.answered)
	}
	a.holdObjects(work.Pod)
	for _, step := range work.Steps {
		stepCtx, cancel := context.WithCancel(ctx)
		a.cancels[step.Key()] = cancel
		a.effects.Go(func() {
			defer cancel()
			a.done(state, a.opts.Executor.Do(stepCtx, work.Pod, step, func(v op.ProbeResult) { a.probed(step.Key().Of, v) }))
		})
	}
	for _, lane := range work.Cancel {
		a.cancels[lane]()
	}
}

// holdObjects watches what the pod refers to for as long as it may start a container.
func (a *Actor) holdObjects(pod *v1.Pod) {
	want := len(pod.Spec.Containers) + len(pod.Spec.EphemeralContainers)
	if claim := a.origin.Request; claim.Stage >= ledger.Finished || claim.ID == 0 && claim.Grant == nil {
		want = 0
	}
	switch want {
	case a.holding:
	case 0:
		a.opts.Objects.Release(a.uid)
	default:
		a.opts.Objects.Acquire(pod, a.objectsChanged)
	}
	a.holding = want
}

// tell passes on the news: to the roster first, so that whoever acts on the
// status finds the node's API no older.
func (a *Actor) tell(work plan.Work, report plan.Report) {
	if report.Snapshot != nil {
		a.opts.PodCache.Set(report.Snapshot)
	}
	if report.Status != nil {
		a.origin.Published = report.Status
		a.opts.Status.Publish(a.uid, report.Status, report.Removable)
	}
	for _, e := range work.Events {
		about := podutil.Reference(work.Pod, e.Container)
		if e.Container == "" {
			about.FieldPath = ""
		}
		a.opts.Recorder.Event(about, e.Type, e.Reason, e.Message)
		if e.Reason == resize.ReasonDrift && a.opts.Observer != nil {
			a.opts.Observer.DriftRepaired()
		}
	}
	for _, news := range work.ResizeEvents {
		a.log.Debug("Resize", "turn", news.Transition, "generation", news.Generation, "result", news.Result, "after", time.Since(news.Seen))
		if a.opts.Observer != nil {
			a.opts.Observer.Resized(work.Pod, news)
		}
	}
}

// onlyAudits is true of most turns of an idle pod. Their report can wait for the
// audit's outcome, which is a few reads of the kernel away.
func onlyAudits(work plan.Work) bool {
	if len(work.Steps) != 1 {
		return false
	}
	_, audit := work.Steps[0].(op.ReadCgroups)
	return audit
}
