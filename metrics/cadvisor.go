package metrics

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/procfs"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// Machine is one reading of the node's cgroups.
type Machine struct {
	Cores   int64
	Memory  int64
	Cgroups []Cgroup
}

// Cgroup is a cgroup as cAdvisor presents it. A pod's has no container, and the
// node's no pod either.
type Cgroup struct {
	Path string
	report.Name
	Container, Image string
	RuntimeID        string
	Started          time.Time

	cgroup.Stats
	// Shares, Quota and Period are zero where they are unknown or unset.
	Shares, Quota, Period int64
	// Network is set for a sandbox, and for the node.
	Network procfs.NetDev
}

// The names and labels are cAdvisor's.
var (
	cgroupLabels = []string{"container", "id", "image", "name", "namespace", "pod"}

	machineCores  = gauge("machine_cpu_cores", "The machine's logical CPUs.")
	machineMemory = gauge("machine_memory_bytes", "The machine's memory.")

	cgroupCPU        = counter("container_cpu_usage_seconds_total", "CPU time used.", with("cpu")...)
	cgroupPageFaults = counter("container_memory_failures_total", "Page faults.", with("failure_type", "scope")...)
	cgroupStarted    = gauge("container_start_time_seconds", "When the container started, in seconds since the Unix epoch.", cgroupLabels...)
	cgroupLastSeen   = gauge("container_last_seen", "When the container was read, in seconds since the Unix epoch.", cgroupLabels...)

	always = []figure[Cgroup]{
		{counter("container_cpu_user_seconds_total", "CPU time used in user mode.", cgroupLabels...), func(g *Cgroup) float64 { return g.UserCPU.Seconds() }},
		{counter("container_cpu_system_seconds_total", "CPU time used in the kernel.", cgroupLabels...), func(g *Cgroup) float64 { return g.SystemCPU.Seconds() }},
		{gauge("container_memory_usage_bytes", "Memory charged, page cache included.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Usage) }},
		{gauge("container_memory_working_set_bytes", "Memory charged, less inactive page cache.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.WorkingSet) }},
		{gauge("container_memory_rss", "Anonymous memory, in bytes.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.RSS) }},
		{gauge("container_memory_cache", "Page cache, in bytes.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Cache) }},
		{gauge("container_memory_swap", "Swap used, in bytes.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Swap) }},
		{counter("container_oom_events_total", "Processes killed for lack of memory.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.OOMKills) }},
		{gauge("container_threads", "Threads that exist.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.PIDs) }},
		{gauge("container_spec_memory_limit_bytes", "The memory limit; 0 if there is none.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.MemoryLimit) }},
	}
	withShares = []figure[Cgroup]{
		{gauge("container_spec_cpu_shares", "CPU shares.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Shares) }},
		{gauge("container_spec_cpu_period", "The quota's period, in microseconds.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Period) }},
	}
	withQuota = []figure[Cgroup]{
		{gauge("container_spec_cpu_quota", "CPU time allowed in each period, in microseconds.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Quota) }},
		{counter("container_cpu_cfs_periods_total", "Quota periods that have passed.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.Periods) }},
		{counter("container_cpu_cfs_throttled_periods_total", "Periods in which the quota ran out.", cgroupLabels...), func(g *Cgroup) float64 { return float64(g.ThrottledPeriods) }},
		{counter("container_cpu_cfs_throttled_seconds_total", "Time for which the quota had run out.", cgroupLabels...), func(g *Cgroup) float64 { return g.Throttled.Seconds() }},
	}
	cpuPressure, memoryPressure, ioPressure = pressure("cpu", "CPU"), pressure("memory", "memory"), pressure("io", "I/O")

	network = []figure[procfs.NetDevLine]{
		{traffic("receive_bytes", "Bytes received."), func(d *procfs.NetDevLine) float64 { return float64(d.RxBytes) }},
		{traffic("receive_packets", "Packets received."), func(d *procfs.NetDevLine) float64 { return float64(d.RxPackets) }},
		{traffic("receive_packets_dropped", "Packets dropped on their way in."), func(d *procfs.NetDevLine) float64 { return float64(d.RxDropped) }},
		{traffic("receive_errors", "Errors in receiving."), func(d *procfs.NetDevLine) float64 { return float64(d.RxErrors) }},
		{traffic("transmit_bytes", "Bytes sent."), func(d *procfs.NetDevLine) float64 { return float64(d.TxBytes) }},
		{traffic("transmit_packets", "Packets sent."), func(d *procfs.NetDevLine) float64 { return float64(d.TxPackets) }},
		{traffic("transmit_packets_dropped", "Packets dropped on their way out."), func(d *procfs.NetDevLine) float64 { return float64(d.TxDropped) }},
		{traffic("transmit_errors", "Errors in sending."), func(d *procfs.NetDevLine) float64 { return float64(d.TxErrors) }},
	}
)

type figure[T Cgroup | procfs.NetDevLine] struct {
	series
	of func(*T) float64
}

func with(labels ...string) []string { return slices.Concat(cgroupLabels, labels) }

func traffic(name, help string) series {
	return counter("container_network_"+name+"_total", help, with("interface")...)
}

type pressureSeries struct{ some, full series }

func pressure(name, resource string) pressureSeries {
	return pressureSeries{
		some: counter("container_pressure_"+name+"_waiting_seconds_total", "Time in which some task waited for "+resource+".", cgroupLabels...),
		full: counter("container_pressure_"+name+"_stalled_seconds_total", "Time in which every task waited for "+resource+".", cgroupLabels...),
	}
}

func (out sink) pressure(s pressureSeries, p *cgroup.Pressure, labels []string) {
	if p != nil {
		out.put(s.some, p.Some.Total.Seconds(), labels...)
		out.put(s.full, p.Full.Total.Seconds(), labels...)
	}
}

type cadvisorCollector func() Machine

func (cadvisorCollector) Describe(chan<- *prometheus.Desc) {}

func (read cadvisorCollector) Collect(samples chan<- prometheus.Metric) {
	m, out := read(), sink(samples)
	out.put(machineCores, float64(m.Cores))
	out.put(machineMemory, float64(m.Memory))
	for i := range m.Cgroups {
		out.group(&m.Cgroups[i])
	}
}

func (out sink) group(g *Cgroup) {
	labels := []string{g.Container, g.Path, g.Image, g.RuntimeID, g.Namespace, g.Pod}
	and := func(more ...string) []string { return slices.Concat(labels, more) }
	figures := always
	if g.Shares > 0 {
		figures = slices.Concat(figures, withShares)
	}
	if g.Quota > 0 {
		figures = slices.Concat(figures, withQuota)
	}
	for _, f := range figures {
		out.put(f.series, f.of(g), labels...)
	}
	out.put(cgroupCPU, g.CPU.Seconds(), and("total")...)
	out.put(cgroupPageFaults, float64(g.PageFaults), and("pgfault", "container")...)
	out.put(cgroupPageFaults, float64(g.MajorFaults), and("pgmajfault", "container")...)
	out.pressure(cpuPressure, g.CPUPressure, labels)
	out.pressure(memoryPressure, g.MemoryPressure, labels)
	out.pressure(ioPressure, g.IOPressure, labels)
	out.put(cgroupLastSeen, float64(time.Now().Unix()), labels...)
	if !g.Started.IsZero() {
		out.put(cgroupStarted, float64(g.Started.Unix()), labels...)
	}
	for name, device := range g.Network {
		for _, f := range network {
			out.put(f.series, f.of(&device), and(name)...)
		}
	}
}
