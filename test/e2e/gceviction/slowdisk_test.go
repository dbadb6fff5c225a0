package gceviction_test

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// syncGate makes fsync and fdatasync wait while it is locked, by seccomp's user
// notification. Unlike on a frozen filesystem, a process that waits can be killed.
type syncGate struct {
	sync.RWMutex
	waiting atomic.Int64
}

// start runs launch on a thread of its own, whose child processes are behind the gate.
func (g *syncGate) start(t *testing.T, launch func()) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the number of the call
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	var launched sync.WaitGroup
	launched.Go(func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with its filter
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
		if errno != 0 {
			t.Errorf("installing a seccomp filter: %v", errno)
			return
		}
		go g.serve(listener)
		launch()
	})
	if launched.Wait(); t.Failed() {
		t.FailNow()
	}
}

// serve ends when no process has the filter any more.
func (g *syncGate) serve(listener uintptr) {
	defer func() { _ = unix.Close(int(listener)) }()
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); err != nil {
			continue // a signal
		}
		if ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var call [10]uint64 // struct seccomp_notif, which begins with its ID
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue // the caller has had a signal, and will call again
		}
		g.waiting.Add(1)
		go func() {
			g.RLock()
			defer g.RUnlock()
			g.waiting.Add(-1)
			answer := struct {
				id, value    uint64
				errno, flags uint32
			}{id: call[0], flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
		}()
	}
}

// No sync of the agent's or containerd's returns until two pods have been killed.
func TestHungSyncsDelayNoEvictionForMemory(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet waits for the runtime to record each exit")
	e := cluster.New(t)
	e.StartAgent(cluster.Settings{})
	settings := cluster.Settings{Config: reserveAllBut(e, 60)}
	e.StopAgent()
	e.StopContainerd(syscall.SIGTERM)
	var gate syncGate
	gate.start(t, func() {
		e.StartContainerd()
		e.StartAgent(settings)
	})
	t.Cleanup(func() { e.StopContainerd(syscall.SIGTERM) }) // the harness starts one without the gate

	// They ignore SIGTERM, and each takes 40 MiB on SIGUSR1.
	create := func(name, class string) *v1.Pod {
		const script = `trap 'dd if=/dev/zero bs=40M count=1 | sleep 600 &' USR1; echo armed; while :; do sleep 600 & wait $!; done`
		pod := cluster.Pod(name, cluster.Container("main", script, ""))
		pod.Spec.PriorityClassName = class
		return e.Create(pod)
	}
	victims := []*v1.Pod{create("first", ""), create("second", "")}
	spared := create("spared", priorityClass(e))
	var groups []cluster.Cgroup
	for _, pod := range append(victims, spared) {
		pod = e.WaitReady(pod)
		e.WaitLog(pod, "main", "armed")
		groups = append(groups, e.ContainerCgroup(pod, "main"))
	}

	gate.Lock()
	open := sync.OnceFunc(gate.Unlock)
	defer open()
	for _, group := range groups {
		pid, err := strconv.Atoi(strings.Fields(group.Read("cgroup.procs"))[0])
		e.Must(errors.Join(err, unix.Kill(pid, unix.SIGUSR1)))
	}
	for i, pod := range victims {
		e.Eventually(pod.Name+" to be killed", func() error {
			if procs := contents(groups[i].File("cgroup.procs")); procs != "" {
				return fmt.Errorf("the cgroup has the processes %q", procs)
			}
			return nil
		})
	}
	if gate.waiting.Load() == 0 {
		t.Error("no sync was held up")
	}
	if strings.Contains(e.AgentLog(), "has not stopped in time") {
		t.Error("the second eviction waited for the first pod's clean-up")
	}
	open()
	for _, pod := range victims {
		waitEvicted(t, e, pod, "The node was low on resource: memory")
	}
	checkUntouched(t, e, spared)
}
