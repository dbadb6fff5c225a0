package ledger_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

func TestOnlyAdmissionFixesACostProbe(t *testing.T) {
	fresh := func() *ledger.Ledger {
		return ledger.New(v1.ResourceList{v1.ResourcePods: resource.MustParse("9")}, func(*v1.Pod) bool { return false })
	}
	submit := func(l *ledger.Ledger, request ledger.Request, probe, want string) (next ledger.Request, restarted *ledger.Ledger) {
		t.Helper()
		request.Spec = &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "pod", Annotations: map[string]string{costapi.Probe: probe}}}
		request.ID, request.Desired = request.ID+1, resources.Of(request.Spec)
		l.Submit("pod", request, time.Time{})
		l.Decide(time.Time{})
		stored := l.Begin()[0]
		if got := l.End(nil)[0].Decision.Grant.CostProbe; got != want {
			t.Errorf("with the annotation %q the probe is %q, want %q", probe, got, want)
		}
		restarted = fresh()
		return restarted.Restore(stored.Spec, *stored.Allocation), restarted
	}
	for _, first := range []string{"first", ""} {
		request, l := submit(fresh(), ledger.Request{}, first, first)
		request, l = submit(l, request, "second", first)
		submit(l, request, "third", first)
	}
	// Anyone may have annotated a pod before it was adopted.
	submit(fresh(), ledger.Request{Grant: &ledger.Grant{}}, "unknown", "")
}
