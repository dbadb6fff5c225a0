// Package plan decides everything about one pod, and does nothing. Inputs go in
// through a Pod's methods; Next says what to do about them, and Report what is
// true. It has no clock, no goroutine and no I/O, so the simulator drives the
// very code that runs on a node.
//
// Next looks only at the state, never at what has just changed, so a lost, late or
// repeated input cannot strand a pod. The work is split among the packages below:
//
//	input      what the planner has been told
//	op         the steps, and which of them are in flight
//	lifecycle  the pod's phase, its sandbox and its containers
//	resize     the sizes of its cgroups
//	oom        the OOM kills in its containers
//	podstatus  its status in the API
//
// This package composes them, and deals with the allocator and the store.
package plan

import (
	"maps"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/oom"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
	"github.com/resizelet/resizelet/store/record"
)

type (
	Config  = input.Config
	Node    = input.Node
	Source  = input.Source
	Desired = input.Desired

	DeviceHealth = input.DeviceHealth
)

const (
	Stored  = input.Stored
	Live    = input.Live
	Removed = input.Removed
)

// Origin is how a pod comes to its actor.
type Origin struct {
	Desired
	// Request is the ledger's account of a pod that was admitted before.
	Request  ledger.Request
	Progress *record.Progress
	// Published is the last status from before the actor's restart. The API's copy
	// may not have caught up with it.
	Published *v1.PodStatus
	// Fresh promises that the node has nothing of the pod yet.
	Fresh bool
}

// Pod is the state of one pod. It is not safe for concurrent use.
type Pod struct {
	in        input.State
	ops       *op.Tracker
	life      *lifecycle.Pod
	sizes     *resize.Pod
	oom       *oom.Pod
	publisher publisher
}

// New returns the state of a pod of which nothing has been observed yet.
func New(config Config, node Node, origin Origin, now time.Time) *Pod {
	p := &Pod{ops: op.NewTracker(now), publisher: publisher{inherited: origin.Published}}
	config.Kernel = config.Kernel.OfContainers(origin.Pod)
	// Only grants are stored, so a resize that waited must be requested again.
	p.in = input.State{Config: config, Node: node, Desired: origin.Desired, Request: origin.Request, RequestDue: true, Allocated: resources.Of(origin.Pod)}
	if origin.Progress != nil {
		p.in.Saved = *origin.Progress
		if t := p.in.Saved.Termination; t != nil && t.Rejected && podutil.IsStatic(origin.Pod) {
			p.in.Saved.Termination = nil // the rejection of a static pod is never final
		}
	}
	p.sizes, p.life = resize.New(&p.in, p.ops, origin.Fresh)
	p.oom = oom.New(&p.in, p.ops, p.life, p.sizes.Resizes)
	if origin.Published != nil {
		p.life.TerminateAs(origin.Published)
	}
	if grant := origin.Request.Grant; grant != nil {
		p.allocate(grant)
	} else {
		p.rebuildSpec()
	}
	return p
}

// Want takes in the pod's newest spec. One older than the newest seen, as from
// an apiserver that lags, changes nothing but the knowledge that the pod exists.
func (p *Pod) Want(d Desired) {
	before := p.in.Desired
	if before.Source == Removed {
		return
	}
	if d.Pod.Generation < before.Pod.Generation {
		d.Pod, d.Unsupported, d.UnsupportedEphemeral = before.Pod, before.Unsupported, before.UnsupportedEphemeral
	}
	p.in.Desired = d
	was, is := before.Pod, d.Pod
	feedsPreparers := !maps.Equal(was.Labels, is.Labels) || !maps.Equal(was.Annotations, is.Annotations) ||
		len(was.Spec.EphemeralContainers) != len(is.Spec.EphemeralContainers) ||
		!reflect.DeepEqual(was.Status.ResourceClaimStatuses, is.Status.ResourceClaimStatuses)
	if feedsPreparers || d.Source != before.Source { // the second if the apiserver is back
		p.life.PrepareAgain()
	}
	if was.Annotations[resize.WatchAnnotation] != is.Annotations[resize.WatchAnnotation] {
		p.sizes.WindowChanged()
	}
	// The same generation has the same spec.
	if feedsPreparers || was.Generation != is.Generation || !was.DeletionTimestamp.Equal(is.DeletionTimestamp) {
		p.in.RequestDue = true
		if p.in.Grant == nil {
			p.in.Allocated = resources.Of(is)
		}
		p.rebuildSpec()
	}
}

// rebuildSpec lays the allocation over the desired spec.
func (p *Pod) rebuildSpec() {
	p.in.Spec = p.in.Allocated.Onto(p.in.Desired.Pod)
	p.in.Spec.Status = v1.PodStatus{QOSClass: resources.QOS(p.in.Desired.Pod), ResourceClaimStatuses: p.in.Desired.Pod.Status.ResourceClaimStatuses}
	p.publisher.specChanged = true
	p.life.SpecChanged()
	p.sizes.SpecChanged()
}

