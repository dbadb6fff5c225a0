// Package admin has the routes through which an operator sees and steers resizes:
// a unix socket, and the series that Prometheus reads. It reads pods from the pod cache
// and calls neither the apiserver nor a pod's actor, so it answers whatever is stuck.
package admin

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator"
	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/health"
	"github.com/resizelet/resizelet/actors/pause"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/metrics"
)

// Options are what is known from the daemon's first moment.
type Options struct {
	NodeName, Version string
	Health            *health.Tracker
	Pause             *pause.Switch
	PodCache          *podcache.Cache
	Metrics           *metrics.Metrics
	Level             *slog.LevelVar
	Log               *slog.Logger
}

// Parts are what exists only once the runtime has answered.
type Parts struct {
	Allocator interface {
		Look(context.Context) (allocator.View, error)
	}
	Router interface {
		Resync(types.UID)
		RelistFailure() *report.Health
	}
	Usage interface {
		Counters(context.Context, *podcache.Pod) (stats.PodCounters, bool)
	}
	Volumes interface {
		Waits(types.UID) []*csi.WaitError
	}
	// Costs runs pods' cost probes.
	Costs func(context.Context, []types.NamespacedName) costapi.Answer
	// Expiries gives the ends of the node's certificates; zero for one that it lacks.
	Expiries func() (client, serving time.Time)
}

// Admin is safe for concurrent use.
type Admin struct {
	opts     Options
	started  time.Time
	parts    atomic.Pointer[Parts]
	watchers watchers
}

func New(opts Options) *Admin {
	a := &Admin{opts: opts, started: time.Now()}
	opts.Metrics.Follow(a.state)
	return a
}

// Attach ends the daemon's start.
func (a *Admin) Attach(parts Parts) { a.parts.Store(&parts) }
