package decide

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const small = "cpu 200m:200m memory 128Mi:128Mi"

func TestGrowthPassesABacklogWithinTheClustersRate(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	for i := range 1000 {
		w.store(newPod(fmt.Sprint(i), small))
	}
	if n := len(w.run(time.Second)); n != 200 {
		t.Errorf("%d annotations in the first second, want half the burst and the rate", n)
	}
	w.run(time.Minute)
	for i := range 1000 {
		w.report(w.pods[fmt.Sprint(i)], need(autosizeapi.Unused, "memory 64Mi:64Mi"))
	}
	w.run(time.Second)
	for i := range 50 {
		w.report(w.pods[fmt.Sprint(900+i)], need(autosizeapi.Throttled, "cpu 1:1"))
		w.report(w.pods[fmt.Sprint(950+i)], need(autosizeapi.MemoryGrowth, "memory 1Gi:1Gi"))
	}
	var order []Priority
	for _, write := range w.run(0) {
		order = append(order, write.Priority)
	}
	if want := slices.Concat(slices.Repeat([]Priority{MemoryGrowth}, 50), slices.Repeat([]Priority{CPUGrowth}, 50)); !slices.Equal(order, want) {
		t.Errorf("without a wait come %v", order)
	}
	if n := len(w.run(time.Minute)); n != 700 || w.Waiting(Shrink) != 0 {
		t.Errorf("%d shrinks follow, want the other 700", n)
	}
}

func TestAPodThatAlwaysAsksIsHeldToItsRate(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	pod, writes := newPod("p", small), 0
	for i := range 1200 {
		w.report(pod, need(autosizeapi.MemoryGrowth, fmt.Sprintf("memory %dMi:%[1]dMi", 200+i%500)))
		writes += len(w.run(100 * time.Millisecond))
	}
	if writes != 90 {
		t.Errorf("%d writes in two minutes, want the burst of 30 and 30 a minute", writes)
	}
}

func TestSlowAnnotationsLeaveRoomInFlight(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	for i := range 100 {
		w.store(newPod(fmt.Sprint(i), small))
	}
	for range 100 {
		w.Next(w.now) // and none ends
	}
	w.report(newPod("urgent", small), need(autosizeapi.MemoryGrowth, "memory 1Gi:1Gi"))
	if write, _ := w.Next(w.now); write == nil || write.Pod.Name != "urgent" || w.queue.inFlight != maxInFlight/2+1 {
		t.Errorf("with %d in flight the next write is %+v", w.queue.inFlight, write)
	}
}

func TestARefusalReachesTheNodeAndIsTriedAgain(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	pod := w.store(newPod("p", small))
	w.run(time.Minute)
	w.report(pod, need(autosizeapi.MemoryGrowth, "memory 1Gi:1Gi"))
	for i, wait := range []time.Duration{0, time.Second, 2 * time.Second} {
		if _, wake := w.Next(w.now.Add(wait - 1)); i > 0 && !wake.Equal(w.now.Add(wait)) {
			t.Fatalf("try %d is due after %s, want %s", i, wake.Sub(w.now), wait)
		}
		w.now = w.now.Add(wait)
		write, _ := w.Next(w.now)
		if _, news := w.Done(w.now, write, Outcome{Refusals: []string{"no quota"}}); (len(news) == 1) != (i == 0) {
			t.Errorf("try %d brings the news %v", i, news)
		}
		if w.run(0); !strings.Contains(pod.Annotations[autosizeapi.Annotation], `"refused":{"memory":"no quota"}`) {
			t.Fatalf("after try %d the settings are %s", i, pod.Annotations[autosizeapi.Annotation])
		}
	}
	w.report(pod, need(autosizeapi.MemoryGrowth, "memory 256Mi:256Mi"))
	if w.run(0); sizeOfPod(pod) != "cpu 200m:200m memory 256Mi:256Mi" || strings.Contains(pod.Annotations[autosizeapi.Annotation], "refused") {
		t.Errorf("a smaller need gives %s and %v", sizeOfPod(pod), pod.Annotations)
	}
}

