package pod

import (
	"context"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
	"github.com/resizelet/resizelet/actors/podcache"
)

// Core is all that a pod's actor does between its mailbox and the planner. It has no
// goroutine, clock or I/O of its own, so the simulator runs it too. Start and Sync
// belong to the loop; the other methods only post a message, and anyone may call them.
type Core struct {
	opts  *Options
	uid   types.UID
	log   *slog.Logger
	inbox Mailbox

	// These outlive a panic: the planner starts over from origin and node.
	origin   plan.Origin
	node     plan.Node
	unread   []mailbox.Item[MessageKey, Message]
	startup  startup
	acquired int // the number of containers whose objects are watched

	state   *plan.Pod
	begin   BeginStep
	cancels map[op.Key]func() // of the steps in flight
}

// BeginStep begins a step without waiting for it. The step must end in one call to
// done, even if it is cancelled.
type BeginStep func(pod *v1.Pod, step op.Step, probed func(op.ProbeReport), done func(op.Outcome)) (cancel func())

// NewCore puts the pod in the pod cache.
func NewCore(opts *Options, inbox Mailbox, node plan.Node, origin plan.Origin) *Core {
	pod := origin.Pod
	opts.PodCache.Set(&podcache.Pod{Pod: pod})
	return &Core{opts: opts, uid: pod.UID, log: opts.Log.With("pod", podutil.Name(pod)), inbox: inbox, origin: origin, node: node}
}

// Start makes a new planner, at first and after a panic. The steps of the one
// before must have ended.
func (c *Core) Start(now time.Time, begin BeginStep) {
	origin := c.origin
	if origin.Fresh {
		c.startup = startup{created: origin.Pod.CreationTimestamp.Time, seen: now}
	}
	c.origin.Fresh = false
	c.begin, c.cancels = begin, map[op.Key]func(){}
	c.state = plan.New(c.opts.Config, c.node, origin, now)
}

// Sync is one pass of the loop: read the messages, plan, begin the work, report.
// It returns when to call it again if no message comes first; zero if never. It is
// done once the pod has retired or ctx has ended.
func (c *Core) Sync(ctx context.Context, now func() time.Time) (wake time.Time, done bool) {
	if c.read(now); ctx.Err() != nil {
		return time.Time{}, true // or steps that were only cancelled would be reported as failed
	}
	work := c.state.Next(now())
	c.dispatch(work)
	if work.Retire {
		return time.Time{}, true
	}
	report := c.state.Report()
	c.publish(report)
	if report.Status != nil && c.opts.Observer != nil {
		c.startup.advance(report.Status, now(), c.opts.Observer.Started)
	}
	c.emit(work, now())
	return backoff.Earlier(work.Wake, report.Wake), false
}

// read takes the messages one by one, so that a panic costs only the one that caused it.
func (c *Core) read(now func() time.Time) {
	c.unread = append(c.unread, c.inbox.Take()...)
	for len(c.unread) > 0 {
		apply := c.unread[0].Value
		c.unread = c.unread[1:]
		apply(now())
	}
	c.unread = nil
}

func (c *Core) dispatch(work plan.Work) {
	if work.Request != nil {
		c.origin.Request = *work.Request
		c.opts.Allocator.Submit(c.uid, *work.Request, c.decided)
	}
	c.acquireObjects(work.Pod)
	state := c.state
	for _, step := range work.Steps {
		c.cancels[step.Key()] = c.begin(work.Pod, step,
			func(report op.ProbeReport) { c.probed(step.Key().Of, report) },
			func(o op.Outcome) { c.done(state, o) })
	}
	for _, key := range work.Cancel {
		c.cancels[key]()
	}
}

// acquireObjects watches what the pod refers to for as long as it may start a container.
func (c *Core) acquireObjects(pod *v1.Pod) {
	want := len(pod.Spec.Containers) + len(pod.Spec.EphemeralContainers)
	if request := c.origin.Request; request.Stage >= ledger.Finished || request.ID == 0 && request.Grant == nil {
		want = 0
	}
	switch want {
	case c.acquired:
	case 0:
		c.opts.Objects.Release(c.uid)
	default:
		c.opts.Objects.Acquire(pod, c.objectsChanged)
	}
	c.acquired = want
}

// publish updates the pod cache first, so that whoever acts on the status finds
// the node's API no older.
func (c *Core) publish(report plan.Report) {
	if report.Snapshot != nil {
		c.opts.PodCache.Set(report.Snapshot)
	}
	if report.Status != nil {
		c.origin.Published = report.Status
		c.opts.Status.Publish(c.uid, report.Status, report.Removable)
	}
}

func (c *Core) emit(work plan.Work, now time.Time) {
	for _, e := range work.Events {
		c.opts.Recorder.Event(podutil.Reference(work.Pod, e.Container), e.Type, e.Reason, e.Message)
		if e.Reason == resize.ReasonDrift && c.opts.Observer != nil {
			c.opts.Observer.DriftRepaired()
		}
	}
	for _, e := range work.ResizeEvents {
		c.log.Debug("Resize", "transition", e.Transition, "generation", e.Generation, "result", e.Result, "after", now.Sub(e.Seen))
		if c.opts.Observer != nil {
			c.opts.Observer.Resized(work.Pod, e)
		}
	}
}
