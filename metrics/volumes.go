package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
)

var (
	claimLabels = []string{"namespace", "persistentvolumeclaim"}

	volumeCapacity   = gauge("kubelet_volume_stats_capacity_bytes", "The size of a claim's file system or raw device.", claimLabels...)
	volumeAvailable  = gauge("kubelet_volume_stats_available_bytes", "The space that is left on a claim's volume.", claimLabels...)
	volumeUsed       = gauge("kubelet_volume_stats_used_bytes", "The space that is taken on a claim's volume.", claimLabels...)
	volumeInodes     = gauge("kubelet_volume_stats_inodes", "The inodes that a claim's volume has.", claimLabels...)
	volumeInodesFree = gauge("kubelet_volume_stats_inodes_free", "The inodes that are left on a claim's volume.", claimLabels...)
	volumeInodesUsed = gauge("kubelet_volume_stats_inodes_used", "The inodes that are taken on a claim's volume.", claimLabels...)
	volumeAbnormal   = gauge("kubelet_volume_stats_health_status_abnormal", "1 if the driver of a claim's volume reports a problem with it.", claimLabels...)
)

// FollowVolumes adds the series of claims. read gives one entry for each, which has a PVCRef.
func (m *Metrics) FollowVolumes(read func() []summaryapi.VolumeStats) {
	m.main.MustRegister(volumeCollector(read))
}

type volumeCollector func() []summaryapi.VolumeStats

// Describe names nothing, which spares the registration a reading.
func (volumeCollector) Describe(chan<- *prometheus.Desc) {}

func (read volumeCollector) Collect(samples chan<- prometheus.Metric) {
	out := sink(samples)
	for _, v := range read() {
		for s, figure := range map[series]*uint64{
			volumeCapacity: v.CapacityBytes, volumeAvailable: v.AvailableBytes, volumeUsed: v.UsedBytes,
			volumeInodes: v.Inodes, volumeInodesFree: v.InodesFree, volumeInodesUsed: v.InodesUsed,
		} {
			if figure != nil {
				out.put(s, float64(*figure), v.PVCRef.Namespace, v.PVCRef.Name)
			}
		}
		if v.Health != nil {
			out.put(volumeAbnormal, truth(v.Health.Abnormal), v.PVCRef.Namespace, v.PVCRef.Name)
		}
	}
}
