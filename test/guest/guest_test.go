package guest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{Guest: true, BothAgents: true})
}

// On a machine with cgroup v2 and systemd the harness confines itself in
// another way than on cgroup v1, so a whole cluster is run inside the guest.
func TestTheDemoLeavesAV2HostAsItWas(t *testing.T) {
	e := cluster.New(t)
	if got := e.InGuest("stat --file-system --format=%T /sys/fs/cgroup; cat /proc/1/comm"); got != "cgroup2fs\nsystemd\n" {
		t.Errorf("the guest has %q", got)
	}
	cache, err := tools.Open()
	e.Must(err)
	dir := e.TempDir()
	e.Must(cache.Build("./test/demo", dir+"/demo"))
	e.Must(e.Guest.Copy(e.Ctx, dir, "/opt", "demo"))
	e.Must(e.Guest.Copy(e.Ctx, cluster.Dir+"/bin", "/opt/programs", "etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"))
	// The demo's cluster has a /var/lib of its own, which hides this directory.
	e.InGuest("cp " + cluster.Dir + "/bin/* /opt/programs")

	const snapshot = `find /sys/fs/cgroup -name 'kubepods*' -o -name 'resizelet*'; findmnt --list --output TARGET | sort
		ip -brief link; ls /var/tmp /var/lib; sysctl vm.overcommit_memory kernel.panic`
	before := e.InGuest(snapshot)
	var out strings.Builder
	status, err := e.Guest.Stream(e.Ctx, fmt.Sprintf("AGENT=%s RESIZELET_PATIENCE=10m RESIZELET_BINARY=/opt/programs/resizelet RESIZELET_PROGRAMS=/opt/programs:/usr/bin:/usr/sbin /opt/demo",
		cluster.DefaultAgent()), strings.NewReader(""), &out)
	t.Log(out.String())
	if err != nil || status != 0 {
		t.Errorf("the demo ended with status %d: %v", status, err)
	}
	if diff := cmp.Diff(before, e.InGuest(snapshot)); diff != "" {
		t.Errorf("the demo has changed the machine:\n%s", diff)
	}
}
