// Package admin lets an operator see and steer resizes: over a unix socket, and
// through the series that Prometheus reads. It owns the health of the daemon's
// peers, the pause and the watchers. It reads pods from the roster and calls
// neither the apiserver nor a pod's actor, so it answers whatever is stuck.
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
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/metrics"
)

// Options are what is known from the daemon's first moment.
type Options struct {
	NodeName, Version string
	// StateDir keeps the pause across restarts.
	StateDir string
	Roster   *podcache.Cache
	Metrics  *metrics.Metrics
	Level    *slog.LevelVar
	Log      *slog.Logger
}

// Parts are what exists only once the runtime has answered.
type Parts struct {
	Allocator interface {
		Look(context.Context) (allocator.View, error)
	}
	Router interface {
		Resync(types.UID)
		SetPaused(bool)
		RelistFailure() *report.Health
	}
	Usage interface {
		Counters(context.Context, *podcache.Pod) (stats.PodCounters, bool)
	}
	// Costs runs pods' cost probes.
	Costs func(context.Context, []types.NamespacedName) costapi.Answer
	// Expiries gives the ends of the node's certificates; zero for one that it lacks.
	Expiries func() (client, serving time.Time)
}

// Admin is safe for concurrent use.
type Admin struct {
	opts    Options
	started time.Time
	parts   atomic.Pointer[Parts]

	peers       map[metrics.Peer]*pulse
	settings    pulse
	needRestart atomic.Pointer[[]string]
	pause       pause
	watchers    watchers
}

// New returns an Admin that serves nothing yet.
func New(opts Options) *Admin {
	a := &Admin{opts: opts, started: time.Now(), peers: map[metrics.Peer]*pulse{metrics.Runtime: {}, metrics.API: {}, metrics.Store: {}}}
	a.peers[metrics.Store].beat(nil) // it has just been opened
	a.Reloaded(nil, nil)
	a.pause.load(opts.StateDir)
	if a.Paused() {
		opts.Log.Warn("Resizes are paused until `resizectl resume`", "since", a.pause.began())
	}
	opts.Metrics.Follow(a.state)
	return a
}

// Attach ends the daemon's start.
func (a *Admin) Attach(parts Parts) {
	a.parts.Store(&parts)
	a.pause.follow(parts.Router.SetPaused)
}

// Paused reports whether an operator has paused resizes.
func (a *Admin) Paused() bool { return !a.pause.began().IsZero() }

// Reloaded takes the result of reading the settings again. A failure leaves the
// list of those that need a restart as it was.
func (a *Admin) Reloaded(needRestart []string, err error) {
	a.settings.beat(err)
	if err == nil {
		a.needRestart.Store(&needRestart)
	}
}
