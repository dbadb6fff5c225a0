// Package executor carries out the planner's steps on the real node. It decides
// nothing and remembers nothing: each step is one blocking call that ends in an
// outcome, with its error sorted into one of the planner's classes. What a pod's
// owner should hear of goes into the outcome, and the pod's actor records the event.
package executor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/image"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/pod/userns"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/usage"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/record"
)

// Executor is all that steps act on. It serves every pod at once.
type Executor struct {
	Runtime *cri.Client
	Cgroups *cgroup.Tree
	Images  *image.Puller
	Volumes Volumes
	Devices Devices
	UserIDs *userns.Allocator
	Prober  *probe.Prober
	Usage   *usage.Sampler
	Objects Objects
	Store   Store

	Checks    []admit.Check
	Preparers []Preparer // with Volumes and Devices among them

	Layout     paths.Layout
	Kernel     resources.Kernel
	PIDsLimit  int64  // of each pod; none unless positive
	ResolvConf string // the file that pods inherit resolver settings from; empty for none
	Node       func() podspec.Node
	View       func() *node.View
	// Shrunk, if set, is told what each attempt to lower a memory limit cost.
	Shrunk func(cgroup.Shrink)
	Log    *slog.Logger

	sandboxes, starts throttle
}

// Objects fetches what pods refer to.
type Objects interface {
	ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error)
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)
	Services(ctx context.Context) ([]*v1.Service, error)
	RuntimeClass(ctx context.Context, name string) (*nodev1.RuntimeClass, error)
}

// Store keeps a pod's progress.
type Store interface {
	Commit(...record.Change) error
}

// Do takes one step for a pod, which has its allocated sizes in its spec and its
// class in Status.QOSClass. Only a Probe calls probed.
func (e *Executor) Do(ctx context.Context, pod *v1.Pod, step op.Step, probed func(op.ProbeReport)) (o op.Outcome) {
	j := &job{Executor: e, pod: pod, Kernel: e.Kernel.OfContainers(pod), outcome: op.Outcome{Step: step}}
	defer func() {
		if cause := recover(); cause != nil {
			e.Log.Error("A step panicked", "pod", podutil.Name(pod), "step", fmt.Sprintf("%T", step), "cause", cause, "stack", string(debug.Stack()))
			o = op.Outcome{Step: step, Failure: &op.Failure{Class: op.Unknown, Message: fmt.Sprintf("internal error: %v", cause)}}
		}
	}()
	if err := j.do(ctx, step, probed); err != nil {
		f := classify(err)
		if j.outcome.Failure = f; ctx.Err() == nil && (f.Class == op.Failed || f.Class == op.Unknown) {
			e.Log.Warn("A step failed", "pod", podutil.Name(pod), "step", fmt.Sprintf("%T", step), "err", j.outcome.Loggable())
		}
	}
	return j.outcome
}

// job is one step in progress.
type job struct {
	*Executor
	pod     *v1.Pod
	Kernel  resources.Kernel // for this pod's containers
	outcome op.Outcome
}

func (j *job) container(name string) *v1.Container { return podutil.FindContainer(j.pod, name) }

func (j *job) warn(container, reason, message string) {
	j.outcome.Warnings = append(j.outcome.Warnings, op.Warning{Container: container, Reason: reason, Message: message})
}

func (j *job) do(ctx context.Context, step op.Step, probed func(op.ProbeReport)) error {
	switch s := step.(type) {
	case op.Relist:
		return j.relist(ctx)
	case op.Inspect:
		return j.inspect(ctx, s)
	case op.Admit:
		return j.admit()
	case op.Save:
		return j.Store.Commit(record.Change{UID: j.pod.UID, Pod: record.Pod{Progress: &s.Progress}})
	case op.CreateCgroup:
		return j.createCgroup(ctx, s)
	case op.Prepare:
		return j.prepare(ctx, s)
	case op.ResizeVolumes:
		return j.Volumes.Manager.Resize(j.Volumes.input(j.pod, s.VolumeSizes))
	case op.RunSandbox:
		return j.runSandbox(ctx, s)
	case op.StopSandbox:
		return j.Runtime.StopPodSandbox(ctx, s.ID)
	case op.RemoveSandbox:
		return j.Runtime.RemovePodSandbox(ctx, s.ID)
	case op.FindImage:
		return j.findImage(ctx, s)
	case op.Pull:
		return j.pull(ctx, s)
	case op.Start:
		return j.start(ctx, s)
	case op.CheckStart:
		return j.checkStart(ctx, s)
	case op.PostStart:
		return j.hook(ctx, s.Target, j.hooks(s.Container).PostStart)
	case op.PreStop:
		return j.preStop(ctx, s)
	case op.Stop:
		return j.stop(ctx, s)
	case op.Probe:
		return j.probe(ctx, s, probed)
	case op.Remove:
		return j.remove(ctx, s)
	case op.Release:
		return j.release(ctx)
	case op.Purge:
		return errors.Join(j.Volumes.Manager.RemovePodDir(ctx, j.pod.UID), j.removePodLogs(j.pod))
	case op.Write:
		return j.write(ctx, s)
	case op.Update:
		return j.update(ctx, s)
	case op.SetCPUs:
		return j.Runtime.UpdateContainerResources(ctx, s.ID, &runtimeapi.LinuxContainerResources{CpusetCpus: s.CPUs.String()})
	case op.SampleMemory:
		return j.sampleMemory(ctx, s)
	case op.ResizeHook:
		return j.resizeHook(ctx, s)
	case op.ReadCgroups:
		return j.readCgroups(s)
	}
	return fmt.Errorf("the executor does not know the step %T", step)
}

func (j *job) admit() error {
	view := j.View()
	switch {
	case !view.Runtime.Checked:
		j.outcome.Node = op.NodeStarting
	case !view.Registered:
		j.outcome.Node = op.NodeUnregistered
	}
	for _, check := range j.Checks {
		if j.outcome.Rejection = check(j.pod, view.Node); j.outcome.Rejection != nil {
			break
		}
	}
	return nil
}

// reasonError gives an error the reason that a waiting container's status shows.
type reasonError struct {
	reason string
	error
}

func (e reasonError) Unwrap() error { return e.error }

func withReason(reason string, err error) error {
	if err == nil {
		return nil
	}
	return reasonError{reason, err}
}

func classify(err error) *op.Failure {
	f := &op.Failure{Message: err.Error()}
	if named, ok := errors.AsType[reasonError](err); ok {
		f.Reason, f.Message = named.reason, named.Error()
	}
	inUse, blocked := errors.AsType[*cgroup.InUseError](err)
	switch {
	case blocked:
		f.Class, f.Usage = op.InUse, inUse.Usage
	case errors.Is(err, volume.ErrTooFull):
		f.Class = op.InUse
	case errors.Is(err, usage.ErrUnverified):
		f.Class = op.Unverified
	case errors.Is(err, cri.ErrUnreachable):
		f.Class = op.Unreachable
	case errors.Is(err, cri.ErrUnknownOutcome):
		f.Class = op.Unknown
	case errors.Is(err, cri.ErrNotFound), errors.Is(err, cgroup.ErrGone):
		f.Class = op.Gone
	}
	return f
}

// lingering outlives ctx by a moment. The runtime takes a start that is cut off
// for a failed one, so a daemon that is stopping lets it finish if it can.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	const moment = 3 * time.Second
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(moment, cancel) })
	return longer, func() { stop(); cancel() }
}
