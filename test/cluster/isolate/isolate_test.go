package isolate

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/test/cluster/loop"
)

const (
	litterVar = "ISOLATE_TEST_LITTER"
	// litterName is the name of each thing that the payload leaves lying about.
	litterName = "isolate-test-litter"
)

func TestMain(m *testing.M) {
	if os.Getenv(litterVar) != "" {
		Enter(func(varLib string) error {
			_, err := fmt.Println(varLib)
			return err
		})
		exit(7, litter())
	}
	RelayToGuest()
	os.Exit(m.Run())
}

// litter does to its surroundings what a node does, and waits for its input to end.
func litter() error {
	freezer, state, frozen := filepath.Join(cgroupRoot, "freezer", litterName), "freezer.state", "FROZEN"
	if CgroupV2() {
		freezer, state, frozen = filepath.Join(cgroupRoot, litterName), "cgroup.freeze", "1"
	}
	orphan := exec.Command("sleep", "1000")
	orphan.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := orphan.Start(); err != nil {
		return err
	}
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("the link %s is in reach", link.Name)
		}
	}
	if err := errors.Join(
		os.Mkdir(freezer, 0o755),
		write(freezer, "cgroup.procs", fmt.Sprint(orphan.Process.Pid)),
		write(freezer, state, frozen),
		write("/run", litterName, ""),
		write("/var/log", litterName, ""),
		os.Mkdir("/var/lib/"+litterName, 0o755),
		unix.Mount(litterName, "/var/lib/"+litterName, "tmpfs", 0, ""),
		// The value must not reach the kernel, which would refuse this one.
		write("/proc/sys/vm", "overcommit_memory", "99"),
		litterLoops(),
	); err != nil {
		return err
	}
	fmt.Println("littered")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// litterLoops attaches a file, and holds its device open with a second one, as the kubelet does.
func litterLoops() error {
	file := filepath.Join(loop.Dir, os.Getenv(litterVar))
	if err := errors.Join(os.Mkdir(loop.Dir, 0o755), os.WriteFile(file, make([]byte, 4096), 0o600)); err != nil {
		return err
	}
	device, err := loop.Attach(file)
	if err == nil {
		_, err = loop.Attach(string(device))
	}
	return err
}

func attached(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(loop.Attached())), func(file string) bool { return strings.Contains(file, name) })
}

func TestLeavesTheHostAsItWas(t *testing.T) {
	NeedRoot(t)
	for name, test := range map[string]struct {
		signal syscall.Signal // for the whole process group, as a terminal sends it
		status int
	}{
		"exit":    {0, 7},
		"Ctrl-C":  {syscall.SIGINT, 130},
		"hang-up": {syscall.SIGHUP, 129},
		"kill -9": {syscall.SIGKILL, 137},
	} {
		t.Run(name, func(t *testing.T) {
			hostname, disk := check(os.Hostname()), rand.Text()
			cmd := exec.Command(os.Args[0])
			cmd.Env, cmd.Stderr = append(os.Environ(), litterVar+"="+disk), os.Stderr
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			input, output := check(cmd.StdinPipe()), bufio.NewReader(check(cmd.StdoutPipe()))
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			dir := strings.TrimSpace(check(output.ReadString('\n')))
			if line, err := output.ReadString('\n'); line != "littered\n" {
				t.Fatalf("the payload printed %q: %v", line, err)
			}

			own := append(check(cgroupDirs(filepath.Base(dir))), dir)
			if got := present(own...); len(got) != len(own) {
				t.Errorf("of %v, only %v exist while the payload runs", own, got)
			}
			if got := present("/run/"+litterName, "/var/log/"+litterName, "/var/lib/"+litterName,
				filepath.Join(cgroupRoot, litterName), filepath.Join(cgroupRoot, "freezer", litterName)); len(got) > 0 {
				t.Errorf("the host has %v", got)
			}
			if strings.Contains(string(check(os.ReadFile("/proc/self/mountinfo"))), litterName) {
				t.Error("the host has the payload's mount")
			}
			if got := check(os.Hostname()); got != hostname {
				t.Errorf("the host's name has changed from %s to %s", hostname, got)
			}

			if !attached(disk) {
				t.Error("the payload has no loop device")
			}

			if test.signal == 0 {
				_ = input.Close()
			} else if err := syscall.Kill(-cmd.Process.Pid, test.signal); err != nil {
				t.Fatal(err)
			}
			_ = cmd.Wait()
			if got := shellStatus(cmd.ProcessState.Sys().(syscall.WaitStatus)); got != test.status {
				t.Errorf("the exit status is %d, want %d", got, test.status)
			}
			// Only a killed caller cannot wait for the janitor. A cgroup that has gone held no process.
			for deadline := time.Now().Add(sweepTimeout); len(present(own...)) > 0; time.Sleep(20 * time.Millisecond) {
				if test.signal != syscall.SIGKILL || time.Now().After(deadline) {
					t.Fatalf("left behind: %v", present(own...))
				}
			}
			// A device goes when it is last closed, and any process of the machine may be looking at it.
			for deadline := time.Now().Add(sweepTimeout); attached(disk); time.Sleep(20 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("loop devices are left: %v", loop.Attached())
				}
			}
		})
	}
}

func present(paths ...string) (found []string) {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			found = append(found, path)
		}
	}
	return found
}

func check[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTellsWhichPathsAreOutOfSight(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("/var/lib/dpkg", link); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"/var/lib/ci/.cache/runc": "/var/lib", link: "/var/lib", "/opt/../run/etcd": "/run", "/var/library/etcd": "", "/usr/bin/env": "",
	} {
		if dir, hidden := Hides(path); dir != want || hidden != (want != "") {
			t.Errorf("Hides(%q) = %q, %t, want %q", path, dir, hidden, want)
		}
	}
}
