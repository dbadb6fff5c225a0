package config

import (
	"testing"

	"github.com/resizelet/resizelet/cri/podspec"
)

func TestMemoryPolicyFollowsTheRelease(t *testing.T) {
	const gate = "featureGates: {MemoryQoS: true}\n"
	for _, c := range []struct {
		version, file string
		want          podspec.MemoryPolicy
	}{
		{"v1.34.0", "memoryThrottlingFactor: 0.5\nmemorySwap: {swapBehavior: LimitedSwap}", podspec.MemoryPolicy{LimitedSwap: true}},
		{"v1.34.0", gate, podspec.MemoryPolicy{ThrottlingFactor: 0.9, Reservation: podspec.HardReservation}},
		{"v1.36.0", gate, podspec.MemoryPolicy{ThrottlingFactor: 0.9}},
		{"v1.37.0", "", podspec.MemoryPolicy{}},
		{"v1.37.0", "memoryThrottlingFactor: 0.5\nmemoryReservationPolicy: TieredReservation", podspec.MemoryPolicy{ThrottlingFactor: 0.5, Reservation: podspec.TieredReservation}},
	} {
		if got := load(t, "--version="+c.version, header+c.file).Pods.Memory; got != c.want {
			t.Errorf("%s with %q has %+v, want %+v", c.version, c.file, got, c.want)
		}
	}
}
