package cgroup

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// registering bounds the threads that wait in the kernel: each threshold takes an RCU grace period.
var registering = semaphore.NewWeighted(8)

// NotifyMemory sends on wake when the cgroup has to reclaim, and on v1 also when its usage
// crosses one of the thresholds. On v2 memory.high stands in for those. It sends once as
// soon as it listens, and events merge while nobody receives. It returns when ctx ends.
func (g Cgroup) NotifyMemory(ctx context.Context, thresholds []int64, wake chan<- struct{}) error {
	// Go's poller cannot wait for POLLPRI, but it can for an epoll instance that does.
	poll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(poll, true) // it fails only for a bad descriptor
	file := os.NewFile(uintptr(poll), "epoll")
	defer func() { _ = file.Close() }()

	source, kind, err := g.memoryEvents(ctx, thresholds)
	if err != nil {
		return g.orGone(err)
	}
	defer func() { _ = unix.Close(source) }()
	if err := unix.EpollCtl(poll, unix.EPOLL_CTL_ADD, source, &unix.EpollEvent{Events: kind | unix.EPOLLET}); err != nil {
		return os.NewSyscallError("epoll_ctl", err)
	}
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	for err == nil {
		select {
		case wake <- struct{}{}:
		case <-ctx.Done():
			return nil
		}
		err = conn.Read(func(fd uintptr) bool {
			var events [1]unix.EpollEvent
			n, _ := unix.EpollWait(int(fd), events[:], 0)
			return n > 0
		})
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// memoryEvents returns a descriptor, and the kind of event that it raises.
func (g Cgroup) memoryEvents(ctx context.Context, thresholds []int64) (fd int, kind uint32, err error) {
	if g.tree.unified {
		fd, err = unix.Open(g.file("memory.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		return fd, unix.EPOLLPRI, os.NewSyscallError("open memory.events", err)
	}
	if err := registering.Acquire(ctx, 1); err != nil {
		return 0, 0, err
	}
	defer registering.Release(1)
	if fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return 0, 0, os.NewSyscallError("eventfd", err)
	}
	err = g.register(fd, "memory.pressure_level", "low")
	for i := 0; err == nil && ctx.Err() == nil && i < len(thresholds); i++ {
		err = g.register(fd, "memory.usage_in_bytes", fmt.Sprint(thresholds[i]))
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, unix.EPOLLIN, err
}

// register has v1 signal an eventfd, until that is closed.
func (g Cgroup) register(eventfd int, name, argument string) error {
	fd, err := unix.Open(g.file(name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open "+name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	return writeFile(g.dir(memory)+"/cgroup.event_control", fmt.Sprintf("%d %d %s", eventfd, fd, argument))
}
