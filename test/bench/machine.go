package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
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
	return fmt.Sprintf("%d × %s, Linux %s, cgroup %s, store on %s, Kubernetes %s, %s", runtime.NumCPU(), procField(e, "/proc/cpuinfo", "model name"),
		info.KernelVersion, cgroups, storeFileSystem(e), version.GitVersion, info.ContainerRuntimeVersion)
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

func residentMiB(e *cluster.Env, pid int) float64 {
	kiB, err := strconv.ParseFloat(strings.TrimSuffix(procField(e, fmt.Sprintf("/proc/%d/status", pid), "VmRSS"), " kB"), 64)
	e.Must(err)
	return kiB / 1024
}

// cpuTime reads a process's CPU clock, which is finer than the ticks in /proc.
func cpuTime(e *cluster.Env, pid int) time.Duration {
	const schedulerClock = 2
	var now unix.Timespec
	e.Must(unix.ClockGettime(int32(^pid<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}
