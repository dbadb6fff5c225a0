// Package stopwatch times a resize from outside the agent: from the moment a
// patch is sent until the kernel holds the new limits, and until a watch shows
// the pod as settled. Both are told by events, so timing costs next to no CPU.
package stopwatch

import (
	"fmt"
	"time"

	"github.com/fsnotify/fsnotify"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

// Pod is a running pod of one container, which is resized without restarts.
type Pod struct {
	// Pod is the latest version that was waited for.
	*v1.Pod
	// Cgroup is the container's.
	Cgroup cluster.Cgroup

	env     *cluster.Env
	history *cluster.History
	writes  *fsnotify.Watcher
}

// Times are counted from the sending of a patch.
type Times struct {
	Sent           time.Time
	Kernel, Status time.Duration
	// Shown is when a watch first showed the patch itself. Only Resize sets it.
	Shown time.Duration
}

// Run starts a pod whose container runs a script, and waits until it is Ready.
func Run(e *cluster.Env, name, script, size string) *Pod {
	return Of(e, e.Run(cluster.Pod(name, cluster.Container("main", script, size))))
}

// Of times a pod that runs already.
func Of(e *cluster.Env, pod *v1.Pod) *Pod {
	p := &Pod{Pod: pod, Cgroup: e.ContainerCgroup(pod, "main"), env: e, history: e.Record(pod)}
	var err error
	p.writes, err = fsnotify.NewWatcher()
	e.Must(err)
	files := []string{"cpu.cfs_quota_us", "memory.limit_in_bytes"}
	if isolate.CgroupV2() {
		files = []string{"cpu.max", "memory.max"}
	}
	for _, file := range files {
		e.Must(p.writes.Add(p.Cgroup.File(file)))
	}
	return p
}

// Delete removes the pod and waits until it has gone.
func (p *Pod) Delete() {
	p.env.Must(p.writes.Close())
	p.env.Delete(p.Pod)
}

// Resize changes the pod's size, which must name a cpu and a memory limit and
// change one of them, and waits until it has settled.
func (p *Pod) Resize(size string) Times {
	times := p.time(cluster.Resources(size).Limits, func() { p.Patch(size) })
	times.Shown = p.history.Wait("its patch", func(pod *v1.Pod) bool { return pod.Generation == p.Generation }).Seen.Sub(times.Sent)
	return times
}

// Patch asks for a size and waits for nothing.
func (p *Pod) Patch(size string) { p.Pod = p.env.Resize(p.Pod, cluster.Sizes{"main": size}) }

// Defer asks for a size for which there is no room, and returns the time to that answer.
func (p *Pod) Defer(size string) time.Duration {
	start := time.Now()
	p.Patch(size)
	return p.await("its resize to be deferred", func(pod *v1.Pod) bool {
		pending := cluster.Condition(pod, v1.PodResizePending)
		return pending.Reason == v1.PodReasonDeferred && pending.ObservedGeneration == pod.Generation
	}).Sub(start)
}

// Release shrinks a neighbour and times the pod's deferred resize from that patch.
func (p *Pod) Release(neighbour *Pod, size string) Times {
	times := p.time(p.Spec.Containers[0].Resources.Limits, func() { neighbour.Patch(size) })
	neighbour.await("its size to settle", cluster.Settled)
	return times
}

// Raised is the time from the start of act until the kernel has a higher memory limit.
func (p *Pod) Raised(act func()) time.Duration {
	before := p.Cgroup.Limits().Memory
	inKernel, start := p.written(func(got cluster.Limits) bool { return got.Memory > before }), time.Now()
	act()
	select {
	case written := <-inKernel:
		return written.Sub(start)
	case <-time.After(cluster.Patience()):
		p.env.Must(fmt.Errorf("the memory limit of pod %s is not raised", p.Name))
		return 0
	}
}

// written gives the time of the first write after which done is true.
func (p *Pod) written(done func(cluster.Limits) bool) <-chan time.Time {
	at := make(chan time.Time, 1)
	go func() {
		for range p.writes.Events {
			if done(p.Cgroup.Limits()) {
				at <- time.Now()
				return
			}
		}
	}()
	return at
}

func (p *Pod) time(limits v1.ResourceList, patch func()) Times {
	inKernel := p.written(func(got cluster.Limits) bool {
		return got.MilliCPU == limits.Cpu().MilliValue() && got.Memory == limits.Memory().Value()
	})
	start := time.Now()
	patch()
	settled := p.await("its size to settle", cluster.Settled)
	select {
	case written := <-inKernel:
		return Times{Sent: start, Kernel: written.Sub(start), Status: settled.Sub(start)}
	case <-time.After(cluster.Patience()):
		p.env.Must(fmt.Errorf("pod %s has settled, but its cgroup holds %+v", p.Name, p.Cgroup.Limits()))
		return Times{}
	}
}

// await returns when the watch first showed the pod's generation in a state.
func (p *Pod) await(what string, done func(*v1.Pod) bool) time.Time {
	version := p.history.Wait(what, func(pod *v1.Pod) bool { return pod.Generation == p.Generation && done(pod) })
	p.Pod = version.Pod
	return version.Seen
}
