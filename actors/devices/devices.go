// Package devices serves device plugins. It lists their devices for the ledger, which
// assigns them, and asks the plugins what a container needs to reach its own.
//
// No lock is held across a call to a plugin, so one that hangs delays only its own pods.
package devices

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/store/checkpoint"
	"github.com/resizelet/resizelet/store/record"
)

// absence is how long a resource's devices still count as capacity after its plugin has
// gone. After as long again, one that no pod asks for is forgotten.
const absence = 5 * time.Minute

// Inventory has the devices of each resource that is a plugin's, by ID. None is healthy
// while the plugin is away. It is never changed.
type Inventory = map[v1.ResourceName][]topology.Device

type Options struct {
	// Dir is where plugins find the node's socket, and put their own.
	Dir string
	// Assigned returns a pod's devices, as granted.
	Assigned func(context.Context, types.UID) (record.Assignments, error)
	// Requested reports whether a pod on the node asks for the resource.
	Requested func(v1.ResourceName) bool
	// OnChange is told each new Inventory, and Retry each pod whose Prepare may work now. Neither may block.
	OnChange func(Inventory)
	Retry    func(types.UID)
	Log      *slog.Logger
}

// Manager owns the plugins' connections and the kubelet's checkpoint of them.
type Manager struct {
	opts    Options
	fresh   bool
	plugins *mailbox.Keyed[v1.ResourceName, *plugin] // newly registered

	mu        sync.Mutex
	resources map[v1.ResourceName]*resource
	inventory Inventory
	changed   chan struct{} // closed, and replaced, with each new inventory
	waiting   map[types.UID]bool
	entries   []checkpoint.PodDevicesEntry

	writing sync.Mutex // orders the writes of the checkpoint
}

// resource is one that a plugin offers, or did.
type resource struct {
	plugin *plugin // nil while it is away
	leftAt time.Time
	listing
}

// New reads the checkpoint. Its resources have no devices until their plugins register again.
func New(opts Options) (*Manager, error) {
	if err := os.MkdirAll(opts.Dir, 0o750); err != nil {
		return nil, fmt.Errorf("make the directory for device plugins: %w", err)
	}
	saved, err := checkpoint.ReadDevices(opts.Dir)
	if err != nil {
		opts.Log.Warn("Reading the devices' checkpoint failed; plugins are asked again", "err", err)
	}
	_, statErr := os.Stat(filepath.Join(opts.Dir, string(checkpoint.DeviceManagerFile)))
	m := &Manager{
		opts: opts, fresh: statErr != nil, plugins: mailbox.NewKeyed[v1.ResourceName, *plugin](),
		resources: map[v1.ResourceName]*resource{}, inventory: Inventory{}, changed: make(chan struct{}), waiting: map[types.UID]bool{}, entries: saved.PodDeviceEntries,
	}
	names := slices.Collect(maps.Keys(saved.RegisteredDevices))
	for _, entry := range m.entries {
		names = append(names, entry.ResourceName)
	}
	for _, name := range names {
		m.resources[v1.ResourceName(name)], m.inventory[v1.ResourceName(name)] = &resource{leftAt: time.Now()}, nil
	}
	return m, nil
}

// Fresh reports whether no agent had left a checkpoint, so that nothing says which resources are plugins'.
func (m *Manager) Fresh() bool { return m.fresh }

func (m *Manager) Inventory() Inventory {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.inventory
}

// Assignments calls each for every container and resource in the checkpoint.
func (m *Manager) Assignments(each func(uid types.UID, container string, name v1.ResourceName, ids []string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, entry := range m.entries {
		each(types.UID(entry.PodUID), entry.ContainerName, v1.ResourceName(entry.ResourceName), idsOf(entry))
	}
}

func idsOf(entry checkpoint.PodDevicesEntry) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(entry.DeviceIDs))...))))
}

// Run follows the plugins until ctx ends. The newest to register for a resource has it.
func (m *Manager) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { m.serve(ctx) })
	m.saveOrWarn()
	sweep := time.NewTicker(absence / 5)
	defer sweep.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-sweep.C:
			m.sweep(now)
		case <-m.plugins.Ready():
			for _, item := range m.plugins.Take() {
				m.attach(ctx, item.Value, &running)
			}
		}
	}
}

// attach takes a plugin whose devices count once it has listed them.
func (m *Manager) attach(ctx context.Context, p *plugin, running *sync.WaitGroup) {
	following, stop := context.WithCancel(ctx)
	p.stop = stop
	m.update(func() bool {
		r := m.resources[p.resource]
		if r == nil {
			r = &resource{}
			m.resources[p.resource] = r
		} else if r.plugin != nil {
			r.plugin.stop()
		}
		r.plugin, r.skipsPreStart = p, false
		return true
	})
	running.Go(func() {
		defer stop()
		p.follow(following, m.opts.Log, func(l listing) { m.listed(p, l) })
		if ctx.Err() == nil {
			m.detach(p)
		}
	})
}

func (m *Manager) listed(p *plugin, l listing) {
	m.update(func() bool {
		r := m.resources[p.resource]
		if r == nil || r.plugin != p || reflect.DeepEqual(r.listing, l) {
			return false
		}
		r.listing = l
		return true
	})
}

func (m *Manager) detach(p *plugin) {
	m.update(func() bool {
		r := m.resources[p.resource]
		if r == nil || r.plugin != p {
			return false
		}
		r.plugin, r.leftAt, r.devices = nil, time.Now(), slices.Clone(r.devices)
		for i := range r.devices {
			r.devices[i].Healthy = false
		}
		return true
	})
}

func (m *Manager) sweep(now time.Time) {
	m.update(func() (changed bool) {
		for name, r := range m.resources {
			switch away := now.Sub(r.leftAt); {
			case r.plugin != nil || away < absence:
			case r.devices != nil:
				r.devices, changed = nil, true
			case away >= 2*absence && !m.opts.Requested(name):
				delete(m.resources, name)
				m.entries, changed = slices.DeleteFunc(m.entries, func(e checkpoint.PodDevicesEntry) bool { return e.ResourceName == string(name) }), true
			}
		}
		return changed
	})
}

// update makes a change to the resources, and passes it on if it reports one.
func (m *Manager) update(change func() bool) {
	m.mu.Lock()
	if !change() {
		m.mu.Unlock()
		return
	}
	m.inventory = make(Inventory, len(m.resources))
	for name, r := range m.resources {
		m.inventory[name] = r.devices
	}
	close(m.changed)
	waiting := m.waiting
	m.changed, m.waiting = make(chan struct{}), map[types.UID]bool{}
	m.opts.OnChange(m.inventory)
	m.mu.Unlock()
	for uid := range waiting {
		m.opts.Retry(uid)
	}
	m.saveOrWarn()
}

func (m *Manager) saveOrWarn() {
	if err := m.save(); err != nil {
		m.opts.Log.Warn("Writing the devices' checkpoint failed", "err", err)
	}
}

func (m *Manager) save() error {
	m.writing.Lock()
	defer m.writing.Unlock()
	m.mu.Lock()
	saved := checkpoint.Devices{PodDeviceEntries: slices.Clone(m.entries), RegisteredDevices: map[string][]string{}}
	for name, devices := range m.inventory {
		healthy := []string{}
		for _, d := range devices {
			if d.Healthy {
				healthy = append(healthy, d.ID)
			}
		}
		saved.RegisteredDevices[string(name)] = healthy
	}
	m.mu.Unlock()
	return checkpoint.WriteDevices(m.opts.Dir, saved)
}
