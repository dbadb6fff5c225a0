package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Procs lists the processes in the cgroup and beneath it, or returns ErrGone.
func (g Cgroup) Procs() ([]int, error) {
	if !g.exists() {
		return nil, g.gone()
	}
	return procsUnder(g.dir(memory))
}

// Populated reports whether a process is in the cgroup or beneath it.
func (g Cgroup) Populated() (bool, error) {
	if g.tree.unified {
		state, err := readAs(g, "cgroup.events", parseKeyed)
		return state["populated"] == 1, err
	}
	procs, err := g.Procs()
	return len(procs) > 0, err
}

// procsUnder tolerates cgroups that vanish while it walks.
func procsUnder(root string) ([]int, error) {
	var all []int
	err := filepath.WalkDir(root, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return ignoreVanished(err)
		}
		text, err := readFile(filepath.Join(dir, "cgroup.procs"))
		if errors.Is(err, unix.EOPNOTSUPP) { // a threaded cgroup: its parent lists them
			return nil
		}
		if err != nil {
			return ignoreVanished(err)
		}
		found, err := parsePIDs(text)
		all = append(all, found...)
		return err
	})
	return all, err
}

func ignoreVanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

// Rescore moves the oom_score_adj of the cgroup's processes from one value to
// another. A process that has chosen its own keeps it, and so does one whose
// score may not be lowered for want of CAP_SYS_RESOURCE.
func (g Cgroup) Rescore(from, to int) error {
	// A process forked during a pass has the old score, and the next pass finds it.
	const passes = 4
	for range passes {
		procs, err := g.Procs()
		if err != nil || from == to {
			return err
		}
		changed := false
		for _, pid := range procs {
			file := fmt.Sprintf("/proc/%d/oom_score_adj", pid)
			score, err := readFile(file)
			if err == nil && score == strconv.Itoa(from) {
				err = writeFile(file, strconv.Itoa(to))
				changed = changed || err == nil
			}
			if ignoreVanished(err) != nil && !errors.Is(err, fs.ErrPermission) {
				return err
			}
		}
		if !changed {
			break
		}
	}
	return nil
}
