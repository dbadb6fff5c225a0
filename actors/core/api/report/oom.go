package report

import (
	"fmt"
	"time"
)

// OOMKill is the kernel's killing of a process for lack of memory.
type OOMKill struct {
	At    time.Time `json:"at"`
	Fatal bool      `json:"fatal"` // it ended the container
	Limit int64     `json:"limitBytes,omitempty"`
	// Peak is the most that the container had used. PodPeak stands in for it if its cgroup was gone.
	Peak    int64 `json:"peakBytes,omitempty"`
	PodPeak int64 `json:"podPeakBytes,omitempty"`
	// ShrunkAt is when a recent resize lowered the limit from ShrunkFrom, which is 0 for no limit.
	ShrunkAt   time.Time `json:"shrunkAt,omitzero"`
	ShrunkFrom int64     `json:"shrunkFromBytes,omitempty"`
}

// Circumstances gives the container's limit, its peak and any shrink, in whole sentences.
func (k OOMKill) Circumstances() string {
	text := "It had no memory limit"
	if k.Limit > 0 {
		text = "Its limit was " + Memory(k.Limit)
	}
	switch {
	case k.Peak > 0:
		text += ", and its peak usage " + Memory(k.Peak)
	case k.PodPeak > 0:
		text += ", and the pod's peak usage " + Memory(k.PodPeak)
	}
	// The kernel gives up on a large allocation a little short of the limit.
	if peak := max(k.Peak, k.PodPeak); k.Limit == 0 || peak > 0 && peak < k.Limit-k.Limit/10 {
		text += ", so it was the pod or the node that ran out"
	}
	switch before := Age(k.At.Sub(k.ShrunkAt)); {
	case k.ShrunkAt.IsZero():
	case k.ShrunkFrom == 0:
		text += fmt.Sprintf(". A resize had added that limit %s before", before)
	default:
		text += fmt.Sprintf(". A resize had lowered the limit from %s, %s before", Memory(k.ShrunkFrom), before)
	}
	return text + "."
}
