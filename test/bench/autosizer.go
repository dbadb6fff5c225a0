package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/bench/stopwatch"
	"github.com/resizelet/resizelet/test/cluster"
)

// A climb goes from a limit of 256Mi to this usage.
const (
	climbFrom           = "cpu=10m:1 memory=256Mi"
	climbTo, climbSpeed = 1024, 100 // MiB, and MiB a second
	climbsAtOnce        = 5
)

// autosize selects the pods of an app, with the fields of a container.
func (r *run) autosize(app, fields string) {
	r.UseAutosizer()
	r.Autosize(app, fmt.Sprintf(`{selector: {matchLabels: {app: %s}}, containers: [{name: "*", %s}]}`, app, fields))
}

// threshold selects each pod once its usage stands just below the threshold, so that no
// slope announces the crossing. The time counts from the order to take the last 8Mi.
func (r *run) threshold() {
	threshold := int(policy.Threshold(256<<20) >> 20)
	r.autosize("threshold", "maxAllowed: {memory: 1Gi}")
	for i := range r.samples {
		pod := r.Run(hog.Pod(fmt.Sprintf("threshold-%d", i), climbFrom))
		hog.Hold(r.Env, pod, threshold-7, hog.FullSpeed)
		r.Kubectl("label", "--overwrite", "pod", pod.Name, "app=threshold")
		timed := stopwatch.Of(r.Env, r.WaitAutosized(pod, "main"))
		r.cooldown()
		r.figures.addTime(thresholdToKernel, timed.Raised(func() { hog.Hold(r.Env, pod, threshold+1, hog.FullSpeed) }))
		timed.Delete()
	}
}

func (r *run) climbs() {
	r.autosize("climb", "maxAllowed: {memory: 2Gi}")
	var kills atomic.Int64
	for first := 0; first < r.climbCount; first += climbsAtOnce {
		var pods []*v1.Pod
		for i := first; i < min(first+climbsAtOnce, r.climbCount); i++ {
			pod := hog.Pod(fmt.Sprintf("climb-%d", i), climbFrom)
			pod.Labels["app"] = "climb"
			pods = append(pods, r.WaitAutosized(r.Run(pod), "main"))
		}
		var climbing sync.WaitGroup
		for _, pod := range pods {
			climbing.Go(func() {
				if !hog.Hold(r.Env, pod, climbTo, climbSpeed) {
					kills.Add(1)
				}
			})
		}
		climbing.Wait()
		for _, pod := range pods {
			r.figures.add(climbSteps, float64(r.Get(pod).Generation-1))
		}
		r.deleteAll()
	}
	r.figures.add(climbKills, float64(kills.Load()))
}

// boost times from when a watch shows the pod Ready until it shows the first size in force again.
func (r *run) boost() {
	r.autosize("boost", "maxAllowed: {cpu: 500m}, startupCPU: 1")
	hasCPU := func(limit int64) func(*v1.Pod) bool {
		return func(p *v1.Pod) bool {
			return p.Generation > 1 && cluster.Settled(p) && p.Spec.Containers[0].Resources.Limits.Cpu().MilliValue() == limit
		}
	}
	for i := range r.slowSamples() {
		pod := cluster.Pod(fmt.Sprintf("boost-%d", i), cluster.Container("main", "(sleep 1; touch /tmp/ready) & "+cluster.Idle, "cpu=200m memory=64Mi"))
		pod.Labels = map[string]string{"app": "boost"}
		pod.Spec.Containers[0].ReadinessProbe = &v1.Probe{
			ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"test", "-e", "/tmp/ready"}}}, PeriodSeconds: 1,
		}
		history := r.Record(r.Create(pod))
		history.Wait("its boost", hasCPU(1000))
		r.figures.addTime(readyToUnboosted, history.Wait("its boost to end", hasCPU(200)).Seen.Sub(history.Wait("it to be Ready", ready).Seen))
		r.Delete(pod)
	}
}

// selected watches the same idle pods before and after an Autosizer selects them.
func (r *run) selected() {
	r.timeUntil(r.pods, ready, func() {
		for _, pod := range r.idlePods() {
			r.Create(pod)
		}
	})
	rest := func() figures {
		time.Sleep(2 * quiet)
		idle := *r
		idle.figures, idle.profiles = figures{}, ""
		idle.rest()
		return idle.figures
	}
	before := rest()
	r.timeUntil(r.pods, func(p *v1.Pod) bool { return cluster.Reported(p, "main").Memory.Peak > 0 }, func() {
		r.autosize("full", "maxAllowed: {cpu: 1, memory: 1Gi}")
	})
	after := rest()
	r.figures.add(selectedCPU, after.median(idleCPU)-before.median(idleCPU))
	r.figures.add(selectedMemory, after.median(residentMemory)-before.median(residentMemory))
	r.deleteAll()
}
