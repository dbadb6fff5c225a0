package handover

import (
	"net"
	"path/filepath"
	"syscall"
	"time"
)

// KubeletPID finds the kubelet that runs on a root dir, by the socket that every
// kubelet serves there. The ID is 0 for one in another PID namespace.
func KubeletPID(rootDir string) (pid int, running bool) {
	conn, err := net.DialTimeout("unix", filepath.Join(rootDir, "pod-resources", "kubelet.sock"), time.Second)
	if err != nil {
		return 0, false
	}
	defer func() { _ = conn.Close() }() // nothing was sent
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if peer, err := syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
					pid = int(peer.Pid)
				}
			})
		}
	}
	return pid, true
}
