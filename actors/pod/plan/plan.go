// Package plan decides everything about one pod, and does nothing. Inputs go in
// through a Pod's methods; Next says what to do about them, and Report what is
// true. It has no clock, no goroutine and no I/O, so the simulator drives the
// very code that runs on a node.
//
// Next looks only at the state, never at what has just changed. A lost, late or
// repeated input therefore cannot strand a pod, and a restarted daemon needs no
// path of its own: it surveys the runtime and goes on.
package plan

import (
	"maps"
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// Config is what stays the same while the daemon runs.
type Config struct {
	Kernel resources.Kernel
	// DirectWrites lets containers' cgroups be written ahead of the runtime.
	DirectWrites bool
	// MaxBackOff caps the wait before a crashed container starts again.
	MaxBackOff time.Duration
}

// Node is what a pod needs to know of its node.
type Node struct {
	Runtime      string // the scheme of container IDs; empty until it is known
	HostIPs      []string
	NetworkReady bool
	NetworkError string // why it is not
	ShrinkWatch  time.Duration
	// ShrinkPatience is how long a shrink that is held out of caution shows no Error.
	ShrinkPatience time.Duration
	// Paused holds running containers at the size that they have.
	Paused bool
}

// Equal reports whether two states are the same.
func (n Node) Equal(m Node) bool { return reflect.DeepEqual(n, m) }

// Source says how far a pod's spec can be trusted.
type Source uint8

// The sources.
const (
	Stored  Source = iota // from the store: the pod may since have been deleted
	Live                  // from the apiserver or a static pod's file
	Removed               // the last that was seen of a pod that is gone
)

// Desired is the newest word on what a pod should be.
type Desired struct {
	Pod    *v1.Pod
	Source Source
	// Reported is the pod's status in the API, or nil while that is unknown.
	Reported *v1.PodStatus
	// Unsupported names the fields that the node cannot honour.
	Unsupported []string
	// SizedVolumes is true if a volume follows the pod's size.
	SizedVolumes bool
}

// Origin is how a pod comes to its actor.
type Origin struct {
	Desired
	// Request is the ledger's account of a pod that was admitted before.
	Request  ledger.Request
	Progress *record.Progress
	// Published is the last status of an earlier life of the actor. The API's
	// copy may not have caught up with it.
	Published *v1.PodStatus
	// Fresh promises that the node has nothing of the pod yet.
	Fresh bool
}

// Pod is the state of one pod. It is not safe for concurrent use.
type Pod struct {
	config  Config
	node    Node
	desired Desired
	stage   podcache.Stage

	account    account
	refusal    refusal
	allocated  resources.Pod // the spec's sizes until the pod is admitted
	spec       *v1.Pod       // the desired pod, at its allocated sizes
	containers []*container
	sandboxes  []*sandbox // newest first
	group      podGroup
	volumes    volumes
	sight      sight
	resize     resize
	audit      audit
	end        end
	oom        oom
	saved      record.Progress
	shown      shown

	lanes map[Key]*lane
	now   time.Time // of the input being handled
	work  Work
}

// New returns the state of a pod of which nothing has been observed yet.
func New(config Config, node Node, origin Origin, now time.Time) *Pod {
	p := &Pod{config: config, node: node, lanes: map[Key]*lane{}, now: now}
	p.sight.doubt = !origin.Fresh
	p.sight.surveyed = origin.Fresh
	p.shown.startTime = now
	if origin.Progress != nil {
		p.saved = *origin.Progress
		if ending := p.saved.Termination; ending != nil && ending.Rejected && podutil.IsStatic(origin.Pod) {
			p.saved.Termination = nil // the refusal of a static pod is never final
		}
		p.oom.kills = p.saved.OOMKills
		p.end.decided, p.resize.heldSince, p.resize.history = p.saved.Termination, p.saved.BlockedSince, p.saved.History
	}
	if s := origin.Published; s != nil && final(s.Phase) && p.end.decided == nil {
		p.end.decided = endingOf(s)
	}
	p.desired, p.shown.inherited = origin.Desired, origin.Published
	p.allocated, p.account.claim = resources.Of(origin.Pod), origin.Request
	if grant := origin.Request.Grant; grant != nil {
		p.account.held = origin.Request.Actuated
		p.allocate(grant)
	}
	p.account.due = true // only grants are stored, so a resize that waited must ask again
	p.Want(origin.Desired)
	for _, c := range p.containers {
		c.inherited = c.target
	}
	return p
}

// Want takes in the pod's newest spec. One older than the newest seen, as from
// an apiserver that lags, changes nothing but the knowledge that the pod exists.
func (p *Pod) Want(d Desired) {
	before := p.desired
	if before.Source == Removed && p.spec != nil {
		return
	}
	if d.Pod.Generation < before.Pod.Generation {
		d.Pod, d.Unsupported = before.Pod, before.Unsupported
	}
	p.desired = d
	if d.Source != before.Source {
		p.volumes.due = true // the apiserver is back
	}
	if before.Pod.Annotations[WatchAnnotation] != d.Pod.Annotations[WatchAnnotation] {
		p.watchAfresh()
	}
	if p.spec == nil || differs(before.Pod, d.Pod) {
		p.account.due = true
		if p.account.grant == nil {
			p.allocated = resources.Of(d.Pod)
		}
		p.volumes.due = p.volumes.due || feedsVolumes(before.Pod, d.Pod)
		p.respec()
	}
}

// differs reports whether a pod has changed in more than its status. The same
// generation has the same spec.
func differs(a, b *v1.Pod) bool {
	return a.Generation != b.Generation || feedsVolumes(a, b) || !a.DeletionTimestamp.Equal(b.DeletionTimestamp)
}

func feedsVolumes(a, b *v1.Pod) bool {
	return !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) ||
		len(a.Spec.EphemeralContainers) != len(b.Spec.EphemeralContainers)
}

