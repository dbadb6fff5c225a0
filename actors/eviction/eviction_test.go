package eviction

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	stored "github.com/resizelet/resizelet/store/record"
)

type settings = map[string]string

// machine has 1000 bytes each of memory and disk. Its pods stop only when told to.
type machine struct {
	podCache podcache.Cache
	actor    *Actor

	mu           sync.Mutex
	memory, disk map[types.UID]int64
	images       int64
	diskHangs    bool
	exited       map[types.UID]bool
	layers       map[types.UID]stats.Storage // what the runtime reports in the place of disk
	deletion     time.Duration               // how long the layers of removed containers stay
	pressure     pressures
	evictions    []string // "uid grace"
}

func start(t *testing.T, hard, soft settings) *machine {
	t.Helper()
	thresholds, err := ParseThresholds(hard, soft, settings{"memory.available": "1m"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	m := &machine{memory: map[types.UID]int64{}, disk: map[types.UID]int64{}, exited: map[types.UID]bool{}, layers: map[types.UID]stats.Storage{}}
	m.actor = New(Options{
		Thresholds: thresholds, TransitionPeriod: 5 * time.Minute, MaxPodGrace: 10 * time.Minute, StorageLimits: true,
		PodCache: &m.podCache, Stats: m, Recorder: &record.FakeRecorder{}, Log: slog.New(slog.DiscardHandler),
		RemoveDeadContainers: m.removeDeadContainers,
		ReclaimImages:        func(context.Context) { m.with(func() { m.images = 0 }) },
		Contribute:           m.contribute,
		Terminate: func(uid types.UID, termination stored.Termination, grace time.Duration) {
			if pressed := len(thresholds) > 0; (termination.Disruption != "") != pressed {
				t.Errorf("%s is evicted with %+v; only the node's pressure is a disruption", uid, termination)
			}
			m.with(func() { m.evictions = append(m.evictions, string(uid)+" "+grace.String()) })
		},
	})
	go m.actor.Run(t.Context())
	synctest.Wait()
	return m
}

func (m *machine) with(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *machine) contribute(_ node.Source, c node.Contribution) {
	m.with(func() {
		m.pressure = nil
		for _, condition := range c.Conditions {
			if condition.Status == v1.ConditionTrue {
				m.pressure = append(m.pressure, condition.Type)
			}
		}
	})
}

func (m *machine) Signals() (l stats.Signals, _ error) {
	left := func(used map[types.UID]int64, more int64) stats.Availability {
		for _, n := range used {
			more += n
		}
		return stats.Availability{Available: 1000 - more, Capacity: 1000}
	}
	m.with(func() {
		l = stats.Signals{Memory: left(m.memory, 0), DiskSignals: stats.DiskSignals{NodeFSBytes: left(m.disk, m.images)}}
	})
	return l, nil
}

func (m *machine) Consumption(pod *podcache.Pod) (c stats.Consumption) {
	m.with(func() {
		c = stats.Consumption{Memory: m.memory[pod.UID], Processes: 4, SandboxProcesses: 3}
		if m.exited[pod.UID] {
			c.Processes = c.SandboxProcesses
		}
	})
	return c
}

func (m *machine) Storage(ctx context.Context, pod *podcache.Pod, _ time.Time) (s stats.Storage) {
	var hangs bool
	m.with(func() {
		hangs, s.Files.Bytes = m.diskHangs, m.disk[pod.UID]
		if reported, set := m.layers[pod.UID]; set {
			s = reported
		}
	})
	if hangs {
		<-ctx.Done()
	}
	return s
}

func newPod(name string, priority int32, requests v1.ResourceList) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec: v1.PodSpec{
			Priority: &priority, TerminationGracePeriodSeconds: new(int64(300)),
			Containers: []v1.Container{{Name: "main", Resources: v1.ResourceRequirements{Requests: requests}}},
		},
	}
}

func (m *machine) run(pod *v1.Pod, memory, disk int64) {
	m.podCache.Set(&podcache.Pod{Pod: pod, Phase: lifecycle.Admitted})
	m.with(func() { m.memory[pod.UID], m.disk[pod.UID] = memory, disk })
}

func (m *machine) finish(uid types.UID) {
	m.with(func() { m.memory[uid], m.disk[uid] = 0, 0 })
	pod, _ := m.podCache.ByUID(uid)
	m.podCache.Set(&podcache.Pod{Pod: pod.Pod, Phase: lifecycle.Released})
}

// after lets time pass, and checks the pressure and the orders given meanwhile.
func (m *machine) after(t *testing.T, d time.Duration, pressure pressures, evictions ...string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.pressure, pressure) || !slices.Equal(m.evictions, evictions) {
		t.Fatalf("got %+v and orders %q, want %+v and %q", m.pressure, m.evictions, pressure, evictions)
	}
	m.evictions = nil
}

const criticalPriority = 2_000_001_000

var noPressure, lowMemory, lowDisk = pressures{}, pressures{v1.NodeMemoryPressure}, pressures{v1.NodeDiskPressure}

func memoryAt(floor string) settings { return settings{"memory.available": floor} }

func sizeOf(name v1.ResourceName, quantity string) v1.ResourceList {
	return v1.ResourceList{name: resource.MustParse(quantity)}
}

