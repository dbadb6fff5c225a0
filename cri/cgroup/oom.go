package cgroup

import (
	"errors"
	"os"
	"strings"
)

// OOMKills counts the OOM kills in a container's cgroup. Where the kernel kills all of
// its processes together, that is one kill.
func (g Cgroup) OOMKills() (uint64, error) {
	counted := g
	if sub, ok := g.subgroup(); ok && !g.tree.unified { // only v2 adds a kill to the parent's count
		counted = sub
	}
	events, err := readAs(counted, g.pick("memory.oom_control", "memory.events"), parseKeyed)
	kills := uint64(max(events["oom_kill"], 0))
	if kills > 1 && g.tree.unified {
		if together, _ := g.readNumber("memory.oom.group"); together == 1 {
			return 1, nil
		}
	}
	return kills, err
}

// MemoryPeak is the most memory that the cgroup has used, or 0 if that cannot be read.
func (g Cgroup) MemoryPeak() int64 {
	peak, _ := g.readNumber(g.pick("memory.max_usage_in_bytes", "memory.peak"))
	return max(peak, 0)
}

// OOMKillsOfExited counts the OOM kills in a pod's cgroup, less those in the cgroups
// of its containers that still exist, other than the one with this ID. A cgroup's
// kills stay in its parent's count when it is removed, but only on cgroup v2: on
// v1 the error is errors.ErrUnsupported.
func (g Cgroup) OOMKillsOfExited(id string) (uint64, error) {
	if !g.tree.unified {
		return 0, errors.ErrUnsupported
	}
	// The pod's is read first, so that a kill in between is never taken for an exited container's.
	events, err := readAs(g, "memory.events", parseKeyed)
	if err != nil {
		return 0, err
	}
	children, err := os.ReadDir(g.dir(memory))
	if err != nil {
		return 0, g.orGone(err)
	}
	kills := events["oom_kill"]
	for _, child := range children {
		if !child.IsDir() || strings.Contains(child.Name(), id) {
			continue
		}
		text, err := readFile(g.dir(memory) + "/" + child.Name() + "/memory.events")
		if ignoreVanished(err) != nil {
			return 0, err
		}
		if events, err = parseKeyed(text); err != nil {
			return 0, err
		}
		kills -= events["oom_kill"]
	}
	return uint64(max(kills, 0)), nil
}
