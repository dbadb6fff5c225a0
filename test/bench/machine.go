package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func describeMachine(e *cluster.Env) string {
	info := e.Node().Status.NodeInfo
	version, err := e.Admin.Discovery().ServerVersion()
	e.Must(err)
	cgroups := "v1"
	if isolate.CgroupV2() {
		cgroups = "v2"
	}
	return fmt.Sprintf("%d × %s, Linux %s, cgroup %s, store on %s, Kubernetes %s, %s (%s, with %s)", runtime.NumCPU(), procField(e, "/proc/cpuinfo", "model name"),
		info.KernelVersion, cgroups, storeFileSystem(e), version.GitVersion, info.ContainerRuntimeVersion, cluster.NodeRuntime(), cluster.NodeRuntime().Program())
}

// storeFileSystem is the kind of file system under the agent's root dir.
func storeFileSystem(e *cluster.Env) string {
	mounts, err := mountinfo.GetMounts(mountinfo.ParentsFilter(cluster.RootDir))
	e.Must(err)
	return mounts[len(mounts)-1].FSType
}

// procField is the value of the first "name: value" line of a file in /proc.
func procField(e *cluster.Env, file, name string) string {
	text, err := os.ReadFile(file)
	e.Must(err)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return "unknown"
}

func memoryMiB(e *cluster.Env, pid int) (resident, anonymous float64) {
	process, err := procfs.NewProc(pid)
	e.Must(err)
	status, err := process.NewStatus()
	e.Must(err)
	return float64(status.VmRSS) / (1 << 20), float64(status.RssAnon) / (1 << 20)
}

// busyTime is the CPU time of the whole machine.
func busyTime(e *cluster.Env) time.Duration {
	proc, err := procfs.NewDefaultFS()
	e.Must(err)
	stat, err := proc.Stat()
	e.Must(err)
	all := stat.CPUTotal
	return time.Duration((all.User + all.Nice + all.System + all.IRQ + all.SoftIRQ) * float64(time.Second))
}

// cpuTime reads a process's CPU clock, which is finer than the ticks in /proc.
func cpuTime(e *cluster.Env, pid int) time.Duration {
	const schedulerClock = 2
	var now unix.Timespec
	e.Must(unix.ClockGettime(int32(^pid<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}
