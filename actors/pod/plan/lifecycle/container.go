package lifecycle

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// Container is one container of the spec, through all of its instances. Other
// packages only read its fields.
type Container struct {
	Index int // in Pod.Containers
	Role  resources.Role
	Spec  *v1.Container
	// Running is nil unless the newest instance runs.
	Running *Running
	// Restart is why the newest instance is to be replaced, however it exits.
	Restart record.Restart
	// Waiting is what keeps the next instance from starting, if anything has failed.
	Waiting *v1.ContainerStateWaiting
	// StartUnconfirmed means that a start with an unknown outcome may have taken effect.
	StartUnconfirmed bool

	instances []*Instance // newest first
	// uncounted is how far the published restart count is ahead of the attempts.
	uncounted uint32
	image     image
	crashes   int       // in a row
	startAt   time.Time // when its back-off ends
	// sandboxKnownAt is when its sandbox, if it was killed along with that, will have shown as dead.
	sandboxKnownAt time.Time
	// raiseDueAt is when its restart stops waiting for an Autosizer.
	raiseDueAt time.Time
}

// Instance is a container in the runtime, or the memory of one.
type Instance struct {
	op.ContainerInstance
	Removed bool // the runtime has it no more

	counted  bool // its exit has gone into the back-off
	unwanted bool // the node needs its disk space
}

// Running is the state of a container while an instance of it runs.
type Running struct {
	ID             string
	Started, Ready bool // as its probes say

	postStart    hookState
	check        *startCheck // nil unless a resize would restart it
	stop         *stop       // nil until it is being stopped
	unknownSince time.Time   // since when the runtime is known to have lost track of it
}

type hookState uint8

const (
	hookDue hookState = iota
	hookDone
	hookFailed
)

// Stopping reports whether the instance is being stopped.
func (r *Running) Stopping() bool { return r.stop != nil }

// InPostStart reports whether the instance still waits for its postStart hook.
func (r *Running) InPostStart() bool { return r.postStart == hookDue && r.stop == nil }

// setRunning makes an instance the one that runs.
func (c *Container) setRunning(id string, hooked bool) {
	c.Running, c.StartUnconfirmed = &Running{ID: id}, false
	if hooked || !c.hasPostStart() {
		c.Running.postStart = hookDone
	}
}

func (c *Container) hasPostStart() bool {
	return c.Spec.Lifecycle != nil && c.Spec.Lifecycle.PostStart != nil
}

// PostStartDue returns the attempt that has yet to finish the container's hook.
func (c *Container) PostStartDue() (attempt uint32, due bool) {
	if c.Running != nil {
		return c.Newest().Attempt, c.Running.postStart != hookDone
	}
	if i := c.Unstarted(); i != nil { // its start may yet take effect
		return i.Attempt, c.hasPostStart()
	}
	return c.nextAttempt(), c.hasPostStart()
}

// RestartCount is the one that the API shows with an instance.
func (c *Container) RestartCount(i *Instance) uint32 { return i.Attempt + c.uncounted }

func (c *Container) nextAttempt() uint32 {
	if i := c.Newest(); i != nil {
		return c.RestartCount(i) + 1
	}
	return 0
}

// add puts an instance in its place: by attempt, and ahead of an equal one.
func (c *Container) add(seen op.ContainerInstance) *Instance {
	i := &Instance{ContainerInstance: seen}
	at, _ := slices.BinarySearchFunc(c.instances, i, func(a, b *Instance) int { return cmp.Compare(b.Attempt, a.Attempt) })
	c.instances = slices.Insert(c.instances, at, i)
	return i
}

// Newest returns the last instance that was started, or nil.
func (c *Container) Newest() *Instance { return c.started(0) }

// Previous returns the instance that was started before the newest, or nil.
func (c *Container) Previous() *Instance { return c.started(1) }

func (c *Container) started(skip int) *Instance {
	for _, i := range c.instances {
		if i.State == op.Created {
			continue
		}
		if skip == 0 {
			return i
		}
		skip--
	}
	return nil
}

// Unstarted returns an instance that was created and not seen to start, or nil.
func (c *Container) Unstarted() *Instance {
	if at := slices.IndexFunc(c.instances, func(i *Instance) bool { return i.State == op.Created }); at >= 0 {
		return c.instances[at]
	}
	return nil
}

// HasRun reports whether an instance has ever started.
func (c *Container) HasRun() bool { return c.Newest() != nil }

// replaced forgets what was about the instance before the newest.
func (c *Container) replaced() { c.Restart, c.Waiting, c.uncounted = record.NoRestart, nil, 0 }

// Succeeded reports whether an init container that has exited has done its work.
// It can exit with 0 when the node stops it, or after the kernel has killed the
// command that did the work.
func (c *Container) Succeeded() bool {
	i := c.Newest()
	return i.ExitCode == 0 && i.Reason != reasonOOMKilled && c.Restart == record.NoRestart
}

// ranIn reports whether the newest instance belongs to the sandbox, and the pod has
// not started over since.
func (c *Container) ranIn(s *sandbox) bool {
	i := c.Newest()
	return i != nil && s != nil && i.SandboxID == s.ID && !c.RestartsWithPod()
}

// The exit of a container whose real one is unknown, as the kubelet shows it.
const (
	ReasonStatusUnknown = "ContainerStatusUnknown"
	ExitKilled          = 137
)

// lose ends an instance that left the runtime before its exit was seen.
func (i *Instance) lose(now time.Time) {
	i.State, i.Finished, i.Removed = op.Exited, now, true
	i.ExitCode, i.Reason, i.Message = ExitKilled, ReasonStatusUnknown, "The runtime no longer has the container, so how it ended is unknown"
}

// Target is what a step needs to know of a running container.
func (p *Pod) Target(c *Container) op.Target {
	t := op.Target{Container: c.Spec.Name, ID: c.Running.ID}
	if ips := p.IPs(); len(ips) > 0 {
		t.PodIP = ips[0]
	}
	return t
}
