package qos

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/podspec"
)

// requests are sums of the memory requests that are reserved for pods.
type requests struct{ all, burstable int64 }

// protect makes the QoS cgroups' protection cover their pods'. A node that reserves
// nothing clears it once, in case it did before, and then leaves it to the operator.
func (a *Actor) protect(ctx context.Context) error {
	if a.reserved.all < 0 || !a.tree.Unified() || a.reservation == podspec.NoReservation && a.protected {
		return nil
	}
	burstable := a.reservation.Protection(v1.PodQOSBurstable, a.reserved.burstable)
	all := a.reservation.Protection(v1.PodQOSGuaranteed, a.reserved.all)
	all.Low = burstable.Low
	err := a.tree.Protect(ctx, all, burstable)
	a.protected = err == nil
	return err
}
