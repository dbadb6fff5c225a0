package takeover_test

import (
	"testing"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestTheLabelGoesWithAHandbackAndNotWithAStop(t *testing.T) {
	r := newRig(t)
	wantLabel := func(when, want string) {
		t.Helper()
		if got := r.Node().Labels["resizelet.io/agent"]; got != want {
			t.Errorf("%s the label is %q, want %q", when, got, want)
		}
		if key := r.Node().Annotations[costapi.ServingKey]; (key == "") != (want == "") {
			t.Errorf("%s the published key is %q", when, key)
		}
	}
	r.start(cluster.Resizelet)
	r.wantCommand(1, "resizelet is running", "--unlabel-node")
	r.StopAgent()
	wantLabel("after a stop", "resizelet")

	r.start(cluster.Resizelet)
	r.KillAgent()
	r.KillAPIServer()
	r.wantCommand(1, "from the Node "+cluster.NodeName, "--unlabel-node")
	r.StartAPIServer()
	r.start(cluster.Kubelet)
	for range 2 {
		r.wantCommand(0, "", "--unlabel-node", "--node-ip=nonsense")
		wantLabel("under the kubelet", "")
	}
}
