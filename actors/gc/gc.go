// Package gc does the tasks that let a node run for months: it rotates
// logs, removes unused images, and sweeps up what pods have left behind. Each
// task has a goroutine of its own, so a slow one delays no other. What belongs
// to a pod in the pod cache is its actor's to remove.
package gc

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/cri/cgroup"
)

const (
	sweepPeriod = time.Minute
	imagePeriod = 5 * time.Minute
	// defaultLogInterval stands in for a LogPolicy without one.
	defaultLogInterval = 10 * time.Second
)

// Runtime is the container runtime. *cri.Client is one.
type Runtime interface {
	Status(ctx context.Context, verbose bool) (*runtimeapi.StatusResponse, error)
	ListPodSandbox(ctx context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error)
	ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error)
	ContainerStatus(ctx context.Context, id string) (*runtimeapi.ContainerStatus, error)
	ReopenContainerLog(ctx context.Context, id string) error
	ListImages(ctx context.Context) ([]*runtimeapi.Image, error)
	RemoveImage(ctx context.Context, image string) error
}

// Stats reads the space for images. *stats.Reader is one.
type Stats interface {
	ImageDisk(ctx context.Context) (stats.Availability, error)
}

// Volumes removes a pod's directory without entering a mount. *volume.Manager is one.
type Volumes interface {
	RemovePodDir(ctx context.Context, uid types.UID) error
}

// Cgroups lists the pods' cgroups. *cgroup.Tree is one.
type Cgroups interface {
	Pods() ([]cgroup.PodCgroup, error)
}

type Options struct {
	NodeName string
	Layout   paths.Layout
	Logs     LogPolicy
	Images   ImagePolicy

	// Synced closes once every pod of a consistent list is in the pod cache. Until
	// then nothing counts as an orphan.
	Synced   <-chan struct{}
	PodCache *podcache.Cache
	Runtime  Runtime
	Stats    Stats
	Volumes  Volumes
	Cgroups  Cgroups
	// PrunePulls, if set, is given each list of the runtime's images, and when it was asked for.
	PrunePulls func([]*runtimeapi.Image, time.Time) error
	Recorder   record.EventRecorder
	Log        *slog.Logger
}

type Actor struct {
	opts Options
	// reclaims is unbuffered. Each request is a channel, closed when it is served.
	reclaims chan chan struct{}
}

func New(opts Options) *Actor {
	if opts.Logs.Interval <= 0 {
		opts.Logs.Interval = defaultLogInterval
	}
	return &Actor{opts: opts, reclaims: make(chan chan struct{})}
}

func (a *Actor) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { a.rotateLogs(ctx) })
	tasks.Go(func() { a.collectImages(ctx) })
	tasks.Go(func() { a.sweepOrphans(ctx) })
	tasks.Wait()
}

// ReclaimImages removes every image that may go, however empty the disk. It
// returns when they are gone or ctx ends.
func (a *Actor) ReclaimImages(ctx context.Context) {
	served := make(chan struct{})
	select {
	case a.reclaims <- served:
	case <-ctx.Done():
	}
	select {
	case <-served:
	case <-ctx.Done():
	}
}

func (a *Actor) rotateLogs(ctx context.Context) {
	if a.opts.Logs.MaxSize < 0 {
		return
	}
	r := rotator{LogPolicy: a.opts.Logs, reopen: a.opts.Runtime.ReopenContainerLog}
	a.repeat(ctx, r.Interval, "Some logs cannot be rotated", func(ctx context.Context) error {
		return r.pass(ctx, a.opts.PodCache.All(), time.Now())
	})
}

func (a *Actor) sweepOrphans(ctx context.Context) {
	select {
	case <-a.opts.Synced:
		a.repeat(ctx, sweepPeriod, "Some leftovers of pods cannot be removed", sweeper{a.opts}.pass)
	case <-ctx.Done():
	}
}

// collectImages starts once the pods' images are known, or after one period if
// the apiserver stays away: a disk fills all the same.
func (a *Actor) collectImages(ctx context.Context) {
	c := collector{Options: a.opts, imageRecords: imageRecords{ImagePolicy: a.opts.Images}}
	logErr := a.logOnce(ctx, "Unused images cannot be removed")
	tick, synced := time.Tick(imagePeriod), a.opts.Synced
	for {
		select {
		case <-ctx.Done():
			return
		case <-synced:
			synced = nil
			logErr(c.routine(ctx))
		case <-tick:
			logErr(c.routine(ctx))
		case served := <-a.reclaims:
			logErr(c.all(ctx))
			close(served)
		}
	}
}

// repeat does a task now and once in every period.
func (a *Actor) repeat(ctx context.Context, period time.Duration, message string, task func(context.Context) error) {
	logErr, tick := a.logOnce(ctx, message), time.Tick(period)
	for {
		logErr(task(ctx))
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// logOnce logs an error that comes back at every pass only once.
func (a *Actor) logOnce(ctx context.Context, message string) func(error) {
	var last string
	return func(err error) {
		switch {
		case err == nil:
			last = ""
		case err.Error() != last && ctx.Err() == nil:
			last = err.Error()
			a.opts.Log.Warn(message, "err", err)
		}
	}
}
