package main

import (
	"fmt"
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
	ended := make(chan bool, 2)
	for _, pod := range []*v1.Pod{fixed, autosized} {
		go func() { ended <- hog.Hold(e, pod, climbTo, climbSpeed) }()
	}
	for began, seconds := time.Now(), time.Tick(time.Second); len(ended) < cap(ended); {
		<-seconds
		fmt.Printf(climbFormat, time.Since(began).Round(time.Second), memoryOf(e, fixed), memoryOf(e, autosized))
	}
	events := e.Kubectl("get", "events", "--field-selector=reason=Autosized", "--sort-by=.metadata.name", "--output=custom-columns=EVENT:.message")
	fmt.Printf("\n%s\n%s", events, e.Kubectl("get", "pods"))
}

// memoryOf is a pod's usage and limit in the kernel, or why it has ended.
func memoryOf(e *cluster.Env, pod *v1.Pod) string {
	if exit := cluster.Status(e.Get(pod), "main").State.Terminated; exit != nil {
		return exit.Reason
	}
	group := e.PodCgroup(pod) // which outlasts a container that is killed just now
	return fmt.Sprintf("%4dMi of %4dMi", group.MemoryUsage()>>20, group.Limits().Memory>>20)
}
