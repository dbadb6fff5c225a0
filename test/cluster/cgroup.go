package cluster

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster/isolate"
)

// Cgroup reads a cgroup's files. It shares no code with the agent, so a wrong
// path or unit there shows as a difference.
type Cgroup struct {
	// Path is from the root of the hierarchy.
	Path string
	env  *Env
}

// Unlimited stands for the absence of a limit.
const Unlimited = -1

// Limits are what the kernel holds for a cgroup.
type Limits struct {
	// Weight is cpu.shares on v1 and cpu.weight on v2. See the function Weight.
	Weight int64
	// MilliCPU is the quota over its period, or Unlimited.
	MilliCPU int64
	// Memory is in bytes, or Unlimited.
	Memory int64
}

// Weight is the Limits.Weight of a pod or tier that requests so many millicores.
// It holds for containers on v1 only: on v2 runtimes differ.
func Weight(milliCPU int64) int64 {
	shares := min(max(milliCPU*1024/1000, 2), 262144)
	if isolate.CgroupV2() {
		return 1 + (shares-2)*9999/262142
	}
	return shares
}

// TierCgroup is the parent of the pods of a QoS class. Guaranteed's is kubepods itself.
func (e *Env) TierCgroup(class v1.PodQOSClass) Cgroup {
	group := Cgroup{Path: "/", env: e}.child("kubepods")
	if class == v1.PodQOSGuaranteed {
		return group
	}
	return group.child(strings.ToLower(string(class)))
}

// PodCgroup is where a pod's cgroup belongs.
func (e *Env) PodCgroup(pod *v1.Pod) Cgroup {
	return e.TierCgroup(pod.Status.QOSClass).child("pod" + string(pod.UID))
}

// ContainerCgroup is the cgroup of the newest run of a container.
func (e *Env) ContainerCgroup(pod *v1.Pod, container string) Cgroup {
	e.t.Helper()
	name := e.Container(pod, container).GetId()
	if SystemdDriver() {
		name = "cri-containerd-" + name + ".scope"
	}
	return Cgroup{Path: filepath.Join(e.PodCgroup(pod).Path, name), env: e}
}

func (g Cgroup) child(name string) Cgroup {
	if SystemdDriver() {
		// A slice's name spells out its ancestors, with dashes between them.
		name = strings.ReplaceAll(name, "-", "_") + ".slice"
		if parent, ok := strings.CutSuffix(filepath.Base(g.Path), ".slice"); ok {
			name = parent + "-" + name
		}
	}
	return Cgroup{Path: filepath.Join(g.Path, name), env: g.env}
}

// File is the full path of one of the cgroup's files, such as "pids.max". On v1
// the name's first word chooses the hierarchy.
func (g Cgroup) File(name string) string {
	hierarchy := ""
	if !isolate.CgroupV2() {
		if hierarchy, _, _ = strings.Cut(name, "."); hierarchy == "cgroup" {
			hierarchy = "memory"
		}
	}
	return filepath.Join("/sys/fs/cgroup", hierarchy, g.Path, name)
}

// Exists reports whether any hierarchy has the cgroup.
func (g Cgroup) Exists() bool {
	pattern := filepath.Join("/sys/fs/cgroup/*", g.Path)
	if isolate.CgroupV2() {
		pattern = g.File("")
	}
	return len(must(filepath.Glob(pattern))) > 0
}

// Read returns a file's content, trimmed.
func (g Cgroup) Read(name string) string {
	g.env.t.Helper()
	text, err := os.ReadFile(g.File(name))
	g.env.Must(err)
	return strings.TrimSpace(string(text))
}

// Stat returns one value of a file of names and values, such as memory.stat.
func (g Cgroup) Stat(file, key string) int64 {
	g.env.t.Helper()
	for line := range strings.Lines(g.Read(file)) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return g.number(strings.TrimSpace(value))
		}
	}
	g.env.t.Fatalf("%s has no %s", g.File(file), key)
	return 0
}

func (g Cgroup) number(text string) int64 {
	g.env.t.Helper()
	if text == "max" {
		return Unlimited
	}
	n, err := strconv.ParseInt(text, 10, 64)
	g.env.Must(err)
	if n > 1<<62 { // how v1 shows no memory limit
		return Unlimited
	}
	return n
}

// Limits reads the cpu and memory settings that bind the cgroup's processes. crun may
// keep those in a child, and then the lower of the two limits counts.
func (g Cgroup) Limits() Limits {
	g.env.t.Helper()
	limits := g.ownLimits()
	if child := (Cgroup{Path: g.Path + "/container", env: g.env}); child.Exists() {
		inner := child.ownLimits()
		limits.MilliCPU, limits.Memory = lower(limits.MilliCPU, inner.MilliCPU), lower(limits.Memory, inner.Memory)
	}
	return limits
}

func lower(a, b int64) int64 {
	if a == Unlimited || b == Unlimited {
		return max(a, b)
	}
	return min(a, b)
}

func (g Cgroup) ownLimits() Limits {
	g.env.t.Helper()
	var weight, quota, period, memory string
	if isolate.CgroupV2() {
		weight, memory = g.Read("cpu.weight"), g.Read("memory.max")
		quota, period, _ = strings.Cut(g.Read("cpu.max"), " ")
	} else {
		weight, memory = g.Read("cpu.shares"), g.Read("memory.limit_in_bytes")
		quota, period = g.Read("cpu.cfs_quota_us"), g.Read("cpu.cfs_period_us")
	}
	limits := Limits{Weight: g.number(weight), MilliCPU: g.number(quota), Memory: g.number(memory)}
	if limits.MilliCPU != Unlimited {
		limits.MilliCPU = limits.MilliCPU * 1000 / g.number(period)
	}
	return limits
}

// CPUTime is all that the cgroup has used.
func (g Cgroup) CPUTime() time.Duration {
	g.env.t.Helper()
	if isolate.CgroupV2() {
		return time.Duration(g.Stat("cpu.stat", "usage_usec")) * time.Microsecond
	}
	return time.Duration(g.number(g.Read("cpuacct.usage")))
}

// MemoryUsage is the bytes charged to the cgroup, page cache included.
func (g Cgroup) MemoryUsage() int64 {
	g.env.t.Helper()
	if isolate.CgroupV2() {
		return g.number(g.Read("memory.current"))
	}
	return g.number(g.Read("memory.usage_in_bytes"))
}
