package cgroup

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Memory is what a cgroup uses, in bytes.
type Memory struct {
	Usage int64 // all that is charged, page cache included
	// Unreclaimable is the part that the kernel cannot drop: anonymous, shared
	// and locked memory, tmpfs files, and on v2 its own. Page cache, clean or
	// dirty, is not in it.
	Unreclaimable int64
	Peak          int64 // the highest Usage ever, or units.None if the kernel keeps no record

	dirty      int64 // page cache that must be written before it can go
	swapCached int64 // what is both in memory and in swap; on v2 only
}

// InUseError says that a memory limit was left alone because too much is in use.
type InUseError struct {
	Limit, Usage int64
	// Unreclaimed is the part of Usage that looked like page cache, and stayed when
	// it was reclaimed. It is 0 if the limit was refused without a try.
	Unreclaimed int64
}

func (e *InUseError) Error() string {
	return fmt.Sprintf("memory limit (%d) below current usage (%d)", e.Limit, e.Usage)
}

// Memory reads the cgroup's usage, or returns ErrGone.
func (g Cgroup) Memory() (Memory, error) {
	stat, err := readAs(g, "memory.stat", parseKeyed)
	if err != nil {
		return Memory{}, err
	}
	m, err := splitUsage(stat, g.tree.unified)
	if err != nil {
		return Memory{}, fmt.Errorf("read %s: %w", g.file("memory.stat"), err)
	}
	if m.Usage, err = g.usage(); err != nil {
		return Memory{}, err
	}
	// The statistics lag, a parent's by up to two seconds. The counter is exact,
	// and it alone decides whether a limit is written.
	m.Unreclaimable = min(m.Unreclaimable, m.Usage)
	m.Peak, err = g.readNumber(g.pick("memory.max_usage_in_bytes", "memory.peak"))
	if errors.Is(err, fs.ErrNotExist) {
		m.Peak, err = units.None, nil
	}
	return m, err
}

func (g Cgroup) usage() (int64, error) {
	return g.readNumber(g.pick("memory.usage_in_bytes", "memory.current"))
}

// splitUsage goes by the kernel's reclaim lists, on which each page is counted
// once: tmpfs and shared memory are on the anonymous ones, and memory given back
// with MADV_FREE is not. v1 does not say how much of the kernel's own memory is
// mere cache, so none is counted; there the kernel itself refuses too low a limit.
func splitUsage(stat map[string]int64, unified bool) (m Memory, err error) {
	prefix := "total_"
	if unified {
		prefix = ""
	}
	// A figure that has wrapped counts as vast, so that no sum fits by mistake.
	size := func(key string) int64 { return int64(min(uint64(stat[prefix+key]), 1<<56)) }
	for _, list := range []string{"active_anon", "inactive_anon", "unevictable"} {
		if _, ok := stat[prefix+list]; !ok {
			return Memory{}, fmt.Errorf("the figure %s%s is missing", prefix, list)
		}
		m.Unreclaimable += size(list)
	}
	if !unified {
		m.dirty = size("dirty") + size("writeback")
		return m, nil
	}
	kernel := size("kernel_stack") + size("pagetables") + size("percpu") + size("slab_unreclaimable")
	kernel = max(kernel, size("kernel")-size("slab_reclaimable")) // the total, from Linux 5.18
	m.Unreclaimable += kernel + size("sock") + size("hugetlb")
	m.dirty = size("file_dirty") + size("file_writeback")
	m.swapCached = size("swapcached")
	return m, nil
}

// fitting reads the cgroup's usage, and fails if no reclaim could make it fit.
func (g Cgroup) fitting(limit int64) (Memory, error) {
	m, err := g.Memory()
	if err == nil && below(wholePages(limit), m.Unreclaimable) {
		err = &InUseError{Limit: limit, Usage: m.Unreclaimable}
	}
	return m, err
}
