package devices

import (
	"context"
	"log/slog"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/store/checkpoint"
)

func TestAStartWaitsOnlyForAPluginThatMayAskForPreStart(t *testing.T) {
	const gpu = "example.com/gpu"
	for _, skips := range []bool{false, true} {
		dir := t.TempDir()
		entry := checkpoint.PodDevicesEntry{PodUID: "pod", ContainerName: "app", ResourceName: gpu}
		if err := checkpoint.WriteDevices(dir, checkpoint.Devices{PodDeviceEntries: []checkpoint.PodDevicesEntry{entry}}); err != nil {
			t.Fatal(err)
		}
		m, err := New(Options{Dir: dir, OnChange: func(Inventory) {}, Retry: func(types.UID) {}, Log: slog.Default()})
		if err != nil {
			t.Fatal(err)
		}
		p := &plugin{resource: gpu}
		m.resources[gpu].plugin = p
		m.listed(p, listing{skipsPreStart: skips})
		m.detach(p)

		over, cancel := context.WithCancel(t.Context())
		cancel()
		checked, started := m.CheckPreStart(over, "pod", "app"), m.PreStart(over, "pod", "app")
		if (checked == nil) != skips || (started == nil) != skips {
			t.Errorf("with skipsPreStart %t the check gives %v, and the start %v", skips, checked, started)
		}
	}
}
