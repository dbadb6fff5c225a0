package csi

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime/debug"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// job is one step in progress, with a copy of all that it needs of the actor's state.
type job struct {
	plan.Step
	opts    *Options
	dirs    dirs
	plugin  *plugin // nil for a publication without a record
	driver  storagev1.CSIDriverSpec
	spec    Spec // not for an undo, which works from the disk alone
	claim   *claim
	queries []*query

	// failed is what a failure would leave behind, at the point that the job has reached.
	failed    plan.Result
	sensitive redactor
}

func (a *Actor) newJob(step plan.Step) *job {
	j := &job{
		Step: step, opts: &a.opts, dirs: a.dirs, plugin: a.serving[step.Volume.Driver], driver: a.drivers[step.Volume.Driver],
		claim: a.claims[step.Volume], failed: plan.Unchanged,
	}
	if p := a.publications[step.Key]; p != nil {
		if j.spec = p.spec; step.Kind == plan.Query {
			j.queries, p.queries = p.queries, nil
		}
	}
	return j
}

func (j *job) run(ctx context.Context) (o plan.Outcome) {
	log := j.opts.Log.With("call", j.Kind, "driver", j.Volume.Driver, "volume", j.Volume.Handle, "uid", j.Key.Pod)
	defer func() {
		if cause := recover(); cause != nil {
			o = plan.Outcome{Step: j.Step, Result: plan.Unknown, Failure: j.sensitive.redact(fmt.Sprintf("internal error: %v", cause))}
			log.Error("A step of a CSI volume panicked", "cause", o.Failure, "stack", string(debug.Stack()))
		}
	}()
	err := j.do(ctx)
	if err == nil {
		log.Debug("A step of a CSI volume succeeded")
		return plan.Outcome{Step: j.Step}
	}
	if ctx.Err() == nil {
		log.Warn("A step of a CSI volume failed; retrying", "err", err)
	}
	return plan.Outcome{Step: j.Step, Result: j.failed, Failure: err.Error()}
}

func (j *job) do(ctx context.Context) error {
	switch j.Kind {
	case plan.Stage:
		return j.stage(ctx)
	case plan.Publish:
		return j.publish(ctx)
	case plan.Expand:
		return j.expand(ctx)
	case plan.Query:
		j.query()
	case plan.Unpublish:
		return j.unpublish(ctx)
	case plan.Unstage:
		return j.unstage(ctx)
	}
	return nil
}

// call makes the step's call. Drivers quote their requests in errors, so an error is
// redacted before anything else sees it.
func (j *job) call(ctx context.Context, call func(context.Context, csipb.NodeClient) error) error {
	return j.plugin.call(ctx, func(ctx context.Context, node csipb.NodeClient) error {
		answer := status.Convert(call(ctx, node))
		return status.Error(answer.Code(), j.sensitive.redact(answer.Message()))
	})
}

// isOver reports whether a call that has failed is known not to be at work any more.
func isOver(err error) bool {
	switch status.Code(err) {
	case codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted:
		return false
	}
	return true
}

func (j *job) block() bool { return j.Device != "" }

// target is where the driver publishes the volume.
func (j *job) target() string {
	if j.block() {
		return j.dirs.deviceTarget(j.Key)
	}
	return filepath.Join(j.dirs.publication(j.Key), MountDir)
}

// stagingPath is empty if the driver does not stage the volume.
func (j *job) stagingPath() string {
	switch {
	case j.spec.Inline || !j.plugin.Can(csipb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME):
		return ""
	case j.block():
		return j.dirs.deviceStaging(j.Device)
	}
	return filepath.Join(j.dirs.staging(j.Volume), stagingMountDir)
}
