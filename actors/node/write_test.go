package node

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/mailbox"
)

// olderAPI keeps one Node, and drops declaredFeatures as Kubernetes 1.34 does.
type olderAPI struct {
	apiclient.NodeInterface
	node           *v1.Node
	down           bool
	writes, failed int
}

func (o *olderAPI) Get(context.Context, string, metav1.GetOptions) (*v1.Node, error) {
	switch {
	case o.down:
		o.failed++
		return nil, errors.New("connection refused")
	case o.node == nil:
		return nil, apierrors.NewNotFound(v1.Resource("nodes"), "lab")
	default:
		return o.node.DeepCopy(), nil
	}
}

func (o *olderAPI) Create(_ context.Context, node *v1.Node, _ metav1.CreateOptions) (*v1.Node, error) {
	o.writes++
	o.node = node.DeepCopy()
	o.node.UID, o.node.ResourceVersion, o.node.Status.DeclaredFeatures = "uid", strconv.Itoa(o.writes), nil
	return o.node.DeepCopy(), nil
}

func (o *olderAPI) Patch(ctx context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1.Node, error) {
	node, err := o.Get(ctx, "", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(node)
	if err != nil {
		return nil, err
	}
	if text, err = strategicpatch.StrategicMergePatch(text, patch, node); err != nil {
		return nil, err
	}
	var patched v1.Node
	if err := json.Unmarshal(text, &patched); err != nil {
		return nil, err
	}
	return o.Create(ctx, &patched, metav1.CreateOptions{})
}

// rig drives an Actor's writes by hand, on a clock of its own.
type rig struct {
	*Actor
	api *olderAPI
	now time.Time
}

var healthy = RuntimeState{Checked: true, Name: "containerd", Health: Readiness{Ready: true}, Network: Readiness{Ready: true}}

func newRig(api *olderAPI) *rig {
	settings := Settings{Name: "lab", Register: true, MaxPods: 10, ReportPeriod: 5 * time.Minute}
	return &rig{api: api, now: time.Unix(1e9, 0), Actor: &Actor{
		opts:     Options{Settings: settings, Log: slog.New(slog.DiscardHandler), Recorder: &record.FakeRecorder{}},
		nodes:    api,
		lease:    &leaseKeeper{start: func() {}},
		podCIDRs: mailbox.NewLatest[string](),
		facts:    facts{Settings: settings, features: []string{"New"}, runtime: healthy, machine: machine{cpus: 2, memory: 1 << 30}, contributions: map[Source]Contribution{}},
	}}
}

// pass lets time go by, and returns how many writes landed.
func (r *rig) pass(d time.Duration) int {
	before := r.api.writes
	for end := r.now.Add(d); r.now.Before(end); r.now = r.now.Add(writeGap) {
		if write := r.nextWrite(r.now); write != nil {
			r.finishWrite(write(context.Background()), r.now)
		}
	}
	return r.api.writes - before
}

func (r *rig) contribute(kind v1.NodeConditionType, status v1.ConditionStatus) {
	r.facts.contributions[Source(kind)] = Contribution{Conditions: []v1.NodeCondition{{Type: kind, Status: status}}}
}

func (r *rig) status(kind v1.NodeConditionType) v1.ConditionStatus {
	return condition(r.api.node, kind).Status
}

func TestWritesOnlyChangesAndReports(t *testing.T) {
	r := newRig(&olderAPI{})
	if n := r.pass(time.Second); n < 1 || n > 2 {
		t.Errorf("registering took %d writes", n)
	}
	since := condition(r.api.node, v1.NodeReady).LastTransitionTime
	equal(t, "writes while nothing changes", r.pass(4*time.Minute), 0)
	equal(t, "reports", r.pass(2*time.Minute), 1)
	r.contribute(v1.NodeDiskPressure, v1.ConditionTrue)
	equal(t, "writes for a change", r.pass(time.Second), 1)
	equal(t, "disk pressure", r.status(v1.NodeDiskPressure), v1.ConditionTrue)
	equal(t, "Ready since", condition(r.api.node, v1.NodeReady).LastTransitionTime, since)
}

func TestEachSourceKeepsItsOwnConditions(t *testing.T) {
	r := newRig(&olderAPI{})
	r.contribute("First", v1.ConditionTrue)
	r.contribute("Second", v1.ConditionTrue)
	r.pass(time.Second)
	before := condition(r.api.node, "Second")
	r.pass(time.Minute)
	r.contribute("First", v1.ConditionFalse)
	equal(t, "writes", r.pass(time.Second), 1)
	after := condition(r.api.node, "Second")
	equal(t, "the changed condition", r.status("First"), v1.ConditionFalse)
	equal(t, "the other", after.Status, v1.ConditionTrue)
	equal(t, "its transition", after.LastTransitionTime, before.LastTransitionTime)
	equal(t, "its heartbeat is newer", after.LastHeartbeatTime.After(before.LastHeartbeatTime.Time), true)
}

func TestReadyOutlastsRestarts(t *testing.T) {
	r := newRig(&olderAPI{})
	r.pass(time.Second)

	r = newRig(r.api)
	r.facts.runtime = RuntimeState{}
	equal(t, "writes before the runtime has been asked", r.pass(time.Minute), 0)
	r.facts.runtime = r.facts.runtime.silent(errors.New("no socket"), r.now)
	r.pass(runtimeGrace - time.Second)
	equal(t, "Ready within the grace", r.status(v1.NodeReady), v1.ConditionTrue)
	r.pass(2 * time.Second)
	equal(t, "Ready after it", r.status(v1.NodeReady), v1.ConditionFalse)
	r.facts.runtime = healthy
	r.pass(time.Second)
	equal(t, "Ready once the runtime is back", r.status(v1.NodeReady), v1.ConditionTrue)
}

func TestBacksOffAndRecovers(t *testing.T) {
	r := newRig(&olderAPI{down: true})
	r.pass(time.Minute)
	if r.api.failed < 8 || r.api.failed > 16 {
		t.Errorf("%d tries in a minute", r.api.failed)
	}
	r.api.down = false
	r.pass(maxBackoff + writeGap)
	equal(t, "Ready", r.status(v1.NodeReady), v1.ConditionTrue)
}

func TestDeletedNodeIsKeptAgainOnceSomeoneMakesIt(t *testing.T) {
	r := newRig(&olderAPI{})
	r.pass(time.Second)
	r.api.node = nil
	r.observe(nil)
	equal(t, "writes", r.pass(time.Minute), 0)
	r.api.node = &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "lab", UID: "new", ResourceVersion: "9"}}
	r.pass(maxBackoff + time.Second)
	equal(t, "Ready", r.status(v1.NodeReady), v1.ConditionTrue)
}