func TestEvictsInOrderOneAtATimeAndNoMoreThanNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, memoryAt("35%"), nil)
		m.run(newPod("critical", criticalPriority, nil), 300, 0)
		m.run(newPod("within", -5, sizeOf(v1.ResourceMemory, "400")), 300, 0)
		m.run(newPod("important", 10, nil), 200, 0)
		m.run(newPod("little", 0, sizeOf(v1.ResourceMemory, "100")), 110, 0)
		m.run(newPod("far", 0, nil), 50, 0)
		m.after(t, monitorPeriod+releaseTimeout/2, lowMemory, "far 1s")
		m.finish("far")
		m.after(t, pollPeriod, lowMemory, "little 1s")
		m.finish("little")
		m.after(t, pollPeriod, lowMemory, "important 1s")
		m.finish("important")
		m.after(t, 4*time.Minute, lowMemory)
		m.after(t, 2*time.Minute, noPressure)
	})
}

func TestASlowCleanUpDelaysNoEvictionThatMustFollow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, memoryAt("500"), nil)
		m.run(newPod("first", 0, nil), 300, 0)
		m.run(newPod("second", 1, nil), 300, 0)
		m.run(newPod("third", 2, nil), 300, 0)
		m.after(t, monitorPeriod, lowMemory, "first 1s")
		m.with(func() { m.exited["first"], m.memory["first"] = true, 10 })
		m.after(t, pollPeriod, lowMemory, "second 1s")
		m.with(func() { m.exited["second"] = true }) // its memory is in a volume, and is enough
		m.after(t, releaseTimeout/2, lowMemory)
	})
}

func TestAStuckVictimDoesNotHoldUpTheNextForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, memoryAt("900"), nil)
		m.run(newPod("critical", criticalPriority, nil), 500, 0)
		m.run(newPod("stuck", 0, nil), 20, 0)
		m.run(newPod("next", 0, nil), 10, 0)
		m.after(t, monitorPeriod, lowMemory, "stuck 1s")
		m.after(t, time.Hour, lowMemory, "next 1s")
	})
}

func TestASoftThresholdWaitsAndAHardOneCutsItShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, memoryAt("100"), memoryAt("500"))
		pod := newPod("a", 0, nil)
		m.run(pod, 600, 0)
		m.after(t, 50*time.Second, lowMemory)
		m.run(pod, 400, 0) // a dip starts the wait anew
		m.after(t, monitorPeriod, lowMemory)
		m.run(pod, 600, 0)
		m.after(t, time.Minute, lowMemory)
		m.after(t, monitorPeriod, lowMemory, "a 5m0s")
		m.run(pod, 950, 0)
		m.after(t, monitorPeriod, lowMemory, "a 1s")
	})
}

func TestImagesGoBeforePods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, settings{"nodefs.available": "10%"}, nil)
		m.run(newPod("small", 0, nil), 0, 100)
		m.run(newPod("large", 0, nil), 0, 500)
		m.with(func() { m.images = 350 })
		m.after(t, time.Minute, lowDisk)
		m.run(newPod("large", 0, nil), 0, 850)
		m.after(t, monitorPeriod+layerPeriod, lowDisk, "large 1s")
	})
}

func TestAHungDiskDoesNotDelayTheReliefOfMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, memoryAt("100"), nil)
		limited := newPod("limited", 0, nil)
		limited.Spec.Containers[0].Resources.Limits = sizeOf(v1.ResourceEphemeralStorage, "100")
		m.run(limited, 0, 0)
		m.with(func() { m.diskHangs = true })
		m.after(t, monitorPeriod, noPressure)
		m.run(newPod("hog", 0, nil), 950, 0)
		m.after(t, monitorPeriod, lowMemory, "hog 1s")
	})
}

func TestOwnLimitsHoldForAllButCriticalPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := start(t, nil, nil)
		for pod, used := range map[*v1.Pod]int64{newPod("at", 0, nil): 100, newPod("over", 0, nil): 101, newPod("critical", criticalPriority, nil): 500} {
			pod.Spec.Containers[0].Resources.Limits = sizeOf(v1.ResourceEphemeralStorage, "100")
			m.run(pod, 0, used)
		}
		m.after(t, time.Minute, noPressure, "over 1s")
	})
}

func TestAdmission(t *testing.T) {
	tolerant := newPod("tolerant", 0, nil)
	tolerant.Spec.Tolerations = []v1.Toleration{{Key: v1.TaintNodeMemoryPressure, Operator: v1.TolerationOpExists}}
	pods := []*v1.Pod{newPod("besteffort", 0, nil), tolerant, newPod("burstable", 0, sizeOf(v1.ResourceCPU, "1")), newPod("critical", criticalPriority, nil)}
	for want, under := range map[string]pressures{
		"besteffort tolerant burstable critical": nil,
		"tolerant burstable critical":            {v1.NodeMemoryPressure},
		"critical":                               {v1.NodeDiskPressure, v1.NodeMemoryPressure},
	} {
		a := New(Options{Contribute: new(machine).contribute})
		a.under.Store(&under)
		var admitted []string
		for _, pod := range pods {
			if _, ok := a.Admit(pod); ok {
				admitted = append(admitted, pod.Name)
			}
		}
		if got := strings.Join(admitted, " "); got != want {
			t.Errorf("under %v admitted %q, want %q", under, got, want)
		}
	}
}
