package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"

	"github.com/resizelet/resizelet/test/bench/stopwatch"
	"github.com/resizelet/resizelet/test/cluster"
)

// quiet is long enough for an agent to finish what the last step set off.
const quiet = 2 * time.Second

// cpuStep is the i-th size of a series that goes up and down in turn.
func cpuStep(i int) string {
	return fmt.Sprintf("cpu=%dm:%dm memory=32Mi:64Mi", 100+i%2*100, 500+i%2*200)
}

func (r *run) resize() {
	pod := stopwatch.Run(r.Env, "resize", cluster.Idle, cpuStep(0))
	pod.Resize(cpuStep(1)) // warms connections and caches
	time.Sleep(quiet)
	writes := r.statusWrites()
	for i := range r.samples {
		r.cooldown()
		own := cpuTime(r.Env, r.AgentPID())
		times := pod.Resize(cpuStep(i))
		r.figures.addTime(resizeOwn, cpuTime(r.Env, r.AgentPID())-own)
		r.figures.addTime(toWatch, times.Shown)
		r.figures.addTime(toCgroup, times.Kernel)
		r.figures.addTime(toStatus, times.Status)
		if r.agent == cluster.Resizelet {
			r.stages(pod.Pod, times)
		}
	}
	time.Sleep(quiet)
	r.figures.add(statusWrites, (r.statusWrites()-writes)/float64(r.samples))
	step := r.samples
	r.keepProfile("resize.trace", "trace", 10, func() {
		r.cooldown()
		pod.Resize(cpuStep(step))
		step++
	})
	pod.Delete()
}

// statusWrites is the apiserver's count of writes to pods/status, whether or
// not they changed anything.
func (r *run) statusWrites() (total float64) {
	metrics, err := r.Admin.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(r.Ctx)
	r.Must(err)
	for line := range strings.Lines(string(metrics)) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.HasPrefix(series, "apiserver_request_total{") && strings.Contains(series, `,resource="pods"`) &&
			strings.Contains(series, `subresource="status"`) && !strings.Contains(series, `verb="GET"`) {
			count, err := strconv.ParseFloat(value, 64)
			r.Must(err)
			total += count
		}
	}
	return total
}

// deferred has two pods hand most of the node to and fro.
func (r *run) deferred() {
	const small = "cpu=100m memory=64Mi"
	large := fmt.Sprintf("cpu=%dm memory=64Mi", r.Node().Status.Allocatable.Cpu().MilliValue()-200)
	holder, waiter := stopwatch.Run(r.Env, "left", cluster.Idle, large), stopwatch.Run(r.Env, "right", cluster.Idle, small)
	for range r.slowSamples() {
		waiter.Defer(large)
		r.cooldown()
		r.figures.addTime(deferredToStatus, waiter.Release(holder, small).Status)
		holder, waiter = waiter, holder
	}
	holder.Delete()
	waiter.Delete()
}

// lifecycle restarts each pod only once, or the kubelet would back off.
func (r *run) lifecycle() {
	for i := range r.slowSamples() {
		pod := cluster.Pod(fmt.Sprintf("life-%d", i), cluster.Container("main", cluster.Idle, "cpu=5m:1 memory=32Mi:64Mi"))
		pod.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
		r.pause()
		r.figures.addTime(createToReady, r.timeUntil(1, ready, func() { r.Create(pod) }))
		r.cooldown()
		r.figures.addTime(restartToStatus, r.timeUntil(1, func(p *v1.Pod) bool {
			status := cluster.Status(p, "main")
			return resized(p) && status.RestartCount == 1 && status.State.Running != nil
		}, func() { r.Resize(pod, cluster.Sizes{"main": "memory=:128Mi"}) }))
	}
	r.deleteAll()
}

// idlePods fill the node.
func (r *run) idlePods() []*v1.Pod {
	pods := make([]*v1.Pod, r.pods)
	for i := range pods {
		pods[i] = cluster.Pod(fmt.Sprintf("full-%d", i), cluster.Container("main", cluster.Idle, "cpu=2m:500m memory=16Mi:64Mi"))
		pods[i].Labels = map[string]string{"app": "full"}
	}
	return pods
}

// each does something to all pods at once.
func each(pods []*v1.Pod, do func(*v1.Pod)) func() {
	return func() {
		var calls sync.WaitGroup
		for _, pod := range pods {
			calls.Go(func() { do(pod) })
		}
		calls.Wait()
	}
}

// dense is full with as many pods as a node can have.
func (r *run) dense() {
	dense := *r
	dense.pods, dense.figures = densePods, r.denseFigures
	dense.full()
}

