package volume

import (
	"context"
	"os"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/source/objects"
)

// stuckCSI is a CSI actor whose volumes stay where the test puts them.
type stuckCSI struct{ status plan.Status }

func (*stuckCSI) Want(csi.Spec)                            {}
func (*stuckCSI) Release(context.Context, types.UID) error { return nil }
func (*stuckCSI) Suspend(types.UID)                        {}
func (*stuckCSI) Resume(types.UID)                         {}
func (s *stuckCSI) Status(csi.Spec) (csi.Status, error)    { return csi.Status{Status: s.status}, nil }

func TestTokensAreRefreshedWhateverADriverDoes(t *testing.T) {
	n, driver := newNode(t), &stuckCSI{}
	n.opts.CSI = driver
	pod := newPod("p", "name: disk, csi: {driver: d}", "name: v, projected: {sources: [{serviceAccountToken: {path: token}}]}")
	dir := n.opts.Layout.Pod("p")
	n.must(os.MkdirAll(dir+"/"+containersDir, dirMode))
	for _, step := range []struct {
		name   string
		status plan.Status
		ready  bool
	}{
		{"the kubelet has mounted it, and the driver is away", plan.Status{Mounted: true, Wait: plan.ForRegistration}, true},
		{"the machine has rebooted, and the driver hangs", plan.Status{Wait: plan.ForCall}, false},
		{"the daemon died during the call", plan.Status{Mounted: true, Wait: plan.ForCall}, false},
		{"it is published", plan.Status{Mounted: true, Published: true}, true},
		{"the daemon has restarted, and the driver fails", plan.Status{Mounted: true, Wait: plan.ForCall, Failure: "no"}, true},
	} {
		driver.status, n.api.token = step.status, objects.Token{Value: step.name}
		if result, err := n.Sync(t.Context(), Input{Pod: pod}); result.Ready != step.ready {
			t.Errorf("%s: got %+v, %v", step.name, result, err)
		}
		n.wantFile(dir+"/volumes/kubernetes.io~projected/v/token", step.name)
	}
}

func TestSuspendRemovesTheSubPathsOfCSIVolumes(t *testing.T) {
	n := newNode(t)
	n.opts.CSI = &stuckCSI{}
	dir := podDir(n.opts.Layout.Pod("p"))
	plugins := map[string]string{"disk": csi.Plugin, "scratch": emptyDirPlugin}
	for name, plugin := range plugins {
		n.must(os.MkdirAll(dir.join(volumesDir, plugin, name), dirMode))
		n.must(os.MkdirAll(dir.mountPath(name, "main", 0), dirMode))
	}
	n.must(n.Suspend("p"))
	for name, plugin := range plugins {
		if kept, pinned := exists(dir.join(volumesDir, plugin, name)), exists(dir.mountPath(name, "main", 0)); !kept || pinned == (plugin == csi.Plugin) {
			t.Errorf("%s: the volume is kept: %v; its subPath: %v", name, kept, pinned)
		}
	}
}
