package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resizelet/resizelet/actors/core/api/report"
)

// State is the node at the moment of a scrape.
type State struct {
	Node report.Node
	// Pods has no two of one name.
	Pods  []report.Pod
	Queue []report.Waiting
	// The certificates' expiries are zero where there is none.
	ClientCertificate, ServingCertificate time.Time
}

var (
	podLabels       = []string{"namespace", "pod"}
	containerLabels = []string{"namespace", "pod", "container"}

	nodeName          = gauge("kubelet_node_name", "1, with the node's name as a label.", "node")
	runningPods       = gauge("kubelet_running_pods", "Pods in which a container runs.")
	runningContainers = gauge("kubelet_running_containers", "Containers that run.", "container_state")
	pendingResizes    = gauge("kubelet_pod_pending_resizes", "Pods whose resize waits, by reason.", "reason")
	resizesInProgress = gauge("kubelet_pod_in_progress_resizes", "Pods with a resize that is granted and not yet in force.")
	clientTTL         = gauge("kubelet_certificate_manager_client_ttl_seconds", "Time until the node's client certificate expires.")
	servingTTL        = gauge("kubelet_certificate_manager_server_ttl_seconds", "Time until the node's serving certificate expires.")

	buildInfo      = gauge("resizelet_build_info", "1, with the daemon's version as a label.", "version")
	nodeCPU        = gauge("resizelet_node_cpu_cores", "The node's CPU: allocatable, held by pods, and free.", "room")
	nodeMemory     = gauge("resizelet_node_memory_bytes", "The node's memory: allocatable, held by pods, and free.", "room")
	oldestWaiting  = gauge("resizelet_oldest_waiting_resize_seconds", "How long the oldest Deferred resize has waited; 0 if none does.")
	blockedShrinks = gauge("resizelet_held_shrinks", "Memory limits that usage keeps from being lowered.")
	paused         = gauge("resizelet_paused", "1 while an operator has paused resizes.")
	peerHealthy    = gauge("resizelet_peer_healthy", "1 if the last call to the runtime, the apiserver or the store got through.", "peer")
	reloadOK       = gauge("resizelet_settings_reload_successful", "1 if the settings on disk could be read the last time that they changed.")
	needRestart    = gauge("resizelet_settings_awaiting_restart", "Settings that have changed on disk and apply only after a restart.")

	resizeAge   = gauge("resizelet_pod_resize_age_seconds", "How long a pod's unfinished resize has been waiting or under way.", slices.Concat(podLabels, []string{"state"})...)
	unsupported = gauge("resizelet_pod_unsupported", "1 for a pod that asks for something that the node does not support.", podLabels...)

	sizeLabels       = slices.Concat(containerLabels, []string{"size", "requirement"})
	containerCPU     = gauge("resizelet_container_cpu_cores", "A container's desired, allocated and actuated CPU requests and limits.", sizeLabels...)
	containerMemory  = gauge("resizelet_container_memory_bytes", "A container's desired, allocated and actuated memory requests and limits.", sizeLabels...)
	cpuUsed          = counter("resizelet_container_cpu_usage_seconds_total", "CPU time that a container has used.", containerLabels...)
	cpuThrottled     = counter("resizelet_container_cpu_throttled_seconds_total", "Time for which a container's CPU limit has held it back.", containerLabels...)
	periods          = counter("resizelet_container_cpu_periods_total", "Quota periods in which a container has run.", containerLabels...)
	throttledPeriods = counter("resizelet_container_cpu_throttled_periods_total", "Quota periods in which a container has hit its CPU limit.", containerLabels...)
	oomKills         = counter("resizelet_container_oom_kills_total", "OOM kills in all the runs of a container, of child processes too.", containerLabels...)
	workingSet       = gauge("resizelet_container_memory_working_set_bytes", "Memory that a container uses, less inactive page cache.", containerLabels...)
)

type stateCollector func() State

func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (read stateCollector) Collect(samples chan<- prometheus.Metric) {
	s, out, now := read(), sink(samples), time.Now()
	out.node(s.Node)
	out.queue(s.Queue, now)
	out.totals(s.Pods)
	for _, pod := range s.Pods {
		out.pod(pod, now)
	}
	for ttl, expiry := range map[series]time.Time{clientTTL: s.ClientCertificate, servingTTL: s.ServingCertificate} {
		if !expiry.IsZero() {
			out.put(ttl, expiry.Sub(now).Seconds())
		}
	}
}