func (r *run) full() {
	pods := r.idlePods()
	profile := r.startProfile("create.cpu", "cpu", 30)
	r.countCPU(createAllOwn, createAllBusy, func() {
		r.figures.addTime(createAll, r.timeUntil(len(pods), ready, each(pods, func(pod *v1.Pod) { r.Create(pod) })))
	})
	r.Must(<-profile)
	time.Sleep(2 * quiet)
	profile = r.startProfile("resize.cpu", "cpu", 5)
	r.countCPU(resizeAllOwn, resizeAllBusy, func() {
		r.figures.addTime(resizeAll, r.timeUntil(len(pods), resized, each(pods, func(pod *v1.Pod) { r.Resize(pod, cluster.Sizes{"main": "cpu=3m:700m"}) })))
	})
	r.Must(<-profile)
	time.Sleep(2 * quiet)
	r.rest()
	r.figures.addTime(killToStatus, r.timeUntil(1, func(p *v1.Pod) bool { return p.Generation == 3 && cluster.Settled(p) }, func() {
		r.KillAgent()
		r.LaunchAgent(cluster.Settings{Agent: r.agent})
		r.Resize(pods[len(pods)/2], cluster.Sizes{"main": "cpu=:900m"})
	}))
	r.deleteAll()
}

// countCPU shows how much of a step is the agent's work, and how much is others'.
func (r *run) countCPU(own, busy measure, step func()) {
	agent, machine := cpuTime(r.Env, r.AgentPID()), busyTime(r.Env)
	step()
	r.figures.addTime(own, cpuTime(r.Env, r.AgentPID())-agent)
	r.figures.addTime(busy, busyTime(r.Env)-machine)
}

// rest measures what the node costs while nothing happens.
func (r *run) rest() {
	used := r.millicores(r.AgentPID(), r.ContainerdPID())
	r.figures.add(idleCPU, used[0])
	r.figures.add(idleRuntimeCPU, used[1])
	resident, anonymous := memoryMiB(r.Env, r.AgentPID())
	r.figures.add(residentMemory, resident)
	r.figures.add(anonymousMemory, anonymous)
	r.keepProfile("idle.heap", "heap", 0, nil)
	r.keepProfile("idle.cpu", "cpu", 30, nil)
}

// millicores is what each process uses while the node is watched.
func (r *run) millicores(pids ...int) []float64 {
	before, used := make([]time.Duration, len(pids)), make([]float64, len(pids))
	for i, pid := range pids {
		before[i] = cpuTime(r.Env, pid)
	}
	time.Sleep(r.idle)
	for i, pid := range pids {
		used[i] = 1000 * (cpuTime(r.Env, pid) - before[i]).Seconds() / r.idle.Seconds()
	}
	return used
}

func ready(pod *v1.Pod) bool { return cluster.Condition(pod, v1.PodReady).Status == v1.ConditionTrue }

func resized(pod *v1.Pod) bool { return pod.Generation == 2 && cluster.Settled(pod) }

// timeUntil is the time from the start of act until a watch has shown n pods,
// none of which was done before, as done.
func (r *run) timeUntil(n int, done func(*v1.Pod) bool, act func()) time.Duration {
	list, err := r.Pods.List(r.Ctx, metav1.ListOptions{})
	r.Must(err)
	seen := map[string]bool{}
	for _, pod := range list.Items {
		if done(&pod) {
			seen[pod.Name] = true
		}
	}
	n += len(seen)
	ctx, cancel := context.WithTimeout(r.Ctx, cluster.Patience())
	defer cancel()
	// The apiserver ends a watch that falls behind in a burst.
	stream, err := watch.NewRetryWatcherWithContext(ctx, list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: r.Pods.Watch})
	r.Must(err)
	defer stream.Stop()

	var acting sync.WaitGroup
	defer acting.Wait()
	start := time.Now()
	acting.Go(act)
	for event := range stream.ResultChan() {
		if pod, ok := event.Object.(*v1.Pod); ok && done(pod) {
			if seen[pod.Name] = true; len(seen) == n {
				return time.Since(start)
			}
		}
	}
	r.Must(fmt.Errorf("the watch ended with %d pods still to come", n-len(seen)))
	return 0
}

func (r *run) deleteAll() {
	all, err := r.Pods.List(r.Ctx, metav1.ListOptions{})
	r.Must(err)
	for _, pod := range all.Items { // one request for a full node can outlast the apiserver's time-out
		r.Must(r.Pods.Delete(r.Ctx, pod.Name, metav1.DeleteOptions{}))
	}
	r.Eventually("the pods to go", func() error {
		list, err := r.Pods.List(r.Ctx, metav1.ListOptions{Limit: 1})
		if err == nil && len(list.Items) > 0 {
			err = fmt.Errorf("%s is still there", list.Items[0].Name)
		}
		return err
	})
	time.Sleep(quiet)
}
