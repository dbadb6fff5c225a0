package soak

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/store/record"
)

// In a bubble, time passes only while all are waiting. A resize that waits for
// nothing but its own write therefore takes exactly the API's latency.
const apiLatency = 10 * time.Millisecond

func (n *node) expectPrompt(cpu int64, name string) {
	n.tb.Helper()
	began := time.Now()
	n.resize(cpu, name)
	n.await(settled, name)
	if took := time.Since(began); took != apiLatency {
		n.tb.Errorf("the resize of %s took %s, and its one write takes %s", name, took, apiLatency)
	}
}

func TestAFloodOfPatchesDelaysNoNeighbour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const qps, burst, length = 50, 100, 3 * time.Second // the default rate
		n := startNode(t, newAPI(rate.NewLimiter(qps, burst), apiLatency), nil)
		names := n.run(11)
		flooded, neighbours := names[0], names[1:]
		time.Sleep(time.Minute)
		n.requests.Store(0)

		var flood sync.WaitGroup
		flood.Go(func() {
			for i := range int64(200 * length.Seconds()) {
				n.resize(101+i%50, flooded)
				time.Sleep(time.Second / 200)
			}
		})
		for _, name := range neighbours {
			time.Sleep(length/time.Duration(len(neighbours)) - apiLatency)
			n.expectPrompt(200, name)
		}
		flood.Wait()
		n.await(settled, flooded)
		t.Logf("%d requests", n.requests.Load())
		if throttled := n.throttled.Load(); throttled > 0 {
			t.Errorf("%d requests were above the configured rate, and had to wait", throttled)
		}
	})
}

// tripwire panics inside one pod's actor, for as long as it is armed.
type tripwire struct {
	pod.Observer
	victim  atomic.Pointer[string]
	tripped atomic.Int64
}

func (w *tripwire) Resized(p *v1.Pod, event record.ResizeEvent) {
	if victim := w.victim.Load(); victim != nil && *victim == p.Name {
		w.tripped.Add(1)
		panic("tripped")
	}
	w.Observer.Resized(p, event)
}

func TestAPanicStaysWithItsPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wire := &tripwire{}
		n := startNode(t, newAPI(rate.NewLimiter(rate.Inf, 0), apiLatency), func(o *pod.Options) { wire.Observer, o.Observer = o.Observer, wire })
		names := n.run(2)
		victim, neighbour := names[0], names[1]
		time.Sleep(time.Second)

		wire.victim.Store(&victim)
		for i := range int64(5) {
			n.resize(300+i, victim)
			time.Sleep(time.Second)
			n.expectPrompt(200+i, neighbour)
		}
		wire.victim.Store(nil)
		n.await(settled, victim)
		if wire.tripped.Load() < 5 {
			t.Errorf("it panicked only %d times", wire.tripped.Load())
		}
		if starts, stops := n.executor.starts.Load(), n.executor.stops.Load(); starts != 2 || stops != 0 {
			t.Errorf("there were %d starts and %d stops", starts, stops)
		}
	})
}
