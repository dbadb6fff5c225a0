package podresources

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

func TestDevices(t *testing.T) {
	const gpu = "vendor.test/gpu"
	pods := &podcache.Cache{}
	pods.Set(&podcache.Pod{
		Pod:    &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app"}}}},
		Sizing: podcache.Sizing{Assigned: record.Assignments{"app": {Devices: map[v1.ResourceName][]string{gpu: {"sick", "unlisted"}}}}},
	})
	l := &lister{Options: Options{
		Pods: pods, Assigner: &topology.Assigner{},
		Claims: func(types.UID, *v1.Container) []*api.DynamicResource { return nil },
		Devices: func() map[v1.ResourceName][]topology.Device {
			return inventory{gpu: {{ID: "sick", Nodes: []int{1}}, {ID: "wide", Nodes: []int{0, 1}, Healthy: true}, {ID: "plain", Healthy: true}}}
		},
	}}
	check := func(devices []*api.ContainerDevices, err error, want ...string) {
		t.Helper()
		var got []string
		for _, d := range devices {
			text := d.GetDeviceIds()[0]
			for _, node := range d.GetTopology().GetNodes() {
				text += fmt.Sprint("@", node.GetID())
			}
			got = append(got, text)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
	pod, err := l.Get(t.Context(), &api.GetPodResourcesRequest{PodName: "job"})
	check(pod.GetPodResources().GetContainers()[0].GetDevices(), err, "sick@1", "unlisted")
	allocatable, err := l.GetAllocatableResources(t.Context(), nil)
	check(allocatable.GetDevices(), err, "wide@0", "wide@1", "plain")
}
