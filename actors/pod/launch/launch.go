// Package launch carries out the steps of a pod's life in the runtime: run a
// sandbox, fetch an image, start, stop or remove a container. Each is one
// blocking call that records its own events. The package keeps nothing about a
// pod and retries nothing: when to take a step is the pod actor's decision.
package launch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Objects fetches what pods refer to.
type Objects interface {
	ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error)
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)
	Services(ctx context.Context) ([]*v1.Service, error)
	RuntimeClass(ctx context.Context, name string) (*nodev1.RuntimeClass, error)
}

// Volumes prepares a container's volume mounts.
type Volumes interface {
	Mounts(pod *v1.Pod, c *v1.Container, env func(string) (string, bool), recursiveReadOnly bool) ([]*runtimeapi.Mount, error)
	// SupplementalGroups are those that the pod's volumes add to its spec's.
	SupplementalGroups(pod *v1.Pod) []int64
}

// Hooks runs lifecycle handlers.
type Hooks interface {
	Hook(ctx context.Context, t probe.Target, h *v1.LifecycleHandler) error
}

// Options are what a Launcher needs.
type Options struct {
	Runtime  *cri.Client
	Objects  Objects
	Volumes  Volumes
	Hooks    Hooks
	Recorder record.EventRecorder
	Log      *slog.Logger

	// Node holds the layout, the settings, Memory and CgroupV2. The Launcher
	// reads the machine's other facts itself.
	Node podspec.Node
	// ResolvConf is the file that pods inherit resolver settings from; empty for none.
	ResolvConf string
	Pulls      PullLimits

	NodeIPs     func() []string // the primary one first
	Allocatable func() v1.ResourceList
}

// PullLimits make pulls wait their turn. Zero is no limit.
type PullLimits struct {
	QPS, Burst int // of pulls begun
	Parallel   int
}

// Launcher serves all of a node's pods at once. The pods it is given have the
// sizes to use in their spec, and their class in Status.QOSClass.
type Launcher struct {
	opts  Options
	node  func() podspec.Node
	pulls chan struct{} // holds a token for each pull in flight; nil for no bound
	pace  *rate.Limiter
}

// New returns a Launcher.
func New(opts Options) *Launcher {
	opts.Log = cmp.Or(opts.Log, slog.Default())
	// Swap accounting shows only once there is a cgroup, so this waits for the first pod.
	l := &Launcher{opts: opts, node: sync.OnceValue(func() podspec.Node { return survey("/", opts.Node) })}
	if opts.Pulls.Parallel > 0 {
		l.pulls = make(chan struct{}, opts.Pulls.Parallel)
	}
	l.pace = rate.NewLimiter(cmp.Or(rate.Limit(opts.Pulls.QPS), rate.Inf), max(opts.Pulls.Burst, 1))
	return l
}

// Resources is a container's size for UpdateContainerResources.
func (l *Launcher) Resources(pod *v1.Pod, c *v1.Container) *runtimeapi.LinuxContainerResources {
	return l.node().Resources(pod, c)
}

// OOMScore is a container's oom_score_adj.
func (l *Launcher) OOMScore(pod *v1.Pod, c *v1.Container) int { return l.node().OOMScore(pod, c) }

// The reasons of an Error, which are the kubelet's.
const (
	ReasonSandbox      = "CreatePodSandboxError"
	ReasonImageName    = "InvalidImageName"
	ReasonImageInspect = "ImageInspectError"
	ReasonNeverPull    = "ErrImageNeverPull"
	ReasonPull         = "ErrImagePull"
	ReasonConfig       = "CreateContainerConfigError"
	ReasonCreate       = "CreateContainerError"
	ReasonRun          = "RunContainerError"
	ReasonPostStart    = "PostStartHookError"
)

// Error is a failed step, as a waiting container's status shows it. Steps
// return it as *Error.
type Error struct {
	Reason, Message string
	cause           error
}

func (f *Error) Error() string { return f.Reason + ": " + f.Message }

// Unwrap gives the cause, which may be one of package cri's classes.
func (f *Error) Unwrap() error { return f.cause }

func failure(reason string, cause error) error {
	return &Error{Reason: reason, Message: cause.Error(), cause: cause}
}

func (l *Launcher) tell(about runtime.Object, reason, format string, args ...any) {
	l.opts.Recorder.Eventf(about, v1.EventTypeNormal, reason, format, args...)
}

// warn keeps quiet about a step that was called off.
func (l *Launcher) warn(ctx context.Context, about runtime.Object, reason, format string, args ...any) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		l.opts.Recorder.Eventf(about, v1.EventTypeWarning, reason, format, args...)
	}
}
