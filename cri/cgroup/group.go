package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// level is a cgroup's place in the tree.
type level int

const (
	nodeLevel level = iota
	qosLevel
	podLevel
	containerLevel
	subgroupLevel // crun's, inside a container's
)

// removalTime bounds the wait for killed processes to leave a cgroup.
const removalTime = 10 * time.Second

// Cgroup names one cgroup. It is a comparable value that holds nothing open.
type Cgroup struct {
	tree  *Tree
	path  string // from the root of the hierarchy
	level level
}

// Spec is all that a pod's cgroup, or kubepods, is set up with.
type Spec struct {
	units.Limits
	PIDs      int64           // zero or less for no limit
	HugePages map[int64]int64 // page size → limit, in bytes; a size left out gets none
}

// Parent is what CRI takes as the cgroup_parent of a sandbox in this cgroup.
func (g Cgroup) Parent() string { return g.path }

// isSlice reports whether the cgroup is a systemd unit that is ours to maintain.
func (g Cgroup) isSlice() bool { return g.tree.bus != nil && g.level < containerLevel }

// isUnit reports whether systemd keeps a copy of the cgroup's values that a write
// must bring up to date. See Tree.WritesContainers for a container's on v1.
func (g Cgroup) isUnit() bool {
	return g.isSlice() || g.tree.bus != nil && g.tree.unified && g.level == containerLevel && path.Ext(g.path) == ".scope"
}

// pod is the cgroup of the pod that g is, or belongs to.
func (g Cgroup) pod() Cgroup {
	for g.level > podLevel {
		g = Cgroup{tree: g.tree, path: path.Dir(g.path), level: g.level - 1}
	}
	return g
}

// Ensure creates a pod's cgroup. One that exists keeps its CPU and memory
// values, since changing those under running containers takes an order.
func (g Cgroup) Ensure(ctx context.Context, spec Spec) error {
	if err := g.create(ctx, spec); err != nil {
		return fmt.Errorf("create cgroup %s: %w", g.path, err)
	}
	return g.setCaps(ctx, spec)
}

// create makes the cgroup, or completes one that a crash left half made.
func (g Cgroup) create(ctx context.Context, spec Spec) error {
	if g.isSlice() && !g.exists() {
		if err := g.tree.bus.start(ctx, g, spec.Limits); err != nil {
			return err
		}
	}
	// Under systemd this adds the controllers that it does not manage.
	if err := g.makeDirs(); err != nil {
		return err
	}
	now, err := g.Read()
	if err != nil || !g.isBlank(now) {
		return err
	}
	// The weight goes last: until it is written, the cgroup may count as blank.
	if _, err := g.LowerMemory(ctx, spec.Memory); err != nil {
		return err
	}
	return g.SetCPU(ctx, spec.Shares, spec.Quota, spec.Period)
}

func (g Cgroup) makeDirs() error {
	if !g.tree.unified {
		_, err := cgroup1.New(cgroup1.StaticPath(g.path), &specs.LinuxResources{}, hierarchy(g.tree.subsystems))
		return err
	}
	m, err := cgroup2.NewManager(mountPoint, g.path, &cgroup2.Resources{})
	if err == nil && g.level == qosLevel {
		// A QoS cgroup offers the controllers before it has a child, so that they cannot be taken from it.
		m, err = cgroup2.Load(path.Join(g.path, "child"), cgroup2.WithMountpoint(mountPoint))
	}
	if err != nil {
		return err
	}
	// Controllers are turned on from the root down. Meanwhile systemd may turn off
	// one that it has no use for, and the next level then knows no such name.
	for range 10 {
		if err = m.ToggleControllers(g.tree.controllers, cgroup2.Enable); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

func hierarchy(subsystems []cgroup1.Subsystem) cgroup1.InitOpts {
	return cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) { return subsystems, nil })
}

// isBlank reports whether the cgroup holds no other and still has the kernel's
// CPU values, which create writes last.
func (g Cgroup) isBlank(now Reading) bool {
	defaultWeight := int64(1024)
	if g.tree.unified {
		defaultWeight = 100
	}
	if now.Weight != defaultWeight {
		return false
	}
	entries, err := os.ReadDir(g.dir(memory))
	return err == nil && !slices.ContainsFunc(entries, fs.DirEntry.IsDir)
}

// setCaps writes the limits that no resize touches. A controller that the host
// lacks is skipped.
func (g Cgroup) setCaps(ctx context.Context, spec Spec) error {
	for _, size := range hugePageSizes() {
		for _, kind := range []string{".", ".rsvd."} {
			name := "hugetlb." + hugePageName(size) + kind + g.pick("limit_in_bytes", "max")
			if !g.has(name) {
				continue
			}
			if err := g.writeNumber(name, spec.HugePages[size]); err != nil {
				return err
			}
		}
	}
	if !g.has("pids.max") {
		return nil
	}
	limit := orNone(spec.PIDs)
	if limit > maxPIDs {
		limit = units.None
	}
	if now, err := g.readNumber("pids.max"); err != nil || now == limit {
		return err
	}
	return g.change(ctx, func(*Reading) error { return g.writeNumber("pids.max", limit) })
}

// maxPIDs is the most that pids.max takes, and that a kernel can have.
const maxPIDs = 4 << 20

func hugePageSizes() []int64 {
	entries, _ := os.ReadDir("/sys/kernel/mm/hugepages") // absent where there are none
	var sizes []int64
	for _, e := range entries {
		kB, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(e.Name(), "hugepages-"), "kB"), 10, 64)
		if err == nil {
			sizes = append(sizes, kB<<10)
		}
	}
	return sizes
}

func hugePageName(size int64) string {
	switch {
	case size >= 1<<30:
		return fmt.Sprintf("%dGB", size>>30)
	case size >= 1<<20:
		return fmt.Sprintf("%dMB", size>>20)
	}
	return fmt.Sprintf("%dKB", size>>10)
}

// Remove deletes a pod's cgroup with all beneath it, and kills what still runs
// there. An absent cgroup is no error.
func (g Cgroup) Remove(ctx context.Context) error {
	if g.level != podLevel {
		return fmt.Errorf("remove cgroup %s: it is not a pod's", g.path)
	}
	ctx, cancel := context.WithTimeout(ctx, removalTime)
	defer cancel()
	for {
		err := g.tryRemove(ctx)
		if err == nil {
			return nil
		}
		if !backoff.Sleep(ctx, 20*time.Millisecond) {
			return fmt.Errorf("remove cgroup %s: %w", g.path, err)
		}
	}
}

func (g Cgroup) tryRemove(ctx context.Context) error {
	if err := g.killAll(); err != nil {
		return err
	}
	if g.isSlice() {
		if err := g.tree.bus.stop(ctx, g); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(g.dirs(), exists) {
		return nil
	}
	if g.tree.unified {
		m, err := cgroup2.Load(g.path)
		if err != nil {
			return err
		}
		return m.Delete()
	}
	m, err := cgroup1.Load(cgroup1.StaticPath(g.path), hierarchy(g.tree.subsystems))
	if err != nil {
		return err
	}
	return m.Delete()
}

func (g Cgroup) killAll() error {
	if g.tree.unified && g.write("cgroup.kill", "1") == nil {
		return nil
	}
	for _, dir := range g.dirs() {
		strays, err := procsUnder(dir)
		if err != nil {
			return err
		}
		for _, pid := range strays {
			if err := unix.Kill(pid, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("kill process %d: %w", pid, err)
			}
		}
	}
	return nil
}
