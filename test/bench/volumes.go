package main

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

// withDriver runs measure with a CSI driver, which it stops again. The
// driver's pod is in the run's namespace, so measure must delete its own pods one by one.
func (r *run) withDriver(measure func(*loopcsi.Driver)) {
	driver := loopcsi.Deploy(r.Env, loopcsi.Options{})
	measure(driver)
	r.WaitNode("its volumes to be detached", func(n *v1.Node) bool { return len(n.Status.VolumesAttached) == 0 })
	driver.Stop()
}

func (r *run) volumePod(v *loopcsi.Volume) *v1.Pod {
	pod := cluster.Pod(v.Claim, cluster.Container("main", cluster.Idle, "cpu=5m:1 memory=32Mi:64Mi"))
	pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v.Source()}}
	pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return pod
}

// pauseWithin waits for a random part of an agent's period, so that samples fall on every phase of it.
func (r *run) pauseWithin(period time.Duration) {
	time.Sleep(time.Second + time.Duration(r.random.Int64N(int64(period))))
}

func (r *run) attach() {
	const nodeStatusPeriod = 10 * time.Second // the kubelet's
	r.withDriver(func(driver *loopcsi.Driver) {
		for i := range r.slowSamples() {
			volume := driver.Claim(r.Env, fmt.Sprintf("attach-%s-%d", r.agent, i))
			r.pauseWithin(nodeStatusPeriod)
			pod := r.Create(r.volumePod(volume))
			seen := r.Record(pod).Wait("Ready", ready).Seen
			r.figures.addTime(attachedToReady, seen.Sub(volume.AttachedAt()))
			r.Delete(pod)
		}
	})
}

// expand measures with a cluster's usual rights, and resizelet also with the right to watch claims.
func (r *run) expand() {
	r.withDriver(func(driver *loopcsi.Driver) {
		driver.StartResizer()
		r.expandOne(driver, expansionToDone)
		if r.agent == cluster.Resizelet {
			loopcsi.GrantWatch(r.Env)
			r.expandOne(driver, watchedExpansionToDone)
			loopcsi.RevokeWatch(r.Env)
		}
	})
}

func (r *run) expandOne(driver *loopcsi.Driver, m measure) {
	period := 2 * time.Second // of resizelet's polls
	if r.agent == cluster.Kubelet {
		period = time.Minute
	}
	volume := driver.Claim(r.Env, fmt.Sprintf("expand-%s-%d", r.agent, m))
	pod := r.Run(r.volumePod(volume))
	for i := range r.slowSamples() {
		size := fmt.Sprintf("%dGi", i+1)
		r.pauseWithin(period)
		start := time.Now()
		volume.Request(size)
		volume.WaitExpanded(size)
		r.figures.addTime(m, time.Since(start))
	}
	r.Delete(pod)
}
