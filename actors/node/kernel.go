package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/cgroups/v3"
)

// kernelSettings are the ones that the kubelet makes at each start, and so the
// ones that workloads have been tried with. A reboot forgets them.
var kernelSettings = []struct {
	name  string
	value int64
	// orMore says that a larger value serves as well.
	orMore bool
}{
	// Limits decide who gets memory, so a large process may fork or reserve a heap.
	{name: "vm.overcommit_memory", value: 1},
	{name: "vm.panic_on_oom", value: 0},
	// A broken kernel reboots, and does not limp on with its pods.
	{name: "kernel.panic", value: 10},
	{name: "kernel.panic_on_oops", value: 1},
	// Each container takes a keyring.
	{name: "kernel.keys.root_maxkeys", value: 1_000_000, orMore: true},
	{name: "kernel.keys.root_maxbytes", value: 25_000_000, orMore: true},
}

// CheckKernel lists the ways in which this machine is one that the settings forbid
// running on. It changes nothing.
func (s Settings) CheckKernel() error {
	var errs []error
	// The first line is a heading.
	if s.FailSwapOn && strings.Contains(firstText(hostFS, "proc/swaps"), "\n") {
		errs = append(errs, errors.New("swap is on, and failSwapOn is true: turn swap off, or set failSwapOn to false"))
	}
	if s.FailCgroupV1 && cgroups.Mode() != cgroups.Unified {
		errs = append(errs, errors.New("the machine has cgroup v1, and failCgroupV1 is true: boot with cgroup v2, or set failCgroupV1 to false"))
	}
	if s.ProtectKernel {
		errs = append(errs, tuneKernel("/proc/sys", true))
	}
	return errors.Join(errs...)
}

// tuneKernel makes the settings beneath procSys, or if protect is set only
// reports those that differ.
func tuneKernel(procSys string, protect bool) error {
	var errs []error
	for _, s := range kernelSettings {
		file := filepath.Join(procSys, strings.ReplaceAll(s.name, ".", "/"))
		text, err := os.ReadFile(file)
		switch now := number(strings.TrimSpace(string(text))); {
		case errors.Is(err, fs.ErrNotExist): // the kernel was built without it
		case err != nil:
			errs = append(errs, err)
		case now == s.value || s.orMore && now > s.value:
		case protect:
			errs = append(errs, fmt.Errorf("%s is %d, not %d, and protectKernelDefaults is true: set it with sysctl", s.name, now, s.value))
		default:
			errs = append(errs, os.WriteFile(file, fmt.Append(nil, s.value), 0o644))
		}
	}
	return errors.Join(errs...)
}
