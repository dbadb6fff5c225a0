package soak

import (
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// footprint is all that could grow with the daemon's age.
type footprint struct {
	goroutines, files, series, records int
	heap, storeSize                    int64
}

func (n *node) footprint() footprint {
	time.Sleep(time.Minute) // of the bubble's time: whatever lingers has ended
	synctest.Wait()
	f := footprint{goroutines: runtime.NumGoroutine()}
	families, err := n.metrics.Gatherer().Gather()
	n.must(err)
	for _, family := range families {
		f.series += len(family.GetMetric())
	}
	files, err := os.ReadDir("/proc/self/fd")
	n.must(err)
	info, err := os.Stat(n.storePath)
	n.must(err)
	records, bad := n.store.Load()
	n.must(bad...)
	f.files, f.storeSize, f.records = len(files), info.Size(), len(records)

	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // pools last for two
	runtime.ReadMemStats(&memory)
	f.heap = int64(memory.HeapAlloc)
	return f
}

func (n *node) must(errs ...error) {
	n.tb.Helper()
	for _, err := range errs {
		if err != nil {
			n.tb.Fatal(err)
		}
	}
}

// A round is 100 resizes and 5 pod lifetimes.
const residents, passers = 100, 5

func (n *node) round(i int, names []string) {
	n.resize(int64(200+i%7*10), names...)
	passing := n.run(passers)
	n.resize(nodeCPU, passing[0], passing[1]) // these leave while they wait
	n.await(pending, passing[0], passing[1])
	for k, name := range passing {
		if k%2 == 0 {
			n.edit(name, func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
		} else {
			n.remove(name)
		}
	}
	n.await(gone, passing...)
	n.await(settled, names...)
}

func TestNothingGrowsWithAge(t *testing.T) {
	rounds := 20
	if os.Getenv("SOAK") == "long" {
		rounds = 1000
	}
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, unlimitedAPI(), nil)
		names := n.run(residents)
		const warmUp = 12 // fills each pod's history
		for i := range warmUp {
			n.round(i, names)
		}
		before := n.footprint()
		for i := range rounds {
			n.round(warmUp+i, names)
		}
		after := n.footprint()
		t.Logf("%d resizes and %d pod lifetimes\nbefore %+v\nafter  %+v", rounds*residents, rounds*passers, before, after)

		if after.records != residents || after.goroutines != before.goroutines || after.files != before.files || after.series != before.series {
			t.Error("records, goroutines, files or series have been left behind")
		}
		// bbolt grows its file by doubling, and the largest commit varies from run to run.
		if after.storeSize > 2*before.storeSize {
			t.Error("the store has grown")
		}
		if after.heap > before.heap+before.heap/10 {
			t.Error("the heap has grown by more than a tenth")
		}
	})
}
