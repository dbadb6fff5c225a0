package pod

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	stored "github.com/resizelet/resizelet/store/record"
)

// letter is one input to the planner. It is opened in the actor's loop.
type letter func(state *plan.Pod, now time.Time)

// subject is what a letter is about. A newer letter on the same subject replaces
// an unread one, so the inbox cannot grow with the rate of patches or events.
type subject struct {
	topic topic
	lane  op.Key // of an outcome
	id    string // of the run that a hint or a verdict is about
}

type topic uint8

const (
	desiredTopic topic = iota
	nodeTopic
	answerTopic
	outcomeTopic
	hintTopic
	relistTopic
	resyncTopic
	objectsTopic
	evictionTopic
	deadContainersTopic
	startedTopic
	readinessTopic
	healthTopic
)

// Want gives the actor its pod's newest spec.
func (a *Actor) Want(d plan.Desired) {
	a.inbox.Put(subject{topic: desiredTopic}, func(state *plan.Pod, _ time.Time) {
		if d.Pod.Generation >= a.origin.Pod.Generation {
			a.origin.Desired = d
		}
		state.Want(d)
	})
}

// SetNode gives the actor the node's newest state.
func (a *Actor) SetNode(node plan.Node) {
	a.inbox.Put(subject{topic: nodeTopic}, func(state *plan.Pod, _ time.Time) {
		a.node = node
		state.SetNode(node)
	})
}

// Hint asks the actor to look again at a container or sandbox.
func (a *Actor) Hint(id string) {
	a.inbox.Put(subject{topic: hintTopic, id: id}, func(state *plan.Pod, _ time.Time) { state.Hint(id) })
}

// Relisted gives the IDs of the pod's running containers and ready sandboxes.
func (a *Actor) Relisted(alive []string) {
	a.inbox.Put(subject{topic: relistTopic}, func(state *plan.Pod, _ time.Time) { state.Relisted(alive) })
}

// Resync asks the actor to read everything again, and to retry what has failed.
func (a *Actor) Resync() {
	a.inbox.Put(subject{topic: resyncTopic}, func(state *plan.Pod, _ time.Time) { state.Resync() })
}

// Evict fails the pod to relieve the node.
func (a *Actor) Evict(message string, grace time.Duration) {
	a.inbox.Put(subject{topic: evictionTopic}, func(state *plan.Pod, now time.Time) {
		state.Evict(stored.Termination{Reason: lifecycle.ReasonEvicted, Message: message, Disruption: message}, grace, now)
	})
}

// RemoveDeadContainers frees the disk of the runs that the pod can do without.
func (a *Actor) RemoveDeadContainers() {
	a.inbox.Put(subject{topic: deadContainersTopic}, func(state *plan.Pod, _ time.Time) { state.RemoveDeadContainers() })
}

func (a *Actor) answered(answer ledger.Decision) {
	a.inbox.Put(subject{topic: answerTopic}, func(state *plan.Pod, now time.Time) { state.Decided(answer, now) })
}

func (a *Actor) objectsChanged() {
	a.inbox.Put(subject{topic: objectsTopic}, func(state *plan.Pod, _ time.Time) { state.ObjectsChanged() })
}

func (a *Actor) probed(id string, verdict op.ProbeResult) {
	about := subject{topic: readinessTopic, id: id}
	switch verdict {
	case op.Started:
		about.topic = startedTopic
	case op.Unhealthy:
		about.topic = healthTopic
	case op.Ready, op.NotReady:
	}
	a.inbox.Put(about, func(state *plan.Pod, _ time.Time) { state.Probed(id, verdict) })
}

// done posts the outcome of a step, for the state that began it and no other.
func (a *Actor) done(began *plan.Pod, o op.Outcome) {
	if a.log.Enabled(context.Background(), slog.LevelDebug) {
		a.log.Debug("Step ended", "step", fmt.Sprintf("%T", o.Step), "of", o.Step.Key().Of, "failure", o.Failure)
	}
	a.inbox.Put(subject{topic: outcomeTopic, lane: o.Step.Key()}, func(state *plan.Pod, now time.Time) {
		if state != began {
			return
		}
		if save, ok := o.Step.(op.Save); ok && o.Failure == nil {
			a.origin.Progress = &save.Progress
		}
		delete(a.cancels, o.Step.Key())
		state.Done(o, now)
	})
}
