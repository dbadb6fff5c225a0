package podresources

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
)

type lister struct {
	api.UnimplementedPodResourcesListerServer
	Options
}

// inventory is what the device plugins list.
type inventory map[v1.ResourceName][]topology.Device

func (l *lister) inventory() inventory {
	if l.Devices == nil {
		return nil
	}
	return l.Devices()
}

// active is false once what a pod had may be another's.
func active(pod *podcache.Pod) bool {
	return pod.Phase < lifecycle.Stopped && !podutil.IsTerminal(pod.Status.Phase)
}

func (l *lister) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	pods, devices := l.Pods.All(), l.inventory()
	slices.SortFunc(pods, func(a, b *podcache.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	response := &api.ListPodResourcesResponse{}
	for _, pod := range pods {
		if active(pod) {
			response.PodResources = append(response.PodResources, l.describe(pod, devices))
		}
	}
	return response, nil
}

func (l *lister) Get(_ context.Context, r *api.GetPodResourcesRequest) (*api.GetPodResourcesResponse, error) {
	pod, ok := l.Pods.ByName(r.GetPodNamespace(), r.GetPodName())
	if !ok || !active(pod) {
		return nil, status.Errorf(codes.NotFound, "pod %.253q not found among the active pods of namespace %.63q", r.GetPodName(), r.GetPodNamespace())
	}
	return &api.GetPodResourcesResponse{PodResources: l.describe(pod, l.inventory())}, nil
}

// describe leaves out the init containers that are not sidecars, as the kubelet does.
func (l *lister) describe(pod *podcache.Pod, devices inventory) *api.PodResources {
	described := &api.PodResources{Name: pod.Name, Namespace: pod.Namespace}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") != v1.ContainerRestartPolicyAlways
	})
	for _, c := range slices.Concat(sidecars, pod.Spec.Containers) {
		own := pod.Sizing.Assigned[c.Name]
		resources := &api.ContainerResources{Name: c.Name, CpuIds: sortedIDs(own.CPUs), DynamicResources: l.Claims(pod.UID, &c)}
		for _, name := range slices.Sorted(maps.Keys(own.Devices)) {
			for _, id := range own.Devices[name] {
				resources.Devices = append(resources.Devices, entries(name, devices.find(name, id))...)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(own.Memory)) {
			resources.Memory = append(resources.Memory, memory(name, own.Memory[name], own.MemoryNodes...))
		}
		described.Containers = append(described.Containers, resources)
	}
	return described
}

// GetAllocatableResources is what can be assigned, whether it is free or not.
func (l *lister) GetAllocatableResources(context.Context, *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	response, devices, a := &api.AllocatableResourcesResponse{}, l.inventory(), l.Assigner
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		for _, device := range devices[name] {
			if device.Healthy {
				response.Devices = append(response.Devices, entries(name, device)...)
			}
		}
	}
	if a.CPU != nil {
		response.CpuIds = sortedIDs(a.AllocatableCPUs().List())
	}
	if a.Memory == nil {
		return response, nil
	}
	for _, node := range slices.Sorted(maps.Keys(a.Machine.Memory)) {
		for _, name := range slices.Sorted(maps.Keys(a.Machine.Memory[node])) {
			if bytes := a.AllocatableMemory(node, name); bytes > 0 {
				response.Memory = append(response.Memory, memory(name, bytes, node))
			}
		}
	}
	return response, nil
}

// find gives a device no NUMA nodes while its plugin is away.
func (all inventory) find(name v1.ResourceName, id string) topology.Device {
	if i := slices.IndexFunc(all[name], func(d topology.Device) bool { return d.ID == id }); i >= 0 {
		return all[name][i]
	}
	return topology.Device{ID: id}
}

// entries lists a device once for each of its NUMA nodes, which is what clients know from the kubelet.
func entries(name v1.ResourceName, device topology.Device) (all []*api.ContainerDevices) {
	if len(device.Nodes) == 0 {
		return []*api.ContainerDevices{{ResourceName: string(name), DeviceIds: []string{device.ID}}}
	}
	for _, node := range device.Nodes {
		all = append(all, &api.ContainerDevices{ResourceName: string(name), DeviceIds: []string{device.ID}, Topology: onNodes(node)})
	}
	return all
}

func memory(name v1.ResourceName, bytes int64, nodes ...int) *api.ContainerMemory {
	return &api.ContainerMemory{MemoryType: string(name), Size: uint64(bytes), Topology: onNodes(nodes...)}
}

func onNodes(nodes ...int) *api.TopologyInfo {
	info := &api.TopologyInfo{}
	for _, id := range sortedIDs(nodes) {
		info.Nodes = append(info.Nodes, &api.NUMANode{ID: id})
	}
	return info
}

func sortedIDs(ids []int) (sorted []int64) {
	for _, id := range slices.Sorted(slices.Values(ids)) {
		sorted = append(sorted, int64(id))
	}
	return sorted
}
