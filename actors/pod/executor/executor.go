// Package executor carries out the planner's steps on the real node. It decides
// nothing and remembers nothing: each step is one blocking call that ends in an
// outcome, with its error sorted into one of the planner's classes.
package executor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/launch"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/usage"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/store/record"
)

// Executor is all that steps act on. It serves every pod at once.
type Executor struct {
	Runtime  *cri.Client
	Cgroups  *cgroup.Tree
	Launcher *launch.Launcher
	Volumes  *volume.Manager
	Prober   *probe.Prober
	Usage    *usage.Sampler
	Store    Store

	Kernel    resources.Kernel
	PIDsLimit int64 // of each pod; none unless positive
	Policy    admit.Policy
	View      func() *node.View
	// Relieved says whether the node's pressure lets a new pod in, and if not why.
	Relieved func(*v1.Pod) (message string, ok bool)
	// Shrunk, if set, is told what each attempt to lower a memory limit cost.
	Shrunk func(cgroup.Shrink)
	Log    *slog.Logger

	sandboxes, starts pace
}

// Store keeps a pod's progress.
type Store interface {
	Commit(...record.Change) error
}

// Do takes one step for a pod. Only a Probe calls probed.
func (n *Executor) Do(ctx context.Context, pod *v1.Pod, step op.Step, probed func(op.ProbeResult)) (o op.Outcome) {
	j := &job{Executor: n, pod: pod, outcome: op.Outcome{Step: step}}
	defer func() {
		if cause := recover(); cause != nil {
			n.Log.Error("A step panicked", "pod", j.name(), "step", fmt.Sprintf("%T", step), "cause", cause, "stack", string(debug.Stack()))
			o = op.Outcome{Step: step, Failure: &op.Failure{Class: op.Unknown, Message: fmt.Sprintf("internal error: %v", cause)}}
		}
	}()
	if err := j.do(ctx, step, probed); err != nil {
		f := classify(err)
		if j.outcome.Failure = f; ctx.Err() == nil && (f.Class == op.Failed || f.Class == op.Unknown) {
			n.Log.Warn("A step failed", "pod", j.name(), "step", fmt.Sprintf("%T", step), "err", err)
		}
	}
	return j.outcome
}

// job is one step in progress.
type job struct {
	*Executor
	pod     *v1.Pod
	outcome op.Outcome
}

func (j *job) name() string { return j.pod.Namespace + "/" + j.pod.Name }

func (j *job) do(ctx context.Context, step op.Step, probed func(op.ProbeResult)) error {
	switch s := step.(type) {
	case op.Relist:
		return j.survey(ctx)
	case op.Inspect:
		return j.inspect(ctx, s)
	case op.Admit:
		return j.admit(ctx)
	case op.Save:
		return j.Store.Commit(record.Change{UID: j.pod.UID, Pod: record.Pod{Progress: &s.Progress}})
	case op.CreateCgroup:
		return j.makeGroup(ctx, s)
	case op.SyncVolumes:
		return j.syncVolumes(ctx, s)
	case op.ResizeVolumes:
		return j.Volumes.Resize(j.volumeInput(s.VolumeSizes))
	case op.RunSandbox:
		return j.runSandbox(ctx, s)
	case op.StopSandbox:
		return j.Runtime.StopPodSandbox(ctx, s.ID)
	case op.RemoveSandbox:
		return j.Runtime.RemovePodSandbox(ctx, s.ID)
	case op.Pull:
		return j.pull(ctx, s)
	case op.Start:
		return j.start(ctx, s)
	case op.PostStart:
		return j.Launcher.PostStart(ctx, j.pod, j.container(s.Container), s.ID, s.PodIP)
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
		return errors.Join(j.Volumes.RemovePodDir(ctx, j.pod.UID), j.Launcher.RemovePodLogs(j.pod))
	}
	return j.doResize(ctx, step)
}

func classify(err error) *op.Failure {
	f := &op.Failure{Message: err.Error()}
	if named, ok := errors.AsType[*launch.Error](err); ok {
		f.Reason, f.Message = named.Reason, named.Message
	}
	inUse, held := errors.AsType[*cgroup.InUseError](err)
	switch {
	case held:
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
