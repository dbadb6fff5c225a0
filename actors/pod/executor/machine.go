package executor

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/cri/podspec"
)

// WithMachine completes a Node that has the layout, the settings, Memory and
// CgroupV2. Swap accounting shows only once there is a cgroup, so the machine is
// read at the first call, and not before.
func WithMachine(node podspec.Node) func() podspec.Node {
	return sync.OnceValue(func() podspec.Node {
		var info unix.Sysinfo_t
		_ = unix.Sysinfo(&info) // only a bad address can fail it
		node.Swap = int64(info.Totalswap) * int64(info.Unit)
		return readMachine("/", node)
	})
}

// readMachine adds to node what the kernel's files under root say of the machine.
func readMachine(root string, node podspec.Node) podspec.Node {
	find := func(pattern string) []string {
		found, _ := fs.Glob(os.DirFS(root), pattern) // fails only on a malformed pattern
		return found
	}
	swap := "sys/fs/cgroup/memory/memory.memsw.limit_in_bytes"
	if node.CgroupV2 {
		swap = "sys/fs/cgroup/*/memory.swap.max" // the root has none
	}
	node.SwapAccounting = len(find(swap)) > 0

	for _, dir := range find("sys/kernel/mm/hugepages/hugepages-*kB") {
		var kilobytes int64
		if _, err := fmt.Sscanf(path.Base(dir), "hugepages-%dkB", &kilobytes); err == nil {
			node.HugePageSizes = append(node.HugePageSizes, kilobytes<<10)
		}
	}
	// These counters would tell a container what its neighbours compute.
	for _, dir := range find("sys/devices/system/cpu/cpu[0-9]*/thermal_throttle") {
		node.AlsoMasked = append(node.AlsoMasked, "/"+dir)
	}
	return node
}

// AppArmorEnabled reports whether this machine enforces AppArmor profiles.
func AppArmorEnabled() bool {
	if _, err := os.Stat("/sys/kernel/security/apparmor"); err != nil {
		return false
	}
	enabled, err := os.ReadFile("/sys/module/apparmor/parameters/enabled")
	return err == nil && strings.HasPrefix(string(enabled), "Y")
}

var seLinuxEnabled = sync.OnceValue(func() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
})

func SELinuxEnabled() bool { return seLinuxEnabled() }
