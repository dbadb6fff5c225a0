package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/types"
	events "k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/allocator"
	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/cost"
	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/devices"
	"github.com/resizelet/resizelet/actors/dra"
	"github.com/resizelet/resizelet/actors/eviction"
	"github.com/resizelet/resizelet/actors/health"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/node/identity"
	"github.com/resizelet/resizelet/actors/node/qos"
	"github.com/resizelet/resizelet/actors/node/reserved"
	"github.com/resizelet/resizelet/actors/pause"
	"github.com/resizelet/resizelet/actors/pod/image"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/router"
	"github.com/resizelet/resizelet/actors/server/admin"
	"github.com/resizelet/resizelet/actors/shutdown"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/actors/status"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/metrics"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
)

// daemon is the wiring: the parts that more than one other is connected to. All
// are made before any runs, so a part may refer to one that is made after it.
type daemon struct {
	cfg      *config.Config // as at start
	settings *settings
	log      *slog.Logger
	// first stops before the status is flushed, and parts after.
	first, parts parts

	store    *store.Store
	records  map[types.UID]record.Pod
	runtime  *cri.Client
	cgroups  *cgroup.Tree
	identity *identity.Client
	serving  *identity.Serving
	api      clients
	recorder events.EventRecorder

	node      *node.Actor
	qos       *qos.Actor
	reserved  []*reserved.Actor // one for each of cfg.ReservedCgroups
	allocator *allocator.Actor
	router    *router.Router
	status    *status.Actor
	podCache  podcache.Cache
	mirrors   *static.Mirrors
	assigner  *topology.Assigner
	volumes   *volume.Manager
	devices   *devices.Manager
	csi       *csi.Actor
	claims    *dra.Manager
	images    *image.Puller
	eviction  *eviction.Actor
	shutdown  *shutdown.Actor // nil unless it is configured
	costs     *cost.Meter
	usage     *stats.Reader
	metrics   *metrics.Metrics
	health    *health.Tracker
	pause     *pause.Switch
	admin     *admin.Admin
}

// serve runs the node until ctx ends or a part fails. Stopping stops no container.
func serve(ctx context.Context, s *settings, log *slog.Logger) (err error) {
	cfg := s.inForce.Load()
	d := &daemon{cfg: cfg, settings: s, log: log}
	if err := refuseKubelet(cfg.Layout); err != nil {
		return err
	}
	// The store's lock keeps a second daemon from touching anything.
	if d.store, d.records, err = openStore(cfg.Layout, log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.store.Close()) }()
	defer d.lastCheckpoints()
	if err := cgroup.Recover(cfg.Cgroups.StateDir); err != nil {
		log.Error("Cannot undo what an interrupted shrink left behind", "err", err)
	}
	stopAdmin, err := d.serveAdmin(&s.level)
	if err != nil {
		return err
	}
	defer stopAdmin()
	if d.runtime, err = d.newRuntime(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.runtime.Close()) }()

	for _, connect := range []func(context.Context) error{
		d.connectAPI, d.connectNode, d.connectCgroups, d.connectHandover, d.connectPods, d.connectCosts, d.connectObservers, d.connectAdmin, d.connectReload,
		d.connectShutdown, d.connectReserved, d.connectIPTables, d.connectPodResources,
	} {
		if err := connect(ctx); err != nil {
			if ctx.Err() != nil {
				return nil // it was told to stop while it waited
			}
			return err
		}
	}
	defer d.cgroups.Close()
	d.recordNode()
	d.first.add(d.notifySystemd)
	d.add(giveBackMemory)
	d.parts = append(d.parts, d.store.Guard)
	d.viewChanged(d.node.Current())
	d.records = nil
	log.Info("Started", "version", cfg.Release.Reported(), "node", cfg.Node.Name)
	return runInOrder(ctx, d.first, d.flushStatus, d.parts)
}

func (d *daemon) add(run func(context.Context)) { d.parts.add(run) }

// flushStatus writes what the pods last reported. It waits only briefly, since the
// next daemon writes whatever is missing.
func (d *daemon) flushStatus() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := d.status.Flush(ctx); err != nil {
		d.log.Warn("Stopping with some pod status unwritten", "err", err)
	}
}