// respec rebuilds what follows from the desired spec and the allocation.
func (p *Pod) respec() {
	pod := p.desired.Pod
	p.spec = p.allocated.Onto(pod)
	p.spec.Status = v1.PodStatus{QOSClass: resources.QOS(pod)}
	for i := range len(p.allocated.Containers) + len(pod.Spec.EphemeralContainers) {
		// A patch may put a new ephemeral container ahead of those that run.
		spec := resources.Spec(p.spec, i)
		c := p.named(spec.Name)
		if c == nil {
			c = &container{index: len(p.containers), role: resources.Ephemeral, spec: spec}
			p.containers = append(p.containers, c)
		}
		before := c.spec
		if c.spec = spec; before.Image != spec.Image {
			p.imageChanged(c)
		}
		if i < len(p.allocated.Containers) {
			c.role, c.target = p.allocated.Containers[i].Role, p.allocated.Effective(i)
		}
	}
}

// SetNode takes in the node's newest state.
func (p *Pod) SetNode(node Node) {
	before := p.node.ShrinkWatch
	if p.node = node; node.ShrinkWatch != before {
		p.watchAfresh()
	}
}

// Work is what Next asks of the pod's actor.
type Work struct {
	// Pod is the spec that the steps act on, at its allocated sizes.
	Pod *v1.Pod
	// Steps are to be begun, side by side. Each must end in one call to Done.
	Steps []Step
	// Cancel names lanes whose step, which may be one of Steps, is no longer
	// wanted. It still ends in Done.
	Cancel []Key
	// Request, if set, is for the allocator.
	Request *ledger.Request
	Events  []Event
	// ResizeEvents is what has become of the pod's resizes.
	ResizeEvents []record.ResizeEvent
	// Wake is when to call Next again if nothing happens before; zero if never.
	Wake time.Time
	// Retire means that nothing is left of the pod, on the node or in the API.
	// The Claim is still to be sent: it is what drops the pod's record.
	Retire bool
}

// Event is something to tell the pod's owner.
type Event struct {
	Type, Reason, Message string
	Container             string // empty if it is about the whole pod
}

// Next returns what is to be done now.
func (p *Pod) Next(now time.Time) Work {
	p.now = now
	p.observe()
	if p.sight.surveyed {
		p.seed()
		p.noteExits()
		p.passAbsentProbes()
		p.noteUnknown()
		p.considerEnding()
		if p.stage == podcache.Arriving {
			p.admit()
		}
		if p.stage == podcache.Active || p.stage == podcache.Stopping && p.anyRunning() && p.account.grant != nil {
			p.actuate()
		}
		switch p.stage {
		case podcache.Arriving:
		case podcache.Active:
			p.run()
		case podcache.Stopping, podcache.Finished:
			p.windDown()
		}
		p.probe()
		p.tidy()
		p.account.held = p.stillHeld()
		p.followResize()
		p.save()
	}
	p.claim()

	work := p.work
	work.Pod, p.work = p.spec, Work{}
	return work
}

func (p *Pod) event(kind, reason, message string, c *container) {
	e := Event{Type: kind, Reason: reason, Message: message}
	if c != nil {
		e.Container = c.spec.Name
	}
	p.work.Events = append(p.work.Events, e)
}

// sized returns the containers that have a size: all but the ephemeral ones.
func (p *Pod) sized() []*container { return p.containers[:len(p.allocated.Containers)] }

func (p *Pod) named(name string) *container {
	return p.find(func(c *container) bool { return c.spec.Name == name })
}

// running finds the container whose live run this is.
func (p *Pod) running(id string) *container {
	return p.find(func(c *container) bool { return c.live != nil && c.live.id == id })
}

func (p *Pod) anyRunning() bool {
	return p.find(func(c *container) bool { return c.live != nil }) != nil
}

func (p *Pod) find(match func(*container) bool) *container {
	if i := slices.IndexFunc(p.containers, match); i >= 0 {
		return p.containers[i]
	}
	return nil
}