func TestARefusedRequestLeavesTheBrakeOn(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	pod := w.store(newPod("p", "memory 128Mi:256Mi"))
	w.run(time.Minute)
	w.report(pod, need(autosizeapi.MemoryGrowth, "memory 256Mi:512Mi"))
	write, _ := w.Next(w.now)
	stored, news := w.Done(w.now, write, Outcome{Refusals: []string{"no quota"}})
	if got := fmt.Sprint(stored); got != "[memory of container main from request 128Mi, limit 256Mi to request 128Mi, limit 512Mi]" || len(news) != 1 {
		t.Errorf("%s is stored, with the news %v", got, news)
	}
	if writes := w.run(time.Minute); len(writes) > 0 || w.status("a").Blocked != "memory Refused" {
		t.Errorf("%d writes follow, and the status is %+v", len(writes), w.status("a"))
	}
}

func TestAStoredWriteIsNotRepeatedBeforeTheWatchShowsIt(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	w.report(newPod("p", small), need(autosizeapi.MemoryGrowth, "memory 1Gi:1Gi"))
	for range 2 { // the resize and the annotations
		write, _ := w.Next(w.now)
		w.Done(w.now, write, Outcome{})
	}
	if write, wake := w.Next(w.now.Add(time.Hour)); write != nil || !wake.IsZero() {
		t.Errorf("then comes %+v", write)
	}
}

func TestAWriteThatOutlivesItsPodTouchesNoNamesake(t *testing.T) {
	w := newWorld(t, "selector: {}, "+usualBounds)
	w.report(newPod("p", small), need(autosizeapi.MemoryGrowth, "memory 1Gi:1Gi"))
	write, _ := w.Next(w.now)
	namesake := newPod("p", small)
	namesake.UID = "other"
	w.store(namesake)
	w.Done(w.now, write, Outcome{Failed: true})
	if writes := w.run(time.Minute); len(writes) != 1 || sizeOfPod(namesake) != small {
		t.Errorf("%d writes leave it at %s", len(writes), sizeOfPod(namesake))
	}
	w.SetPod(w.now, key("p"), nil)
	if w.SetAutosizer(w.now, key("a"), nil); len(w.namespaces)+len(w.dirty) > 0 {
		t.Errorf("%v and %v are left", w.namespaces, w.dirty)
	}
}

func TestScalersAreFoundThroughOwners(t *testing.T) {
	w := newWorld(t, "targetRef: {apiVersion: example.org/v1, kind: Database, name: d}, "+usualBounds)
	pod := newPod("p", "cpu 200m:400m memory 128Mi:256Mi")
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "s", Controller: new(true)}}
	w.report(pod, need(autosizeapi.Throttled, "cpu 500m:1 memory 256Mi:512Mi"))
	if writes := w.run(time.Minute); len(writes) > 0 {
		t.Fatal("the pod is written before its owner is known")
	}
	set, database := Ref{"StatefulSet", "s"}, Ref{"Database", "d"}
	w.SetScaler(w.now, "n", Ref{Name: "hpa"}, &Scaler{Target: database, Reads: []Request{{"main", resources.CPU.Name()}, {"other", resources.Memory.Name()}}})
	w.SetOwner(w.now, "n", database, &set) // a cycle
	w.SetOwner(w.now, "n", set, &database)
	if w.run(time.Minute); sizeOfPod(pod) != "cpu 200m:1 memory 256Mi:512Mi" {
		t.Errorf("the pod has %s", sizeOfPod(pod))
	}
}

// BenchmarkReport is the cost of one pod's new status, among 10,000 pods and 100 Autosizers.
func BenchmarkReport(b *testing.B) {
	w := newWorld(b, "selector: {matchLabels: {app: none}}, "+usualBounds)
	for i := range 10_000 {
		if i < 100 {
			w.autosize(fmt.Sprint(i), fmt.Sprintf(`selector: {matchLabels: {app: "%d"}}, %s`, i, usualBounds))
		}
		pod := newPod(fmt.Sprint(i), small)
		pod.Labels = map[string]string{"app": fmt.Sprint(i % 100)}
		w.report(pod, autosizeapi.ContainerReport{})
	}
	w.run(time.Hour)
	for b.Loop() {
		w.store(w.pods["5000"])
	}
}
