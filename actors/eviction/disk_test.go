package eviction

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
)

// startWithIdlePods has two pods that use 10 and 20 bytes of a disk on which 100 must stay free.
func startWithIdlePods(t *testing.T) *machine {
	t.Helper()
	m := start(t, settings{"nodefs.available": "100"}, nil)
	m.run(newPod("small", 0, nil), 0, 10)
	m.run(newPod("medium", 0, nil), 0, 20)
	return m
}

// post gives a pod one container with these runs.
func (m *machine) post(uid types.UID, phase lifecycle.Phase, c podcache.Container) {
	m.podCache.Set(&podcache.Pod{Pod: newPod(string(uid), 0, nil), Phase: phase, Containers: map[string]podcache.Container{"main": c}})
}

// removeDeadContainers takes all of the pod's disk use to be in them. It fails for the pod "stuck".
func (m *machine) removeDeadContainers(uid types.UID) {
	if uid == "stuck" {
		return
	}
	pod, _ := m.podCache.ByUID(uid)
	var left podcache.Container
	if pod.Phase < lifecycle.Released {
		left.Current = pod.Containers["main"].Current
	}
	m.post(uid, pod.Phase, left)
	m.with(func() { time.AfterFunc(m.deletion, func() { m.with(func() { m.disk[uid] = 0 }) }) })
}

func (m *machine) report(uid types.UID, bytes int64, freshness stats.Freshness) {
	layer := map[string]stats.ContainerStorage{"main": {Layer: stats.DiskUsage{Bytes: bytes}}}
	m.with(func() { m.layers[uid] = stats.Storage{Containers: layer, Layers: freshness} })
}

func TestDeadContainersGoBeforePods(t *testing.T) {
	for name, post := range map[string]func(*machine){
		"of a finished pod": func(m *machine) {
			m.post("writer", lifecycle.Released, podcache.Container{Current: podcache.ContainerInstance{ID: "a"}})
		},
		"a previous run": func(m *machine) {
			m.post("writer", lifecycle.Admitted, podcache.Container{Current: podcache.ContainerInstance{ID: "b", Running: true}, Previous: podcache.ContainerInstance{ID: "a"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := startWithIdlePods(t)
				m.with(func() { m.disk["writer"], m.deletion = 900, layerPeriod/2 })
				post(m)
				m.after(t, time.Minute, lowDisk)
				m.after(t, 10*time.Minute, noPressure)
			})
		})
	}
}

func TestAWriterThatEndsDuringTheDiskScanCostsNoOtherPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := startWithIdlePods(t)
		m.run(newPod("writer", 0, nil), 0, 900)
		m.after(t, monitorPeriod+layerPeriod/2, lowDisk)
		m.post("writer", lifecycle.Released, podcache.Container{Current: podcache.ContainerInstance{ID: "a"}})
		m.after(t, 10*time.Minute, noPressure)
	})
}

func TestDeadContainersThatStayCostNoOtherPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := startWithIdlePods(t)
		m.with(func() { m.disk["stuck"] = 500 })
		m.post("stuck", lifecycle.Released, podcache.Container{Current: podcache.ContainerInstance{ID: "a"}})
		m.run(newPod("writer", 0, nil), 0, 400)
		m.after(t, 10*time.Minute, lowDisk)
		m.run(newPod("writer", 0, nil), 0, 900) // now it is too much by itself
		m.after(t, monitorPeriod+releaseTimeout+layerPeriod, lowDisk, "writer 1s")
	})
}

func TestRankingWaitsForFiguresNewerThanTheShortage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := startWithIdlePods(t)
		m.run(newPod("writer", 0, nil), 0, 880)
		m.report("writer", 1, stats.Stale)
		m.after(t, monitorPeriod+layerPeriod+measureTimeout/2, lowDisk)
		m.report("writer", 880, stats.Fresh)
		m.after(t, pollPeriod, lowDisk, "writer 1s")
	})
}

func TestNoFigureIsNotZero(t *testing.T) {
	for name, c := range map[string]struct {
		freshness stats.Freshness
		measured  int64 // of the 950 bytes that two pods share
		want      []string
	}{
		"it goes before pods that cannot end the shortage": {stats.Stale, 0, []string{"unknown 1s"}},
		"and after one that can":                           {stats.Stale, 900, []string{"measured 1s"}},
		"a runtime that does not answer costs no pod":      {stats.Unanswered, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := startWithIdlePods(t)
				m.run(newPod("measured", 0, nil), 0, c.measured)
				m.run(newPod("unknown", 0, nil), 0, 950-c.measured)
				m.report("unknown", 0, c.freshness)
				m.after(t, monitorPeriod+layerPeriod+measureTimeout, lowDisk, c.want...)
			})
		})
	}
}
