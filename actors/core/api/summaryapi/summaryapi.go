// Package summaryapi is the answer to /stats/summary. It is the kubelet's library
// type plus the health of volumes, which the library dropped in 1.37 and earlier
// kubelets report.
package summaryapi

import statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

type Summary struct {
	Node statsapi.NodeStats `json:"node"`
	Pods []PodStats         `json:"pods"`
}

type PodStats struct {
	statsapi.PodStats
	// VolumeStats takes the place of the embedded field.
	VolumeStats []VolumeStats `json:"volume,omitempty"`
}

type VolumeStats struct {
	statsapi.VolumeStats
	// Health is nil unless the volume's driver reports it.
	Health *VolumeHealth `json:"volumeHealthStats,omitempty"`
}

type VolumeHealth struct {
	Abnormal bool `json:"abnormal"`
}
