package resize_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestPatchWhileTheDaemonIsDead(t *testing.T) {
	cluster.Essential(t)
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("a", "cpu=100m:500m memory=32Mi:64Mi"), restartingOn(idle("b", "cpu=1m:505m memory=17000001:100000001"), v1.ResourceCPU, v1.ResourceMemory)))
	pod = resize(t, e, pod, cluster.Sizes{"a": "cpu=200m:600m memory=48Mi:"})
	history := e.Record(pod)
	e.KillAgent()
	patched := e.Resize(pod, cluster.Sizes{"a": "cpu=50m:700m memory=40Mi:128Mi"})
	e.LaunchAgent(cluster.Settings{})
	after := e.WaitSettled(patched)
	checkKernel(t, e, after)
	checkRestarts(t, after, map[string]int32{"a": 0, "b": 0})
	cluster.ResizeletOnly(t, "the kubelet marks pods unready when it starts")
	history.Wait("settled", func(p *v1.Pod) bool { return p.ResourceVersion == after.ResourceVersion })
	for _, version := range history.Versions() {
		if got, want := cluster.Condition(version.Pod, v1.PodReady), cluster.Condition(pod, v1.PodReady); got.Status != want.Status || !got.LastTransitionTime.Equal(&want.LastTransitionTime) {
			t.Errorf("readiness changed from %+v to %+v", want, got)
		}
	}
}

func TestWithoutDirectWrites(t *testing.T) {
	cluster.Essential(t)
	cluster.ResizeletOnly(t, "the flag is resizelet's")
	e := cluster.New(t)
	e.RestartAgent(cluster.Settings{Flags: []string{"--direct-cgroup-writes=false"}})
	pod := e.Run(cluster.Pod("p", idle("a", "cpu=10m:900m memory=16Mi:200Mi"), idle("b", "cpu=40m:400m memory=48Mi:50Mi")))
	pod = resize(t, e, pod, cluster.Sizes{"a": "cpu=40m:400m memory=48Mi:50Mi", "b": "cpu=10m:900m memory=16Mi:200Mi"})
	pod = resize(t, e, pod, cluster.Sizes{"a": "cpu=20m:1500m memory=16Mi:32Mi", "b": "cpu=:300m memory=:300Mi"})
	checkRestarts(t, pod, map[string]int32{"a": 0, "b": 0})
}

// TestChaos sends hundreds of random resizes while the daemon and the runtime are
// killed over and over.
func TestChaos(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet takes half a minute to come back from each kill")
	const podCount, resizes, seed = 5, 80, 1
	e := cluster.New(t)
	share := allocatableCPU(e) / podCount / 2
	pods, histories := make([]*v1.Pod, podCount), make([]*cluster.History, podCount)
	for i := range pods {
		pods[i] = e.Create(cluster.Pod(fmt.Sprint("p", i), idle("a", "cpu=10m:500m memory=16Mi:64Mi"), idle("b", "cpu=10m:500m memory=16Mi:64Mi")))
	}
	ids := make([][]string, podCount)
	for i := range pods {
		pods[i] = e.WaitReady(pods[i])
		histories[i] = e.Record(pods[i])
		ids[i] = []string{e.Sandboxes(pods[i])[0].GetId(), e.Container(pods[i], "a").GetId(), e.Container(pods[i], "b").GetId()}
	}

	var patchers sync.WaitGroup
	for i := range pods {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		size := func(most int64) string {
			request := 1 + random.Int64N(most)
			return fmt.Sprintf("cpu=%dm:%dm memory=%dMi:%dMi", request, request+100+random.Int64N(900), 1+random.IntN(31), 32+random.IntN(200))
		}
		patchers.Go(func() {
			for left := resizes; left > 0; left-- {
				most := share * 2 // more than fits, so that some are deferred
				if left == 1 {
					most = share
				}
				patched, err := e.TryResize(pods[i], cluster.Sizes{"a": size(most), "b": size(most)})
				if err != nil {
					t.Error(err)
					return
				}
				pods[i] = patched
				time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
			}
		})
	}
	patched := make(chan struct{})
	go func() { patchers.Wait(); close(patched) }()
	t.Cleanup(func() { <-patched })

	random, kills, renewed := rand.New(rand.NewPCG(seed, podCount)), 0, time.Now()
	for done := false; !done; kills++ {
		select {
		case <-patched:
			done = true
		case <-time.After(time.Duration(200+random.IntN(1000)) * time.Millisecond):
		}
		switch {
		case time.Since(renewed) > 10*time.Second:
			// On a slow machine no daemon would live to renew the lease, and the
			// controller manager would rightly mark the pods unready.
			e.KillAgent()
			e.StartAgent(cluster.Settings{})
			renewed = time.Now()
		case kills%3 == 2:
			e.StopContainerd(syscall.SIGKILL)
			e.StartContainerd()
		default:
			e.KillAgent()
			e.LaunchAgent(cluster.Settings{})
		}
	}
	t.Logf("%d resizes, %d kills", podCount*resizes, kills)

	const mostLost = 1 // more would leave too little of the test, and point to another cause
	lost := 0
	for i, pod := range pods {
		if slices.ContainsFunc(ids[i], e.LostByContainerd) {
			if lost++; lost > mostLost {
				t.Errorf("containerd killed parts of %d pods, and only %d is excused", lost, mostLost)
			}
			t.Logf("containerd killed a part of %s, which must come back at its last size", pod.Name)
			e.Wait(pod, "to run again", func(p *v1.Pod) bool {
				a, b := cluster.Status(p, "a"), cluster.Status(p, "b")
				return a.Ready && b.Ready && a.RestartCount+b.RestartCount > 0 && cluster.Settled(p)
			})
			checkKernel(t, e, e.WaitSettled(pod))
			checkForward(t, histories[i].Versions())
			continue
		}
		pod = e.WaitSettled(pod)
		checkKernel(t, e, pod)
		checkRestarts(t, pod, map[string]int32{"a": 0, "b": 0})
		checkForward(t, histories[i].Versions())
		for _, version := range histories[i].Versions() {
			if cluster.Condition(version.Pod, v1.PodReady).Status != v1.ConditionTrue {
				t.Fatalf("%s was unready: %+v", pod.Name, version.Status)
			}
		}
	}
}
