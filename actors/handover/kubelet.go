package handover

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// ownSocketName is the name to which resizelet binds the pod-resources socket, before it
// gives it the kubelet's. The kernel tells every client the name that was bound, so the
// two agents differ even across PID namespaces, and when one is too stuck to answer.
const ownSocketName = ".resizelet"

func podResourcesSocket(rootDir string) string {
	return filepath.Join(rootDir, "pod-resources", "kubelet.sock")
}

// KubeletPID finds the kubelet that runs on a root dir, by the socket that every
// kubelet serves there. The ID is 0 for one in another PID namespace.
func KubeletPID(rootDir string) (pid int, running bool) {
	conn, err := net.DialTimeout("unix", podResourcesSocket(rootDir), time.Second)
	if err != nil {
		return 0, false
	}
	defer func() { _ = conn.Close() }() // nothing was sent
	if filepath.Base(conn.RemoteAddr().String()) == ownSocketName {
		return 0, false
	}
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

// ListenPodResources takes that socket in such a way that KubeletPID finds no kubelet.
// Its directory is kept, since clients mount it. Closing leaves the file, which by then
// may be a kubelet's.
func ListenPodResources(rootDir string) (net.Listener, error) {
	path := podResourcesSocket(rootDir)
	if pid, running := KubeletPID(rootDir); running {
		return nil, fmt.Errorf("the kubelet (process %d) serves %s", pid, path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	bound := filepath.Join(filepath.Dir(path), ownSocketName)
	if err := os.Remove(bound); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: bound})
	if err != nil {
		return nil, err
	}
	if err := os.Rename(bound, path); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	listener.SetUnlinkOnClose(false)
	return listener, nil
}
