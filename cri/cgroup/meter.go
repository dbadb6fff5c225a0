package cgroup

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"
)

// Meter reads a cgroup's memory again and again. Where the kernel has a peak that
// can be reset, it also sees a burst that came and went between two readings.
// It is not safe for concurrent use.
type Meter struct {
	group Cgroup
	peak  int   // an open file, or -1
	cache int64 // what could be reclaimed at the last reading; -1 before the first
}

// Meter begins a series of readings, which Close ends.
//
// Memory.Peak must go on covering the cgroup's whole life. From Linux 6.12 a reset
// of memory.peak holds for one open file only. On v1 it holds for everyone, so
// the counter of memory and swap together is the one that is reset.
func (g Cgroup) Meter() *Meter {
	fd, err := unix.Open(g.file(g.pick("memory.memsw.max_usage_in_bytes", "memory.peak")), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		fd = -1
	}
	return &Meter{group: g, peak: fd, cache: -1}
}

func (m *Meter) Close() {
	if m.peak >= 0 {
		_ = unix.Close(m.peak)
		m.peak = -1
	}
}

// Read is Group.Memory, with Unreclaimable at the highest since the last reading.
func (m *Meter) Read() (Memory, error) {
	if m.peak < 0 {
		return m.group.Memory()
	}
	// The counter is read on both sides of the statistics. A burst that began or
	// ended between two of these readings would otherwise pass for page cache.
	counter := m.group.pick("memory.memsw.usage_in_bytes", "memory.current")
	first, firstErr := m.group.readNumber(counter)
	now, err := m.group.Memory()
	last, lastErr := m.group.readNumber(counter)
	if err := cmp.Or(firstErr, err, lastErr); err != nil {
		return Memory{}, err
	}
	before := m.cache
	m.cache = max(min(first, last)-now.Unreclaimable, 0)
	if peak, ok := m.takePeak(); !ok {
		m.Close()
	} else if before >= 0 {
		now.Unreclaimable = max(now.Unreclaimable, peak-max(before, m.cache))
		now.Usage = max(now.Usage, now.Unreclaimable)
	}
	return now, nil
}

// takePeak reads the peak and resets it.
func (m *Meter) takePeak() (peak int64, ok bool) {
	var text [32]byte
	n, err := unix.Pread(m.peak, text[:], 0)
	if err == nil {
		peak, err = parseNumber(strings.TrimSpace(string(text[:n])))
	}
	if err == nil {
		_, err = unix.Write(m.peak, []byte("0"))
	}
	return peak, err == nil
}
