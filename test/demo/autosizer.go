package main

import (
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
)

const (
	climbTo, climbSpeed = 800, 100 // MiB, and MiB a second
	climbFormat         = "%6s   %-22s %-22s\n"
)

func autosizer(e *cluster.Env) {
	fmt.Printf("\nTwo equal pods have 256Mi each, and take %dMi a second. An Autosizer selects one of them.\n\n", climbSpeed)
	e.UseAutosizer()
	e.Autosize("autosized", `{selector: {matchLabels: {app: autosized}}, containers: [{name: "*", maxAllowed: {memory: 2Gi}}]}`)
	run := func(name string) *v1.Pod {
		pod := hog.Pod(name, "cpu=500m memory=256Mi")
		pod.Spec.RestartPolicy = v1.RestartPolicyNever
		return e.Run(pod)
	}
	fixed, autosized := run("fixed"), e.WaitAutosized(run("autosized"), "main")

	fmt.Printf(climbFormat, "", fixed.Name, autosized.Name)
	var climbs sync.WaitGroup
	for _, pod := range []*v1.Pod{fixed, autosized} {
		climbs.Go(func() { hog.Hold(e, pod, climbTo, climbSpeed) })
	}
	began, seconds := time.Now(), time.NewTicker(time.Second)
	defer seconds.Stop()
	for range climbTo / climbSpeed {
		<-seconds.C
		fmt.Printf(climbFormat, time.Since(began).Round(time.Second), memoryOf(e, fixed), memoryOf(e, autosized))
	}
	climbs.Wait()
	fmt.Printf("\n%s\n\n%s\n", e.Kubectl("get", "pods"), e.Kubectl("get", "events", "--field-selector=reason=Autosized", "--output=custom-columns=EVENT:.message"))
}

// memoryOf is a pod's usage and limit in the kernel, or why it has ended.
func memoryOf(e *cluster.Env, pod *v1.Pod) string {
	if exit := cluster.Status(e.Get(pod), "main").State.Terminated; exit != nil {
		return exit.Reason
	}
	group := e.PodCgroup(pod) // which outlasts a container that is killed just now
	return fmt.Sprintf("%4dMi of %4dMi", group.MemoryUsage()>>20, group.Limits().Memory>>20)
}
