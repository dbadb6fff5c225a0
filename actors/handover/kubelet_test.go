package handover

import (
	"net"
	"os"
	"testing"
)

func TestOnlyAKubeletsSocketCounts(t *testing.T) {
	root := t.TempDir()
	own, err := ListenPodResources(root)
	if err != nil {
		t.Fatal(err)
	}
	if pid, running := KubeletPID(root); running {
		t.Errorf("resizelet passes for a kubelet with the ID %d", pid)
	}
	if err := os.Remove(podResourcesSocket(root)); err != nil {
		t.Fatal(err)
	}
	kubelet, err := net.Listen("unix", podResourcesSocket(root))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = kubelet.Close() }()
	_ = own.Close()
	if _, err := ListenPodResources(root); err == nil {
		t.Error("a running kubelet's socket was taken")
	}
	if pid, running := KubeletPID(root); !running || pid != os.Getpid() {
		t.Errorf("the kubelet is %d, running: %t", pid, running)
	}
}
