package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// refreshPeriod is how often the slow-moving facts are read again: the machine's
// size, its addresses and the images.
const refreshPeriod = time.Minute

var hostFS = os.DirFS("/")

// machine is what the kernel says about the host. Sizes are in bytes.
type machine struct {
	cpus, memory, swap, storage int64
	hugePages                   v1.ResourceList
	maxPIDs                     int64 // zero if unknown

	machineID, systemUUID, bootID string
	kernel, osImage               string
	addresses                     []v1.NodeAddress
}

// watchMachine notices huge pages, disks and addresses that change under a
// running daemon.
func (a *Actor) watchMachine(ctx context.Context) {
	hasAddress := len(a.Current().HostIPs) > 0 || a.opts.ExternalCloud
	for {
		period := refreshPeriod
		if !hasAddress {
			period = a.opts.CheckPeriod // at boot the network may come up after the daemon
		}
		if !backoff.Sleep(ctx, period) {
			return
		}
		m, err := readMachine(hostFS, a.opts.RootDir)
		if err != nil {
			a.opts.Log.Warn("Cannot read the machine's size", "err", err)
			continue
		}
		m.addresses, err = findAddresses(ctx, a.opts.Settings)
		if hasAddress = err == nil; !hasAddress {
			a.opts.Log.Warn("Cannot find the node's address", "err", err)
		}
		a.machine.Put(m)
	}
}

func readMachine(host fs.FS, rootDir string) (machine, error) {
	m := machine{
		machineID: firstText(host, "etc/machine-id", "var/lib/dbus/machine-id"),
		systemUUID: firstText(host, "sys/class/dmi/id/product_uuid", "proc/device-tree/system-id",
			"proc/device-tree/vm,uuid", "etc/machine-id"),
		bootID:  firstText(host, "proc/sys/kernel/random/boot_id"),
		kernel:  firstText(host, "proc/sys/kernel/osrelease"),
		osImage: "Unknown",
	}
	if name, ok := field(firstText(host, "etc/os-release", "usr/lib/os-release"), "PRETTY_NAME="); ok {
		m.osImage = strings.Trim(name, `"'`)
	}

	cpus, err := cpuset.Parse(firstText(host, "sys/devices/system/cpu/online"))
	if err != nil || cpus.IsEmpty() {
		return m, errors.New("/sys/devices/system/cpu/online lists no CPU")
	}
	m.cpus = int64(cpus.Size())

	meminfo := firstText(host, "proc/meminfo")
	if m.memory = kibibytes(meminfo, "MemTotal:"); m.memory == 0 {
		return m, errors.New("/proc/meminfo has no MemTotal")
	}
	m.swap = kibibytes(meminfo, "SwapTotal:")
	m.hugePages = readHugePages(host, hugePagesDir)
	m.maxPIDs = min(number(firstText(host, "proc/sys/kernel/pid_max")), number(firstText(host, "proc/sys/kernel/threads-max")))
	m.storage, err = fileSystemSize(rootDir)
	return m, err
}

const hugePagesDir = "sys/kernel/mm/hugepages"

func readHugePages(host fs.FS, parent string) v1.ResourceList {
	pools := v1.ResourceList{}
	dirs, _ := fs.Glob(host, parent+"/hugepages-*kB") // the pattern is valid
	for _, dir := range dirs {
		size := 1024 * number(strings.TrimSuffix(strings.TrimPrefix(path.Base(dir), "hugepages-"), "kB"))
		name := v1.ResourceHugePagesPrefix + resource.NewQuantity(size, resource.BinarySI).String()
		pages := number(firstText(host, path.Join(dir, "nr_hugepages")))
		pools[v1.ResourceName(name)] = *resource.NewQuantity(size*pages, resource.BinarySI)
	}
	return pools
}

// fileSystemSize measures the file system that dir is on, or will be made on.
func fileSystemSize(dir string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return fileSystemSize(parent)
	}
	if err != nil {
		return 0, fmt.Errorf("measure the file system of %s: %w", dir, err)
	}
	return int64(stat.Blocks) * stat.Frsize, nil
}

// firstText is the content of the first of the files that has any.
func firstText(host fs.FS, names ...string) string {
	for _, name := range names {
		data, _ := fs.ReadFile(host, name) // an unreadable file counts as empty
		if text := strings.Trim(string(data), " \t\n\x00"); text != "" {
			return text
		}
	}
	return ""
}

// field is the rest of the first line that starts with prefix.
func field(text, prefix string) (string, bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest), true
		}
	}
	return "", false
}

func kibibytes(meminfo, prefix string) int64 {
	value, _ := field(meminfo, prefix)
	return 1024 * number(strings.TrimSuffix(value, " kB"))
}

// number is zero for anything that is not one.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
