// Package guest is an emulated Debian 13 machine with cgroup v2, systemd as
// PID 1 and containerd 1.7: what users run and a build machine may lack. It is
// many times slower than the host, so nothing can be timed there.
package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

const (
	// IP is the guest's address.
	IP = "10.244.254.2"
	// Hostname is the guest's name, and so the node's.
	Hostname = "testnode"

	hostIP    = "10.244.254.1"
	shellPort = "2323"
	tap       = "guest0"
	emulator  = "qemu-system-x86_64"
)

// Guest is a running guest. It ends with its PID namespace, and the changes to its disk are lost.
type Guest struct {
	consoleLog string
	exited     chan struct{}
	bootID     string
}

// Prepare fetches all that Boot needs. It is for the time before a network
// namespace is entered.
func Prepare() error {
	cache, err := tools.Open()
	if err != nil {
		return err
	}
	if _, err := cache.Find("busybox"); err != nil {
		return err
	}
	_, err = Install(cache)
	return err
}

// SharedVar is set by the command share, for the tests that it runs.
const SharedVar = "RESIZELET_GUEST_SHARED"

// Shared reports whether the guest, its namespaces and its control plane are up
// already, and other test packages use them before and after this one.
func Shared() bool { return os.Getenv(SharedVar) != "" }

// Machine is the guest's processors and memory, as QEMU's arguments. The zero one is TwoCPUs.
type Machine string

const (
	TwoCPUs Machine = "-smp 2"
	// TwoNUMANodes has CPUs 0-3 on node 0 and 4-7 on node 1. Each core has two threads, such as 2 and 3.
	TwoNUMANodes Machine = "-smp 8,sockets=2,cores=2,threads=2 -object memory-backend-ram,id=m0,size=2G -object memory-backend-ram,id=m1,size=2G " +
		"-numa node,nodeid=0,cpus=0-3,memdev=m0 -numa node,nodeid=1,cpus=4-7,memdev=m1"
)

// Boot starts the guest, unless it is Shared, and returns once it takes commands. The
// caller must be in the namespaces of package isolate, where the guest's link is made.
func Boot(ctx context.Context, consoleLog string, machine Machine) (*Guest, error) {
	if Shared() {
		g := &Guest{consoleLog: consoleLog}
		return g, g.awaitBoot(ctx)
	}
	cache, err := tools.Open()
	if err != nil {
		return nil, err
	}
	dir, err := Install(cache)
	program, qemuErr := cache.Find(emulator)
	busybox, busyboxErr := cache.Find("busybox")
	if err := errors.Join(err, qemuErr, busyboxErr); err != nil {
		return nil, err
	}
	// The emulator can use only one core, so it finishes last unless it gets all of that one.
	// This is the cgroup of the caller's namespaces. On v2 its weight is the host's to set.
	_ = os.WriteFile("/sys/fs/cgroup/cpu/cpu.shares", []byte("8192"), 0o644)
	console, err := os.Create(consoleLog)
	if err != nil {
		return nil, err
	}
	defer func() { _ = console.Close() }()

	g := &Guest{consoleLog: consoleLog, exited: make(chan struct{})}
	// With a thread for each processor, QEMU 7.2 can go on running code that the
	// kernel has just patched, and the kernel panics.
	// A newer processor's string instructions and page tables are slow to emulate, and a
	// program that is loaded at a random address is translated anew at each start.
	qemu := exec.Command(program, "-accel", "tcg,thread=single", "-cpu", "Westmere", "-m", "4G",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-snapshot",
		"-kernel", "vmlinuz", "-initrd", "initrd.img",
		"-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off fsck.mode=skip no_timer_check cryptomgr.notests "+
			"init_on_alloc=0 audit=0 nowatchdog tsc=reliable norandmaps",
		"-drive", "file=disk.img,format=raw,if=virtio",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+tap, "-device", "virtio-net-pci,netdev=net,romfile=")
	qemu.Args = append(qemu.Args, strings.Fields(string(cmp.Or(machine, TwoCPUs)))...)
	for _, firmware := range []string{"qemu", "seabios"} {
		qemu.Args = append(qemu.Args, "-L", filepath.Join(cache.DebianRoot("qemu-system-x86"), "usr/share", firmware))
	}
	qemu.Dir, qemu.Stdout, qemu.Stderr = dir, console, console
	qemu.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := qemu.Start(); err != nil {
		return nil, fmt.Errorf("start the emulator: %w", err)
	}
	go func() {
		_ = qemu.Wait()
		close(g.exited)
	}()
	// The link appears once the emulator has started.
	err = g.retry(ctx, func() error {
		return tools.Run(exec.Command(busybox, "ifconfig", tap, hostIP, "netmask", "255.255.255.252", "up"))
	})
	if err == nil {
		err = g.awaitBoot(ctx)
	}
	if err != nil {
		_ = qemu.Process.Kill() // fails only if it has exited
		return nil, err
	}
	return g, nil
}

// Reboot shuts the guest down in order, and returns once it is up again.
func (g *Guest) Reboot(ctx context.Context) error {
	if _, err := g.Run(ctx, "systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot"); err != nil {
		return err
	}
	return g.awaitBoot(ctx)
}

func (g *Guest) awaitBoot(ctx context.Context) error {
	return g.retry(ctx, func() error {
		// A connection that a shutdown cuts may never be closed.
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		id, err := g.Run(ctx, "cat /proc/sys/kernel/random/boot_id")
		if err != nil {
			return err
		}
		if id = strings.TrimSpace(id); id == g.bootID {
			return errors.New("the guest has not shut down")
		}
		g.bootID = id
		return nil
	})
}

func (g *Guest) retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(500 * time.Millisecond):
			continue
		case <-ctx.Done():
			err = errors.Join(ctx.Err(), err)
		case <-g.exited:
			err = errors.New("the emulator has exited")
		}
		return fmt.Errorf("wait for the guest: %w\n%s", err, g.console())
	}
}

func (g *Guest) console() string {
	text, _ := os.ReadFile(g.consoleLog)
	return "--- the end of the guest's console\n" + string(tools.Tail(text, 80))
}
