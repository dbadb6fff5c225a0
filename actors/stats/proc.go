package stats

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/cri/cgroup"
)

// host is the machine's size and age.
type host struct {
	memory int64
	swap   Availability
	booted time.Time
}

func readHost() (host, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return host{}, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return host{}, err
	}
	booted, err := bootTime()
	bytes := func(n *uint64) int64 { return int64(ptr.Deref(n, 0)) }
	return host{
		memory: bytes(info.MemTotalBytes),
		swap:   Availability{Available: bytes(info.SwapFreeBytes), Capacity: bytes(info.SwapTotalBytes)},
		booted: booted,
	}, err
}

var bootTime = sync.OnceValues(func() (time.Time, error) {
	var up unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &up)
	return time.Now().Add(-time.Duration(up.Nano())), err
})

var daemonStarted = time.Now()

// readSelf reads the daemon's process, since its cgroup may hold others.
func readSelf() (Counters, error) {
	process, err := procfs.Self()
	if err != nil {
		return Counters{}, err
	}
	s, err := process.Stat()
	resident := uint64(s.ResidentMemory())
	return Counters{ID: "self", At: time.Now(), Stats: cgroup.Stats{
		CPU:   time.Duration(s.CPUTime() * float64(time.Second)),
		Usage: resident, WorkingSet: resident, RSS: resident,
		PageFaults: uint64(s.MinFlt + s.MajFlt), MajorFaults: uint64(s.MajFlt),
	}}, err
}

// readPIDs counts threads, since each takes a process ID.
func readPIDs() (Availability, error) {
	var (
		load                          string
		running, inUse, pids, threads int64
	)
	if err := errors.Join(
		scan("/proc/loadavg", "%s %s %s %d/%d", &load, &load, &load, &running, &inUse),
		scan("/proc/sys/kernel/pid_max", "%d", &pids),
		scan("/proc/sys/kernel/threads-max", "%d", &threads),
	); err != nil {
		return Availability{}, err
	}
	limit := min(pids, threads)
	return Availability{Available: limit - inUse, Capacity: limit}, nil
}

func scan(path, format string, into ...any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if _, err := fmt.Sscanf(string(text), format, into...); err != nil {
		return fmt.Errorf("parse %s: %w", path, err)
	}
	return nil
}

// readDevices reads the network namespace of a process, less the loopback and
// the host's ends of pods' links.
func readDevices(pid int) (procfs.NetDev, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	devices, err := process.NetDev()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(devices, func(name string, _ procfs.NetDevLine) bool { return name == "lo" || strings.HasPrefix(name, "veth") })
	return devices, nil
}

func describeNetwork(devices procfs.NetDev) *statsapi.NetworkStats {
	if devices == nil {
		return nil
	}
	network := &statsapi.NetworkStats{Time: metav1.Now()}
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		d := devices[name]
		counters := statsapi.InterfaceStats{Name: name, RxBytes: &d.RxBytes, RxErrors: &d.RxErrors, TxBytes: &d.TxBytes, TxErrors: &d.TxErrors}
		network.Interfaces = append(network.Interfaces, counters)
		if name == "eth0" {
			network.InterfaceStats = counters
		}
	}
	return network
}
