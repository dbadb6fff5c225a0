package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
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

// tuneKernel makes the settings beneath procSys, or if protect is set only
// reports those that differ.
func tuneKernel(procSys string, protect bool) error {
	var faults []error
	for _, s := range kernelSettings {
		file := filepath.Join(procSys, strings.ReplaceAll(s.name, ".", "/"))
		text, err := os.ReadFile(file)
		switch now := number(strings.TrimSpace(string(text))); {
		case errors.Is(err, fs.ErrNotExist): // the kernel was built without it
		case err != nil:
			faults = append(faults, err)
		case now == s.value || s.orMore && now > s.value:
		case protect:
			faults = append(faults, fmt.Errorf("%s is %d, not %d, and protectKernelDefaults is set", s.name, now, s.value))
		default:
			faults = append(faults, os.WriteFile(file, fmt.Append(nil, s.value), 0o644))
		}
	}
	return errors.Join(faults...)
}
