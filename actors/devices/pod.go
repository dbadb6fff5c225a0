package devices

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/store/checkpoint"
)

const (
	// quietWait is how long a pod waits for a plugin before its owner is told. Every
	// plugin is away for a few seconds after the daemon starts.
	quietWait = 15 * time.Second
	// preferTimeout is short, since the pod is as well off without an answer.
	preferTimeout = 5 * time.Second
)

// Requests reports whether a pod asks for a resource that matches.
func Requests(pod *v1.Pod, match func(v1.ResourceName) bool) bool {
	for c := range podutil.Containers(pod) {
		for name, amount := range c.Resources.Limits {
			if !amount.IsZero() && match(name) {
				return true
			}
		}
	}
	return false
}

func (m *Manager) pluginOf(name v1.ResourceName) *plugin {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.resources[name]; r != nil {
		return r.plugin
	}
	return nil
}

// Prefer asks a plugin which devices go best together. It returns none if the plugin does not say.
func (m *Manager) Prefer(ctx context.Context, choice topology.Choice) (ids []string) {
	p := m.pluginOf(choice.Resource)
	if p == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, preferTimeout)
	defer cancel()
	if err := p.call(ctx, "GetPreferredAllocation", func(ctx context.Context, client api.DevicePluginClient, options *api.DevicePluginOptions) error {
		if !options.GetGetPreferredAllocationAvailable() {
			return nil
		}
		response, err := client.GetPreferredAllocation(ctx, &api.PreferredAllocationRequest{ContainerRequests: []*api.ContainerPreferredAllocationRequest{{
			AvailableDeviceIDs: choice.Available, MustIncludeDeviceIDs: choice.MustInclude, AllocationSize: int32(choice.Size),
		}}})
		for _, answer := range response.GetContainerResponses() {
			ids = answer.GetDeviceIDs()
		}
		return err
	}); err != nil {
		m.opts.Log.Warn("Devices are chosen without their plugin's preference", "err", err)
	}
	return ids
}

// Prepare has the plugins allocate a pod's devices. It demands that they be present and
// healthy even if that was done before, as after a reboot they may not be yet. A refresh
// does not: the pod has had them since, and runs on whatever becomes of them.
func (m *Manager) Prepare(ctx context.Context, pod *v1.Pod, refresh bool) error {
	if !Requests(pod, IsExtended) {
		return nil
	}
	assigned, err := m.opts.Assigned(ctx, pod.UID)
	if err != nil {
		return err
	}
	for c := range podutil.Containers(pod) {
		devices := assigned[c.Name].Devices
		for _, name := range slices.Sorted(maps.Keys(devices)) {
			entry := checkpoint.PodDevicesEntry{PodUID: string(pod.UID), ContainerName: c.Name, ResourceName: string(name)}
			if refresh && m.allocated(entry, devices[name]) {
				continue
			}
			if err := m.allocate(ctx, entry, devices[name]); err != nil {
				return err
			}
		}
	}
	return m.save()
}

// allocated reports whether the plugin's answer for these devices is on record.
func (m *Manager) allocated(entry checkpoint.PodDevicesEntry, ids []string) bool {
	ids = slices.Sorted(slices.Values(ids))
	return slices.ContainsFunc(m.entriesOf(types.UID(entry.PodUID), entry.ContainerName), func(e checkpoint.PodDevicesEntry) bool {
		return e.ResourceName == entry.ResourceName && slices.Equal(idsOf(e), ids)
	})
}

