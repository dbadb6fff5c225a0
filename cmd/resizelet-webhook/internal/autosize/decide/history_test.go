package decide

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
)

// settled is a report with targets and no need.
var settled = autosizeapi.ContainerReport{ByResource: autosizeapi.ByResource[autosizeapi.ResourceReport]{
	CPU: autosizeapi.ResourceReport{Target: 900}, Memory: autosizeapi.ResourceReport{Target: 900 << 20},
}}

// podOfRun is a pod of a CronJob, whose Job the watch has yet to show.
func podOfRun(cronJob string, run int, size string) *v1.Pod {
	name := fmt.Sprintf("%s-%d", cronJob, 29000000+run)
	pod := newPod(name+"-x", size)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: name, Controller: new(true)}}
	return pod
}

func TestHistoryRisesAtOnceAndFallsAfterAnHour(t *testing.T) {
	const large = "cpu 500m:500m memory 512Mi:512Mi"
	w := newWorld(t, "selector: {}, "+usualBounds)
	after := func(d time.Duration, want string) {
		t.Helper()
		w.status("a")
		w.run(d)
		if w.status("a"); w.firstSize(podOfRun("report", 9, "cpu 300m:300m memory 300Mi:300Mi")) != want {
			t.Fatalf("the history is %+v, want %s", w.status("a").Containers, want)
		}
	}
	lesser, greater := podOfRun("report", 1, small), podOfRun("report", 2, large)
	w.report(lesser, autosizeapi.ContainerReport{})
	after(0, "cpu 300m:300m memory 300Mi:300Mi") // a pod that has only begun says nothing
	w.report(lesser, settled)
	after(0, small) // its size, not its target
	w.report(greater, settled)
	after(0, large)
	if got := w.firstSize(podOfRun("other", 1, small)); got != small {
		t.Errorf("another workload's container of that name starts with %s", got)
	}
	w.SetPod(w.now, key(greater.Name), nil)
	after(lowerAfter-time.Second, large)
	after(time.Second, small)
	w.SetPod(w.now, key(lesser.Name), nil)
	after(forgetAfter-time.Second, small)
	after(time.Second, "cpu 300m:300m memory 300Mi:300Mi")
}

func TestNoBoostOrDeferredSizeOrOneOutlierIsLearned(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	report := settled
	report.Unboosted = size{Request: 200, Limit: 200}
	for i := range 9 {
		w.report(newPod(fmt.Sprint(i), "cpu 2:2 memory 1Gi:1Gi"), report, func(status *v1.ContainerStatus) {
			status.Resources = new(parse("cpu 2:2 memory 128Mi:128Mi"))
		})
	}
	w.report(newPod("outlier", "cpu 1:1 memory 1Gi:1Gi"), settled)
	if w.status("a"); w.firstSize(newPod("new", "cpu 300m:300m memory 300Mi:300Mi")) != small {
		t.Errorf("the history is %+v", w.status("a").Containers)
	}
}

func TestAFirstSizeKeepsThePodsFormAndBounds(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	w.report(newPod("p", "cpu 300m:- memory 256Mi:512Mi"), settled)
	w.status("a")
	for from, want := range map[string]string{
		"cpu 100m:- memory 64Mi:128Mi":   "cpu 300m:- memory 256Mi:512Mi",
		"cpu 100m:100m memory 64Mi:64Mi": "cpu 300m:300m memory 512Mi:512Mi",
		"cpu 100m:8 memory -:-":          "cpu 300m:1 memory -:-",
		"cpu -:- memory -:-":             "cpu -:- memory -:-",
	} {
		if got, again := w.firstSize(newPod("", from)), w.firstSize(newPod("", want)); got != want || again != want {
			t.Errorf("%s gives %s, and %s gives %s", from, got, want, again)
		}
	}
}
