// Package lifecycle decides which of a pod's sandbox and containers should exist,
// and in which order they start and stop. It leaves their sizes to a Resizer.
package lifecycle

import (
	"slices"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/record"
)

// Pod is the lifecycle of one pod. Other packages only read its fields.
type Pod struct {
	Phase Phase
	// Termination is the node's decision that the pod is over. It is nil while the
	// pod runs on, and for one that is merely deleted until it has stopped.
	Termination *record.Termination
	// Rejection is why the node has not admitted the pod, if it has said so.
	Rejection Rejection
	StartTime time.Time
	// Containers has the init containers, then the regular, then the ephemeral.
	Containers []*Container

	in      *input.State
	ops     *op.Tracker
	resizer Resizer

	sandboxes    []*sandbox // newest first
	cache        runtimeCache
	preparations []*preparation
	oom          oomKills
	stopping     stopping
	suspension   *time.Duration // the grace period, while the pod is suspended
	warned       warned
}

// warned is what the pod's owner has been told already.
type warned struct {
	unsupported  bool
	networkError string
}

// Resizer owns the sizes of the pod and of its containers, other than ephemeral ones.
type Resizer interface {
	// EnsureCgroup reports whether the pod's cgroup is ready for a sandbox, and if
	// not sees to it.
	EnsureCgroup() bool
	// ReadyToStart reports whether the size of a container's next instance is settled.
	ReadyToStart(*Container) bool
	// StartSize returns that size, and false while it has yet to be stored.
	StartSize(*Container) (resources.Size, bool)
	// StartCPUs returns its cpuset, and false while others have yet to leave that.
	StartCPUs(*Container) (cpuset.CPUSet, bool)
	// WantsRestart reports whether a running container has a size to take by restarting,
	// and NeedsRestart whether it should do so now.
	WantsRestart(*Container) bool
	NeedsRestart(*Container) bool

	// Started is told of an instance that this daemon has started at the given size,
	// and Adopted of one that it has found. Either may have exited already.
	Started(*Container, resources.Size, op.Outcome)
	Adopted(*Container, op.Outcome)
	Exited(*Container)

	// VolumeSizes is what the volumes should show of the pod's size, VolumesBehind
	// whether they show something else, and ResizeVolumes sees to that.
	VolumeSizes() op.VolumeSizes
	VolumesBehind() bool
	ResizeVolumes()
}

// New returns a pod of which nothing has been observed yet. fresh promises that the
// node has nothing of it.
func New(in *input.State, ops *op.Tracker, resizer Resizer, fresh bool) *Pod {
	return &Pod{
		Termination: in.Saved.Termination, StartTime: ops.Now, in: in, ops: ops, resizer: resizer,
		preparations: newPreparations(in.Config.Preparers),
		cache:        runtimeCache{listed: fresh, invalid: !fresh}, oom: oomKills{count: in.Saved.OOMKills},
	}
}

// SpecChanged brings the containers up to date with the spec.
func (p *Pod) SpecChanged() {
	sized := p.in.Allocated.Containers
	for i := range len(sized) + len(p.in.Spec.Spec.EphemeralContainers) {
		// A patch may put a new ephemeral container ahead of those that run.
		spec := resources.Spec(p.in.Spec, i)
		c := p.Named(spec.Name)
		if c == nil {
			c = &Container{Index: len(p.Containers), Role: resources.Ephemeral, Spec: spec, image: image{hash: podspec.Hash(spec)}}
			p.Containers = append(p.Containers, c)
			p.adoptUnmatched(c)
		}
		before := c.Spec
		if c.Spec = spec; before.Image != spec.Image {
			p.imageChanged(c)
		}
		if i < len(sized) {
			c.Role = sized[i].Role
		}
	}
}

// Evaluate draws the conclusions from what has been observed, up to whether the pod
// must stop and which containers must restart.
func (p *Pod) Evaluate() {
	p.noteExits()
	p.passAbsentProbes()
	p.noteUnknown()
	p.considerTermination()
	if p.Phase < Admitted {
		p.admit()
	}
	if p.Phase == Admitted {
		p.decideRestarts()
	}
	for _, c := range p.Containers {
		c.StartUnconfirmed = c.StartUnconfirmed && (c.Running != nil || p.MayStart(c))
	}
}

// Sync begins the steps that the pod's phase calls for.
func (p *Pod) Sync() {
	switch {
	case p.Phase == Admitted:
		p.run()
	case p.Phase > Admitted:
		p.terminate()
	}
	p.probe()
	p.removeDead()
}

// run keeps an admitted pod running.
func (p *Pod) run() {
	p.prepare()
	if !p.SandboxReady() || p.suspended() {
		p.recreateSandbox()
		return
	}
	for _, c := range p.Containers {
		switch {
		case c.Running == nil:
			p.start(c)
		case c.Restart != record.NoRestart:
			p.stopToRestart(c, true)
		case c.Running.stop != nil:
			p.stop(c, true)
		case c.Running.postStart == hookDue:
			p.ops.Begin(op.PostStart{Target: p.Target(c)})
		}
	}
}

// Done takes in the outcome of a step.
func (p *Pod) Done(o op.Outcome) {
	switch s := o.Step.(type) {
	case op.Relist:
		p.relisted(o)
	case op.Inspect:
		p.noteRuntime(s.ID, o)
		p.inspected(s.ID, o)
	case op.Admit:
		p.admitDone(o)
	case op.Prepare:
		p.prepareDone(s, o)
	case op.RunSandbox:
		p.sandboxRun(o)
	case op.StopSandbox:
		p.sandboxStopped(s.ID, o)
	case op.RemoveSandbox:
		if o.Failure == nil {
			p.vanished(s.ID)
		}
	case op.FindImage:
		p.imageFound(s, o)
	case op.Pull:
		p.pulled(s, o)
	case op.Start:
		p.started(s, o)
	case op.CheckStart:
		p.startChecked(s, o)
	case op.PostStart:
		p.postStartDone(s, o)
	case op.PreStop:
		p.preStopDone(s, o)
	case op.Stop:
		p.stopDone(s.ID, o)
	case op.Remove:
		p.removed(s.ID, o)
	case op.Release:
		p.cleanedUp(resourcesReleased, o)
	case op.Purge:
		p.cleanedUp(filesPurged, o)
	}
}

// Sized returns the containers that have a size: all but the ephemeral ones.
func (p *Pod) Sized() []*Container { return p.Containers[:len(p.in.Allocated.Containers)] }

// Named finds a container by its name, or returns nil.
func (p *Pod) Named(name string) *Container {
	return p.find(func(c *Container) bool { return c.Spec.Name == name })
}

// RunningAs finds the container whose running instance has this ID, or returns nil.
func (p *Pod) RunningAs(id string) *Container {
	return p.find(func(c *Container) bool { return c.Running != nil && c.Running.ID == id })
}

func (p *Pod) AnyRunning() bool { return slices.ContainsFunc(p.Containers, isRunning) }

func isRunning(c *Container) bool { return c.Running != nil }

func (p *Pod) find(match func(*Container) bool) *Container {
	if i := slices.IndexFunc(p.Containers, match); i >= 0 {
		return p.Containers[i]
	}
	return nil
}