// SetNode takes in the node's newest state.
func (p *Pod) SetNode(node Node) {
	if node.ShrinkWatch != p.in.Node.ShrinkWatch {
		p.sizes.WindowChanged()
	}
	p.in.Node = node
}

// Hint says that a container or sandbox may have changed.
func (p *Pod) Hint(id string) { p.life.Hint(id) }

// Relisted takes the IDs of the pod's running containers and ready sandboxes, from
// a list of the whole node.
func (p *Pod) Relisted(alive []string) { p.life.CompareAlive(alive) }

// Probed takes in a result of a running container's probes.
func (p *Pod) Probed(id string, result op.ProbeResult) { p.life.Probed(id, result) }

// Warn takes in a warning from a step that is still in flight.
func (p *Pod) Warn(w op.Warning) { p.ops.Warn(w.Container, w.Reason, w.Message) }

// ObjectsChanged says that a ConfigMap or Secret that the pod names has changed or turned up.
func (p *Pod) ObjectsChanged() { p.life.ObjectsChanged() }

// RemoveDeadContainers frees the disk of the exited containers that the pod can do without.
func (p *Pod) RemoveDeadContainers() { p.life.RemoveDeadContainers() }

// Evict fails the pod, and gives its containers at most the grace period.
func (p *Pod) Evict(termination record.Termination, grace time.Duration, now time.Time) {
	p.ops.Now = now
	p.life.Evict(termination, grace)
}

// Suspend stops the pod without ending it, until Resume or the daemon's next start.
func (p *Pod) Suspend(grace time.Duration, now time.Time) {
	p.ops.Now = now
	p.life.Suspend(grace)
}

// Resume undoes Suspend.
func (p *Pod) Resume() { p.life.Resume() }

// Resync asks for everything to be read again, and every failed step retried.
func (p *Pod) Resync() {
	p.life.Relist()
	p.life.PrepareAgain()
	p.sizes.CheckDriftNow()
	for key := range p.ops.All() {
		p.ops.RetryNow(key)
	}
}

// Done takes in the outcome of a step.
func (p *Pod) Done(o op.Outcome, now time.Time) {
	p.ops.Now = now
	p.ops.End(o)
	for _, w := range o.Warnings {
		p.Warn(w)
	}
	if save, ok := o.Step.(op.Save); ok && o.Failure == nil {
		p.in.Saved = save.Progress
	}
	listed := p.life.Listed()
	p.life.Done(o)
	p.sizes.Done(o)
	p.oom.Done(o)
	if !listed && p.life.Listed() {
		p.adopt(o)
	}
}

// adopt takes over what the first Relist has found.
func (p *Pod) adopt(o op.Outcome) {
	// An orphan's spec is made up, and has no sizes to grant.
	if p.in.Grant == nil && p.life.Termination == nil && p.in.Desired.Source != Removed && p.life.Found() {
		p.allocate(&ledger.Grant{Generation: p.in.Desired.Pod.Generation, Sizes: p.in.Allocated})
	}
	p.life.Adopt(o)
	p.sizes.Adopt(o)
}

// Work is what Next asks of the pod's actor.
type Work struct {
	op.Output
	// Pod is the spec that the steps act on, at its allocated sizes.
	Pod *v1.Pod
	// Request, if set, is for the allocator.
	Request      *ledger.Request
	ResizeEvents []record.ResizeEvent
	// Retire means that nothing is left of the pod, on the node or in the API.
	// The Request is still to be sent: it is what drops the pod's record.
	Retire bool
}

// Next returns what is to be done now.
func (p *Pod) Next(now time.Time) Work {
	p.ops.Now = now
	p.life.Observe()
	retire := false
	if p.life.Listed() {
		p.restore()
		p.oom.Evaluate()
		p.life.Evaluate()
		if p.resizing() {
			p.sizes.Actuate()
		}
		p.life.Sync()
		retire = p.life.Gone() && p.requestStage() == ledger.Gone
		p.sizes.UpdateProgress()
		p.save()
	}
	request := p.request()
	p.life.SetTimers()
	p.sizes.SetTimers()
	return Work{Output: p.ops.Take(), Pod: p.in.Spec, Request: request, ResizeEvents: p.sizes.TakeEvents(), Retire: retire}
}

// resizing reports whether sizes are still put in force. A pod that is terminating
// gets what it was granted for as long as a container runs.
func (p *Pod) resizing() bool {
	phase := p.life.Phase
	return phase == lifecycle.Admitted || phase > lifecycle.Admitted && phase < lifecycle.Released && p.life.AnyRunning() && p.in.Grant != nil
}
