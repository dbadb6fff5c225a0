package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"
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

// Stats reads the cgroup's counters, or returns ErrGone. A scrape does that for every
// container, and containerd's library would open two or three times as many files.
func (g Cgroup) Stats() (Stats, error) {
	r, read := &statsReader{group: g}, (*statsReader).v1
	if g.tree.unified {
		read = (*statsReader).v2
	}
	s := read(r)
	if errors.Is(r.err, ErrGone) {
		return Stats{}, g.gone()
	}
	if r.err != nil {
		return Stats{}, fmt.Errorf("read the statistics of cgroup %s: %w", g.path, r.err)
	}
	return s, nil
}

// statsReader keeps its first error, and reads nothing after it.
type statsReader struct {
	group Cgroup
	err   error
}

// readStat gives zero for a file that the kernel lacks, has switched off, or leaves out of the root.
func readStat[T any](r *statsReader, name string, parse func(string) (T, error)) (value T) {
	if r.err == nil {
		if value, r.err = readAs(r.group, name, parse); errors.Is(r.err, fs.ErrNotExist) || errors.Is(r.err, errors.ErrUnsupported) {
			r.err = nil
		}
	}
	return value
}

// number is zero for no limit.
func (r *statsReader) number(name string) uint64 {
	return uint64(max(readStat(r, name, parseNumber), 0))
}

func (r *statsReader) keyed(name string) func(key string) uint64 {
	values := readStat(r, name, parseKeyed)
	return func(key string) uint64 { return uint64(max(values[key], 0)) }
}

func (r *statsReader) v1() Stats {
	const tick = 10 * time.Millisecond // USER_HZ
	// A large node's nanoseconds grow past what parseNumber takes for no limit.
	total := readStat(r, "cpuacct.usage", func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) })
	used, throttling, mem, usage := r.keyed("cpuacct.stat"), r.keyed("cpu.stat"), r.keyed("memory.stat"), r.number("memory.usage_in_bytes")
	return Stats{
		CPU:              time.Duration(total),
		UserCPU:          time.Duration(used("user")) * tick,
		SystemCPU:        time.Duration(used("system")) * tick,
		Periods:          throttling("nr_periods"),
		ThrottledPeriods: throttling("nr_throttled"),
		Throttled:        time.Duration(throttling("throttled_time")),
		Usage:            usage,
		WorkingSet:       less(usage, mem("total_inactive_file")),
		RSS:              mem("total_rss"),
		Cache:            mem("total_cache"),
		Swap:             mem("total_swap"),
		MemoryLimit:      r.number("memory.limit_in_bytes"),
		PageFaults:       mem("total_pgfault"),
		MajorFaults:      mem("total_pgmajfault"),
		OOMKills:         r.keyed("memory.oom_control")("oom_kill"),
		PIDs:             r.number("pids.current"),
	}
}

func (r *statsReader) v2() Stats {
	used, mem, usage := r.keyed("cpu.stat"), r.keyed("memory.stat"), r.number("memory.current")
	if r.group.level == nodeLevel && usage == 0 { // the true root has no memory.current
		usage = mem("anon") + mem("file")
	}
	return Stats{
		CPU:              time.Duration(used("usage_usec")) * time.Microsecond,
		UserCPU:          time.Duration(used("user_usec")) * time.Microsecond,
		SystemCPU:        time.Duration(used("system_usec")) * time.Microsecond,
		Periods:          used("nr_periods"),
		ThrottledPeriods: used("nr_throttled"),
		Throttled:        time.Duration(used("throttled_usec")) * time.Microsecond,
		Usage:            usage,
		WorkingSet:       less(usage, mem("inactive_file")),
		RSS:              mem("anon"),
		Cache:            mem("file"),
		Swap:             r.number("memory.swap.current"),
		MemoryLimit:      r.number("memory.max"),
		PageFaults:       mem("pgfault"),
		MajorFaults:      mem("pgmajfault"),
		OOMKills:         r.keyed("memory.events")("oom_kill"),
		CPUPressure:      readStat(r, "cpu.pressure", parsePressure),
		MemoryPressure:   readStat(r, "memory.pressure", parsePressure),
		IOPressure:       readStat(r, "io.pressure", parsePressure),
		PIDs:             r.number("pids.current"),
	}
}

// less subtracts counters that were not read at the same instant.
func less(a, b uint64) uint64 { return a - min(a, b) }
