package cgroup

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
)

// Stats are a cgroup's counters, as cAdvisor defines them. Memory is in bytes.
type Stats struct {
	CPU, UserCPU, SystemCPU   time.Duration
	Periods, ThrottledPeriods uint64
	Throttled                 time.Duration

	Usage       uint64 // page cache included
	WorkingSet  uint64 // Usage less inactive page cache
	RSS         uint64
	Cache       uint64
	Swap        uint64
	MemoryLimit uint64 // zero if there is none
	PageFaults  uint64
	MajorFaults uint64
	OOMKills    uint64

	PIDs uint64 // threads count; zero for the whole node

	// These are nil on cgroup v1, and where the kernel has PSI turned off.
	CPUPressure, MemoryPressure, IOPressure *Pressure
}

// Stats reads the cgroup's counters, or returns ErrGone.
func (g Cgroup) Stats() (Stats, error) {
	read := g.statsV1
	if g.tree.unified {
		read = g.statsV2
	}
	s, err := read()
	// The library reports zeros for a cgroup that is gone, so look afterwards.
	if !g.exists() || errors.Is(g.orGone(err), ErrGone) {
		return Stats{}, g.gone()
	}
	if err != nil {
		return Stats{}, fmt.Errorf("read the statistics of cgroup %s: %w", g.path, err)
	}
	if s.MemoryLimit >= 1<<62 {
		s.MemoryLimit = 0
	}
	return s, nil
}

func (g Cgroup) statsV1() (Stats, error) {
	wanted := slices.DeleteFunc(slices.Clone(g.tree.subsystems), func(s cgroup1.Subsystem) bool {
		return !slices.Contains([]cgroup1.Name{cgroup1.Cpu, cgroup1.Cpuacct, cgroup1.Memory, cgroup1.Pids}, s.Name())
	})
	group, err := cgroup1.Load(cgroup1.StaticPath(g.path), hierarchy(wanted))
	if err != nil {
		return Stats{}, err
	}
	m, err := group.Stat(cgroup1.IgnoreNotExist)
	if err != nil {
		return Stats{}, err
	}
	used, throttling, mem := m.GetCPU().GetUsage(), m.GetCPU().GetThrottling(), m.GetMemory()
	usage := mem.GetUsage().GetUsage()
	return Stats{
		CPU:              time.Duration(used.GetTotal()),
		UserCPU:          time.Duration(used.GetUser()),
		SystemCPU:        time.Duration(used.GetKernel()),
		Periods:          throttling.GetPeriods(),
		ThrottledPeriods: throttling.GetThrottledPeriods(),
		Throttled:        time.Duration(throttling.GetThrottledTime()),
		Usage:            usage,
		WorkingSet:       less(usage, mem.GetTotalInactiveFile()),
		RSS:              mem.GetTotalRSS(),
		Cache:            mem.GetTotalCache(),
		Swap:             less(mem.GetSwap().GetUsage(), usage),
		MemoryLimit:      mem.GetUsage().GetLimit(),
		PageFaults:       mem.GetTotalPgFault(),
		MajorFaults:      mem.GetTotalPgMajFault(),
		OOMKills:         m.GetMemoryOomControl().GetOomKill(),
		PIDs:             m.GetPids().GetCurrent(),
	}, nil
}

func (g Cgroup) statsV2() (Stats, error) {
	group, err := cgroup2.Load(g.path)
	if err != nil {
		return Stats{}, err
	}
	m, err := group.StatFiltered(cgroup2.StatCPU | cgroup2.StatMemory | cgroup2.StatMemoryEvents | cgroup2.StatPids | cgroup2.StatIO)
	if err != nil {
		return Stats{}, err
	}
	used, mem := m.GetCPU(), m.GetMemory()
	usage := mem.GetUsage()
	if g.level == nodeLevel && usage == 0 { // the true root has no memory.current
		usage = mem.GetAnon() + mem.GetFile()
	}
	return Stats{
		CPU:              time.Duration(used.GetUsageUsec()) * time.Microsecond,
		UserCPU:          time.Duration(used.GetUserUsec()) * time.Microsecond,
		SystemCPU:        time.Duration(used.GetSystemUsec()) * time.Microsecond,
		Periods:          used.GetNrPeriods(),
		ThrottledPeriods: used.GetNrThrottled(),
		Throttled:        time.Duration(used.GetThrottledUsec()) * time.Microsecond,
		Usage:            usage,
		WorkingSet:       less(usage, mem.GetInactiveFile()),
		RSS:              mem.GetAnon(),
		Cache:            mem.GetFile(),
		Swap:             mem.GetSwapUsage(),
		MemoryLimit:      mem.GetUsageLimit(),
		PageFaults:       mem.GetPgfault(),
		MajorFaults:      mem.GetPgmajfault(),
		OOMKills:         m.GetMemoryEvents().GetOomKill(),
		CPUPressure:      pressureOf(used.GetPSI()),
		MemoryPressure:   pressureOf(mem.GetPSI()),
		IOPressure:       pressureOf(m.GetIo().GetPSI()),
		PIDs:             m.GetPids().GetCurrent(),
	}, nil
}

// less subtracts counters that were not read at the same instant.
func less(a, b uint64) uint64 { return a - min(a, b) }
