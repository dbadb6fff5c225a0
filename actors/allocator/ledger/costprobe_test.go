package ledger_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/cost/costapi"
	"github.com/resizelet/resizelet/actors/sizes"
)

func TestOnlyAdmissionFixesACostProbe(t *testing.T) {
	fresh := func() *ledger.Ledger {
		return ledger.New(v1.ResourceList{v1.ResourcePods: resource.MustParse("9")}, func(*v1.Pod) bool { return false })
	}
	ask := func(l *ledger.Ledger, claim ledger.Claim, probe, want string) (next ledger.Claim, restarted *ledger.Ledger) {
		t.Helper()
		claim.Spec = &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "pod", Annotations: map[string]string{costapi.Probe: probe}}}
		claim.Ask, claim.Desired = claim.Ask+1, sizes.Of(claim.Spec)
		l.Claim("pod", claim, time.Time{})
		l.Judge(time.Time{})
		stored := l.Begin()[0]
		if got := l.End(nil)[0].Answer.Grant.CostProbe; got != want {
			t.Errorf("with the annotation %q the probe is %q, want %q", probe, got, want)
		}
		restarted = fresh()
		return restarted.Restore(stored.Spec, *stored.Allocation), restarted
	}
	for _, first := range []string{"first", ""} {
		claim, l := ask(fresh(), ledger.Claim{}, first, first)
		claim, l = ask(l, claim, "second", first)
		ask(l, claim, "third", first)
	}
	// Anyone may have annotated a pod before it was adopted.
	ask(fresh(), ledger.Claim{Grant: &ledger.Grant{}}, "unknown", "")
}
