package pod

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	stored "github.com/resizelet/resizelet/store/record"
)

// Mailbox is a mailbox.Keyed whose Put wakes the loop.
type Mailbox interface {
	Put(MessageKey, Message)
	Take() []mailbox.Item[MessageKey, Message]
}

// Message is one input to the planner. The loop applies it.
type Message func(now time.Time)

// MessageKey says what a message is about. A newer message with the same key replaces
// an unread one, so the mailbox cannot grow with the rate of patches or events.
type MessageKey struct {
	topic topic
	step  op.Key // of an outcome
	id    string // a container's or a sandbox's, or the reason for a termination
}

type topic uint8

const (
	desiredTopic topic = iota
	nodeTopic
	decisionTopic
	outcomeTopic
	hintTopic
	relistTopic
	resyncTopic
	objectsTopic
	terminateTopic
	suspendTopic
	deadContainersTopic
	startupTopic
	readinessTopic
	livenessTopic
	probeWarningTopic
)

// Want gives the actor its pod's newest spec.
func (c *Core) Want(d plan.Desired) {
	c.inbox.Put(MessageKey{topic: desiredTopic}, func(time.Time) {
		if d.Pod.Generation >= c.origin.Pod.Generation {
			c.origin.Desired = d
		}
		c.state.Want(d)
	})
}

func (c *Core) SetNode(node plan.Node) {
	c.inbox.Put(MessageKey{topic: nodeTopic}, func(time.Time) {
		c.node = node
		c.state.SetNode(node)
	})
}

// Hint asks the actor to look again at a container or sandbox.
func (c *Core) Hint(id string) {
	c.inbox.Put(MessageKey{topic: hintTopic, id: id}, func(time.Time) { c.state.Hint(id) })
}

// Relisted gives the IDs of the pod's running containers and ready sandboxes.
func (c *Core) Relisted(running []string) {
	c.inbox.Put(MessageKey{topic: relistTopic}, func(time.Time) { c.state.Relisted(running) })
}

// Resync asks the actor to read everything again, and to retry what has failed.
func (c *Core) Resync() {
	c.inbox.Put(MessageKey{topic: resyncTopic}, func(time.Time) { c.state.Resync() })
}

// Terminate stops the pod for good and fails it. The first reason and the shortest
// grace period count.
func (c *Core) Terminate(t stored.Termination, grace time.Duration) {
	c.inbox.Put(MessageKey{topic: terminateTopic, id: t.Reason}, func(now time.Time) {
		c.state.Evict(t, grace, now)
	})
}

// Suspend stops the pod without ending it, until Resume or the daemon's next start.
func (c *Core) Suspend(grace time.Duration) {
	c.inbox.Put(MessageKey{topic: suspendTopic}, func(now time.Time) { c.state.Suspend(grace, now) })
}

// Resume undoes Suspend.
func (c *Core) Resume() {
	c.inbox.Put(MessageKey{topic: suspendTopic}, func(time.Time) { c.state.Resume() })
}

// RemoveDeadContainers frees the disk of the containers that the pod can do without.
func (c *Core) RemoveDeadContainers() {
	c.inbox.Put(MessageKey{topic: deadContainersTopic}, func(time.Time) { c.state.RemoveDeadContainers() })
}

func (c *Core) decided(decision ledger.Decision) {
	c.inbox.Put(MessageKey{topic: decisionTopic}, func(now time.Time) { c.state.Decided(decision, now) })
}

func (c *Core) objectsChanged() {
	c.inbox.Put(MessageKey{topic: objectsTopic}, func(time.Time) { c.state.ObjectsChanged() })
}

func (c *Core) probed(id string, report op.ProbeReport) {
	if w := report.Warning; w != nil {
		c.inbox.Put(MessageKey{topic: probeWarningTopic, id: id + "/" + report.Probe}, func(time.Time) { c.state.Warn(*w) })
		return
	}
	key := MessageKey{topic: readinessTopic, id: id}
	switch report.Result {
	case op.Started:
		key.topic = startupTopic
	case op.Unhealthy:
		key.topic = livenessTopic
	case op.Ready, op.NotReady:
	}
	c.inbox.Put(key, func(time.Time) { c.state.Probed(id, report.Result) })
}

// done posts the outcome of a step, for the planner that began it and no other.
func (c *Core) done(began *plan.Pod, o op.Outcome) {
	if c.log.Enabled(context.Background(), slog.LevelDebug) {
		c.log.Debug("Step ended", "step", fmt.Sprintf("%T", o.Step), "of", o.Step.Key().Of, "failure", o.Loggable())
	}
	c.inbox.Put(MessageKey{topic: outcomeTopic, step: o.Step.Key()}, func(now time.Time) {
		if c.state != began {
			return
		}
		if save, ok := o.Step.(op.Save); ok && o.Failure == nil {
			c.origin.Progress = &save.Progress
		}
		delete(c.cancels, o.Step.Key())
		c.state.Done(o, now)
	})
}