func cores(millicores int64) float64 { return float64(millicores) / 1000 }

func (out sink) node(n report.Node) {
	out.put(nodeName, 1, n.Name)
	out.put(buildInfo, 1, n.Version)
	out.put(paused, truth(!n.PausedSince.IsZero()))
	out.put(reloadOK, truth(n.Settings.OK))
	out.put(needRestart, float64(len(n.NeedRestart)))
	for peer, health := range map[Peer]report.Health{Runtime: n.Runtime, API: n.API, Store: n.Store} {
		out.put(peerHealthy, truth(health.OK), string(peer))
	}
	if n.Starting {
		return
	}
	for name, amount := range map[string]report.Resources{"allocatable": n.Allocatable, "held": n.Reserved, "free": n.Free} {
		out.put(nodeCPU, cores(amount.MilliCPU), name)
		out.put(nodeMemory, float64(amount.Memory), name)
	}
	out.put(resizesInProgress, float64(n.InProgress))
}

func (out sink) queue(queue []report.Waiting, now time.Time) {
	var deferred, infeasible float64
	var oldest time.Duration
	for _, w := range queue {
		if w.State == report.Infeasible {
			infeasible++
		} else {
			deferred++
			oldest = max(oldest, now.Sub(w.Since))
		}
	}
	out.put(pendingResizes, deferred, "deferred")
	out.put(pendingResizes, infeasible, "infeasible")
	out.put(oldestWaiting, oldest.Seconds())
}

func (out sink) totals(pods []report.Pod) {
	var withContainers, containers, blocked int
	for _, pod := range pods {
		before := containers
		for _, c := range pod.Containers {
			if c.Actuated != nil {
				containers++
			}
		}
		withContainers += min(containers-before, 1)
		blocked += pod.BlockedShrinks
	}
	out.put(runningPods, float64(withContainers))
	out.put(runningContainers, float64(containers), "running")
	out.put(blockedShrinks, float64(blocked))
}

func (out sink) pod(pod report.Pod, now time.Time) {
	namespace, name := pod.Namespace, pod.Pod
	for _, c := range pod.Containers {
		if pod.State != report.Ended || c.OOMKills > 0 { // a kill may be what has ended the pod
			out.put(oomKills, float64(c.OOMKills), namespace, name, c.Name)
		}
	}
	if pod.State == report.Ended {
		return
	}
	if len(pod.Unsupported) > 0 {
		out.put(unsupported, 1, namespace, name)
	}
	since := pod.GrantedAt
	if pod.State == report.Deferred || pod.State == report.Infeasible || pod.State == report.Unstored {
		since = pod.WaitingSince
	}
	if !since.IsZero() {
		out.put(resizeAge, max(now.Sub(since), 0).Seconds(), namespace, name, string(pod.State))
	}
	for _, c := range pod.Containers {
		out.size(&c.Desired, namespace, name, c.Name, "desired")
		out.size(c.Allocated, namespace, name, c.Name, "allocated")
		out.size(c.Actuated, namespace, name, c.Name, "actuated")
		if u := c.Usage; u != nil {
			out.put(cpuUsed, u.CPUSeconds, namespace, name, c.Name)
			out.put(cpuThrottled, u.ThrottledSeconds, namespace, name, c.Name)
			out.put(periods, float64(u.Periods), namespace, name, c.Name)
			out.put(throttledPeriods, float64(u.ThrottledPeriods), namespace, name, c.Name)
			out.put(workingSet, float64(u.Memory), namespace, name, c.Name)
		}
	}
}

// size has no series for a request or a limit that is absent.
func (out sink) size(s *report.Size, namespace, pod, container, which string) {
	if s == nil {
		return
	}
	for kind, amount := range map[report.Requirement]report.Resources{report.Requests: s.Requests, report.Limits: s.Limits} {
		if amount.MilliCPU != 0 {
			out.put(containerCPU, cores(amount.MilliCPU), namespace, pod, container, which, string(kind))
		}
		if amount.Memory != 0 {
			out.put(containerMemory, float64(amount.Memory), namespace, pod, container, which, string(kind))
		}
	}
}
