package executor

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Preparer makes something that a pod's containers need before they can start. The
// planner gives each its own operation and back-off, so a slow one delays no other.
type Preparer interface {
	// Name is unique, and spelled as in an event's reason.
	Name() string
	// Prepare sets up or refreshes what the pod needs. It may be cut short and
	// repeated at any point. Its result is valid beside an error too.
	Prepare(context.Context, *v1.Pod, op.Prepare) (op.Prepared, error)
	// EditSandbox and EditContainer put that into the runtime's configuration, once
	// a Prepare has been Ready.
	EditSandbox(*v1.Pod, *runtimeapi.PodSandboxConfig)
	EditContainer(Container, *runtimeapi.ContainerConfig) error
	// Cleanup undoes it for a pod in which nothing runs, from the disk alone.
	Cleanup(context.Context, types.UID) error
}

// Container is one that is about to be created.
type Container struct {
	Pod  *v1.Pod
	Spec *v1.Container
	Env  podspec.Environment
	// RecursiveReadOnly says that it asks for such mounts, and that its runtime handler can make them.
	RecursiveReadOnly bool
}

// PreparerNames is the list of preparers for the planner's configuration.
func (e *Executor) PreparerNames() (names []string) {
	for _, p := range e.Preparers {
		names = append(names, p.Name())
	}
	return names
}

func (j *job) prepare(ctx context.Context, s op.Prepare) (err error) {
	i := slices.IndexFunc(j.Preparers, func(p Preparer) bool { return p.Name() == s.Preparer })
	j.outcome.Prepared, err = j.Preparers[i].Prepare(ctx, j.pod, s)
	return err
}
