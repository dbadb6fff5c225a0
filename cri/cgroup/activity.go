package cgroup

import (
	"fmt"
	"os"
	"time"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Activity is what tells whether a container is short of memory or CPU. It takes
// about half as many files as Stats.
type Activity struct {
	Usage, Unreclaimable int64 // as in Memory
	ActiveCache          int64
	Limit, High          int64 // or units.None
	// Refaulted is the bytes of page cache that were dropped and read again.
	Refaulted      int64
	CPU, Throttled time.Duration
	// Waiting is for how long some task could have run and did not. It takes v2 and PSI.
	Waiting time.Duration
}

// Limited returns the cgroup that holds a container's memory limit: its own, or crun's within it.
func (g Cgroup) Limited() Cgroup {
	groups, err := g.limiting(func(r Reading) int64 { return r.Memory })
	if err != nil {
		return g
	}
	return groups[len(groups)-1]
}

// Activity reads the cgroup, or returns ErrGone.
func (g Cgroup) Activity() (Activity, error) {
	a := Activity{High: units.None}
	err := g.memoryActivity(&a)
	if err == nil {
		err = g.cpuActivity(&a)
	}
	return a, err
}

func (g Cgroup) memoryActivity(a *Activity) error {
	stat, err := readAs(g, "memory.stat", parseKeyed)
	if err != nil {
		return err
	}
	m, err := splitUsage(stat, g.tree.unified)
	if err != nil {
		return fmt.Errorf("read %s: %w", g.file("memory.stat"), err)
	}
	if a.Usage, err = g.usage(); err != nil {
		return err
	}
	prefix := g.pick("total_", "")
	refaults, ok := stat[prefix+"workingset_refault_file"]
	if !ok { // older kernels, of which v1 counts only those of mapped files
		refaults = stat[g.pick("total_pgmajfault", "workingset_refault")]
	}
	a.Unreclaimable, a.ActiveCache, a.Refaulted = min(m.Unreclaimable, a.Usage), max(stat[prefix+"active_file"], 0), refaults*int64(os.Getpagesize())
	if a.Limit, err = g.readNumber(g.limitFile()); err == nil && g.tree.unified {
		a.High, err = g.readNumber(fenceFile)
	}
	return err
}

func (g Cgroup) cpuActivity(a *Activity) error {
	stat, err := readAs(g, "cpu.stat", parseKeyed)
	if err != nil {
		return err
	}
	if !g.tree.unified {
		used, err := g.readNumber("cpuacct.usage")
		a.CPU, a.Throttled = time.Duration(used), time.Duration(stat["throttled_time"])
		return err
	}
	a.CPU, a.Throttled = time.Duration(stat["usage_usec"])*time.Microsecond, time.Duration(stat["throttled_usec"])*time.Microsecond
	if pressure, err := readAs(g, "cpu.pressure", parsePressure); err == nil { // a kernel can have PSI turned off
		a.Waiting = pressure.Some.Total
	}
	return nil
}
