package ledger_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/allocator/topology"
)

const gpu = v1.ResourceName("example.com/gpu")

func withGPU(pod *v1.Pod) {
	r := &pod.Spec.Containers[0].Resources
	r.Requests[gpu], r.Limits = resource.MustParse("1"), v1.ResourceList{gpu: resource.MustParse("1")}
}

func (d *harness) list(devices ...topology.Device) {
	d.ledger.SetDevices(map[v1.ResourceName][]topology.Device{gpu: devices})
	d.sync()
}

func TestNoResizeTakesTheRoomOfAPodThatWaitsForItsPlugin(t *testing.T) {
	d := newHarness(t, 1000)
	d.list()
	d.submit("other", 300)
	d.submit("job", 600, withGPU)
	d.submit("other", 500)
	d.expect("other", ledger.Deferred, 300)
	d.expectMessage("other", "Node didn't have enough resource: cpu, requested: 500, used: 600, capacity: 1000")
	d.submit("job", 5000, withGPU) // a size that does not fit keeps no room
	d.expect("other", ledger.Granted, 500)
}

func TestAPodThatWaitedForItsPluginStillWaitsForRoom(t *testing.T) {
	d := newHarness(t, 1000)
	d.list()
	d.submit("old", 400)
	d.submit("job", 600, withGPU)
	d.wait(time.Hour)
	d.reach("old", ledger.Leaving)
	d.submit("new", 400)
	d.wait(time.Second)
	d.list(topology.Device{ID: "a", Healthy: true})
	d.expect("job", ledger.Undecided, 0)
	d.reach("old", ledger.Gone)
	d.expect("job", ledger.Granted, 600)
}

func TestNoResizeWaitsForAPluginThatCameAfterItsPod(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("job", 600, withGPU)
	d.list()
	d.submit("job", 700, withGPU)
	d.expect("job", ledger.Granted, 700)
}

func TestAPodWaitsOnlyForDevicesThatWouldBeEnough(t *testing.T) {
	d := newHarness(t, 1000)
	d.list(topology.Device{ID: "a", Healthy: true}) // with no choice, the plugin is asked for none
	d.submit("staying", 100, withGPU)
	d.list(topology.Device{ID: "a", Healthy: true}, topology.Device{ID: "b", Healthy: true})
	d.submit("leaving", 100, withGPU)
	d.reach("leaving", ledger.Leaving)
	d.submit("two", 100, withGPU, func(pod *v1.Pod) {
		r := &pod.Spec.Containers[0].Resources
		r.Requests[gpu], r.Limits[gpu] = resource.MustParse("2"), resource.MustParse("2")
	})
	d.submit("one", 100, withGPU)
	d.wait(10 * time.Second)
	d.expect("two", ledger.Rejected, 0)
	d.expect("one", ledger.Undecided, 0)
	d.reach("leaving", ledger.Gone)
	d.expect("one", ledger.Granted, 100)
}
