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

// pauseWithin waits for a random part of a period of the kubelet's, so that samples fall on every phase of it.
func (r *run) pauseWithin(kubelets time.Duration) {
	r.cooldown()
	if r.agent == cluster.Kubelet {
		time.Sleep(time.Duration(r.random.Int64N(int64(kubelets))))
	}
}

func (r *run) attach() {
	const nodeStatusPeriod = 10 * time.Second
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

func (r *run) expand() {
	const syncPeriod = time.Minute
	r.withDriver(func(driver *loopcsi.Driver) {
		driver.StartResizer()
		volume := driver.Claim(r.Env, "expand-"+string(r.agent))
		pod := r.Run(r.volumePod(volume))
		for i := range r.slowSamples() {
			size := fmt.Sprintf("%dGi", i+1)
			r.pauseWithin(syncPeriod)
			start := time.Now()
			volume.Request(size)
			volume.WaitExpanded(size)
			r.figures.addTime(expansionToDone, time.Since(start))
		}
		r.Delete(pod)
	})
}
