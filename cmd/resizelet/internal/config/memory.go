package config

import (
	"cmp"
	"fmt"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/cri/podspec"
)

const noSwap, limitedSwap = "NoSwap", "LimitedSwap"

func (s *settings) memoryPolicy() podspec.MemoryPolicy {
	const none, tiered = kubeletconfig.NoneMemoryReservationPolicy, kubeletconfig.TieredReservationMemoryReservationPolicy
	p := podspec.MemoryPolicy{
		LimitedSwap: oneOf(s, "memorySwap.swapBehavior", cmp.Or(s.MemorySwap.SwapBehavior, noSwap), noSwap, limitedSwap) == limitedSwap,
	}
	factor := s.MemoryThrottlingFactor
	if factor != nil {
		s.require(*factor > 0 && *factor <= 1, "memoryThrottlingFactor", fmt.Sprintf("%v is not above 0 and at most 1", *factor))
	}
	policy := oneOf(s, "memoryReservationPolicy", cmp.Or(s.MemoryReservationPolicy, none), none, tiered)
	if !s.gate("MemoryQoS") {
		s.require(policy != tiered, "memoryReservationPolicy", "it needs the feature gate MemoryQoS")
		if factor != nil && *factor != *defaults(Oldest).MemoryThrottlingFactor {
			s.ignore("memoryThrottlingFactor", "it needs the feature gate MemoryQoS")
		}
		return p
	}
	if factor != nil {
		p.ThrottlingFactor = *factor
	}
	switch {
	case policy == tiered:
		p.Reservation = podspec.TieredReservation
	case s.MemoryReservationPolicy == "": // a release from before the setting, which has a default since
		p.Reservation = podspec.HardReservation
	}
	return p
}