func (m *Manager) allocate(ctx context.Context, entry checkpoint.PodDevicesEntry, ids []string) (err error) {
	p, devices, err := m.await(ctx, types.UID(entry.PodUID), v1.ResourceName(entry.ResourceName), ids)
	if err != nil || m.allocated(entry, ids) {
		return err
	}
	ids = slices.Sorted(slices.Values(ids))
	if err := p.call(ctx, "Allocate", func(ctx context.Context, client api.DevicePluginClient, _ *api.DevicePluginOptions) error {
		response, err := client.Allocate(ctx, &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: ids}}})
		if err != nil {
			return err
		}
		if n := len(response.GetContainerResponses()); n != 1 {
			return fmt.Errorf("the plugin answered for %d containers, and was asked about one", n)
		}
		entry.AllocResp, err = proto.Marshal(response.GetContainerResponses()[0])
		return err
	}); err != nil {
		return err
	}
	entry.DeviceIDs = checkpoint.DevicesPerNUMA{}
	for _, d := range devices {
		for _, node := range d.Nodes {
			entry.DeviceIDs[int64(node)] = append(entry.DeviceIDs[int64(node)], d.ID)
		}
		if len(d.Nodes) == 0 {
			entry.DeviceIDs[checkpoint.NoNUMANode] = append(entry.DeviceIDs[checkpoint.NoNUMANode], d.ID)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The ledger has given these devices to this pod, so another's entry with one is of a pod that has ended.
	m.entries = append(slices.DeleteFunc(m.entries, func(e checkpoint.PodDevicesEntry) bool {
		taken := e.PodUID != entry.PodUID && slices.ContainsFunc(idsOf(e), func(id string) bool { return slices.Contains(ids, id) })
		return e.ResourceName == entry.ResourceName && (taken || e.PodUID == entry.PodUID && e.ContainerName == entry.ContainerName)
	}), entry)
	return nil
}

// await returns once a plugin lists all of the devices as healthy. After an error, the
// pod is retried at the next change.
func (m *Manager) await(ctx context.Context, uid types.UID, name v1.ResourceName, ids []string) (*plugin, []topology.Device, error) {
	ctx, cancel := context.WithTimeout(ctx, quietWait)
	defer cancel()
	for {
		m.mu.Lock()
		var r resource
		if known := m.resources[name]; known != nil {
			r = *known
		}
		healthy := slices.DeleteFunc(slices.Clone(r.devices), func(d topology.Device) bool { return !d.Healthy || !slices.Contains(ids, d.ID) })
		changed, ready, over := m.changed, r.plugin != nil && len(healthy) == len(ids), ctx.Err() != nil
		if !ready && over {
			m.waiting[uid] = true
		}
		m.mu.Unlock()
		switch {
		case ready:
			return r.plugin, healthy, nil
		case over && r.plugin == nil:
			return nil, nil, fmt.Errorf("waiting for the device plugin for %s to register", name)
		case over:
			return nil, nil, fmt.Errorf("waiting for the device plugin for %s to list %q as healthy", name, ids)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (m *Manager) entriesOf(uid types.UID, container string) []checkpoint.PodDevicesEntry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.entries), func(e checkpoint.PodDevicesEntry) bool {
		return e.PodUID != string(uid) || e.ContainerName != container
	})
}

// Edit adds what the plugins have asked for. All goes through the CRI, so the runtime
// keeps it through a resize. The container's own variables and annotations win.
func (m *Manager) Edit(uid types.UID, container string, config *runtimeapi.ContainerConfig) error {
	for _, entry := range m.entriesOf(uid, container) {
		var response api.ContainerAllocateResponse
		if err := proto.Unmarshal(entry.AllocResp, &response); err != nil {
			return fmt.Errorf("read the stored allocation of %s: %w", entry.ResourceName, err)
		}
		for _, key := range slices.Sorted(maps.Keys(response.GetEnvs())) {
			if !slices.ContainsFunc(config.Envs, func(v *runtimeapi.KeyValue) bool { return v.GetKey() == key }) {
				config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: key, Value: []byte(response.GetEnvs()[key])})
			}
		}
		for key, value := range response.GetAnnotations() {
			if _, own := config.Annotations[key]; !own {
				config.Annotations[key] = value
			}
		}
		for _, mount := range response.GetMounts() {
			if !slices.ContainsFunc(config.Mounts, func(m *runtimeapi.Mount) bool { return m.GetContainerPath() == mount.GetContainerPath() }) {
				config.Mounts = append(config.Mounts, &runtimeapi.Mount{ContainerPath: mount.GetContainerPath(), HostPath: mount.GetHostPath(), Readonly: mount.GetReadOnly()})
			}
		}
		for _, d := range response.GetDevices() {
			if !slices.ContainsFunc(config.Devices, func(has *runtimeapi.Device) bool { return has.GetContainerPath() == d.GetContainerPath() }) {
				config.Devices = append(config.Devices, &runtimeapi.Device{ContainerPath: d.GetContainerPath(), HostPath: d.GetHostPath(), Permissions: d.GetPermissions()})
			}
		}
		for _, d := range response.GetCdiDevices() {
			config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: d.GetName()})
		}
	}
	return nil
}

// toReset returns those of a container's entries whose plugin is not known to do without PreStartContainer.
func (m *Manager) toReset(uid types.UID, container string) []checkpoint.PodDevicesEntry {
	entries := m.entriesOf(uid, container)
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(entries, func(e checkpoint.PodDevicesEntry) bool {
		r := m.resources[v1.ResourceName(e.ResourceName)]
		return r != nil && r.skipsPreStart
	})
}

// CheckPreStart fails if PreStart would wait for a plugin that stays away.
func (m *Manager) CheckPreStart(ctx context.Context, uid types.UID, container string) error {
	for _, entry := range m.toReset(uid, container) {
		if _, _, err := m.await(ctx, uid, v1.ResourceName(entry.ResourceName), nil); err != nil {
			return err
		}
	}
	return nil
}

// PreStart lets the plugins that ask for it reset a container's devices. The start waits
// for one that is away, unless that has said that it does not ask.
func (m *Manager) PreStart(ctx context.Context, uid types.UID, container string) error {
	for _, entry := range m.toReset(uid, container) {
		p, _, err := m.await(ctx, uid, v1.ResourceName(entry.ResourceName), nil)
		if err != nil {
			return err
		}
		if err := p.call(ctx, "PreStartContainer", func(ctx context.Context, client api.DevicePluginClient, options *api.DevicePluginOptions) (err error) {
			if options.GetPreStartRequired() {
				_, err = client.PreStartContainer(ctx, &api.PreStartContainerRequest{DevicesIds: idsOf(entry)})
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// Release drops the entries of a pod in which nothing runs. Plugins are not told: the API has no call for it.
func (m *Manager) Release(uid types.UID) {
	m.mu.Lock()
	before := len(m.entries)
	m.entries = slices.DeleteFunc(m.entries, func(e checkpoint.PodDevicesEntry) bool { return e.PodUID == string(uid) })
	dropped := len(m.entries) < before
	delete(m.waiting, uid)
	m.mu.Unlock()
	if dropped {
		m.saveOrWarn()
	}
}