func TestWriteKeepsWhatItHasNotSeen(t *testing.T) {
	r := newRig(&olderAPI{})
	address := func(ip string) v1.NodeAddress { return v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip} }
	r.facts.machine.addresses = []v1.NodeAddress{address("10.0.0.1")}
	r.pass(time.Second)
	r.api.node.Labels["team"] = "a"
	r.api.node.Status.Conditions = append(r.api.node.Status.Conditions, v1.NodeCondition{Type: "Other", Status: v1.ConditionTrue})

	r.contribute(v1.NodeMemoryPressure, v1.ConditionTrue)
	r.facts.machine.addresses = []v1.NodeAddress{address("fd00::1"), address("10.0.0.1")}
	equal(t, "writes", r.pass(time.Second), 1)
	equal(t, "addresses", r.api.node.Status.Addresses, r.facts.machine.addresses)
	equal(t, "label", r.api.node.Labels["team"], "a")
	equal(t, "condition", r.status("Other"), v1.ConditionTrue)
}

func TestStaleWatchChangesNothing(t *testing.T) {
	r := newRig(&olderAPI{})
	r.pass(time.Second)
	stale := r.api.node.DeepCopy()
	r.contribute(v1.NodePIDPressure, v1.ConditionTrue)
	r.pass(time.Second)
	r.observe(stale)
	equal(t, "writes", r.pass(time.Second), 0)
}

// After a partition the watch is behind, and the node controller has given up on the node.
func TestRepairsWhatAWriteReveals(t *testing.T) {
	r := newRig(&olderAPI{})
	r.pass(time.Second)
	setCondition(&r.api.node.Status, v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown}, r.now)
	r.contribute(v1.NodeDiskPressure, v1.ConditionTrue)
	r.pass(time.Second)
	equal(t, "Ready", r.status(v1.NodeReady), v1.ConditionTrue)
}
