package volumes

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// mebibytes is a script that prints the size of a file system.
func mebibytes(dir string) string {
	return fmt.Sprintf("echo $(($(stat -fc '%%b * %%S' %s) >> 20));", dir)
}

const sizeFiles = `name: size, downwardAPI: {items: [
  {path: labels, fieldRef: {fieldPath: metadata.labels}},
  {path: memory, resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Mi}},
  {path: cpu, resourceFieldRef: {containerName: main, resource: requests.cpu, divisor: 1m}}]}`

func TestDownwardFilesLeadTheStatus(t *testing.T) {
	e := parallel(t)
	pod := newPod("sized", sizeFiles)
	pod.Spec.Containers[0].Resources = cluster.Resources("cpu=10m: memory=32Mi:64Mi")
	pod = e.Run(pod)
	check := func(memory, cpu int) {
		t.Helper()
		if cluster.DefaultAgent() == cluster.Kubelet { // which writes them at some later sync
			e.await(pod, "cat /size/memory; echo; cat /size/cpu", fmt.Sprint(memory, cpu))
		}
		e.expectFile(podDir(pod, "volumes/kubernetes.io~downward-api/size/memory"), fmt.Sprint(memory))
		e.expectFile(podDir(pod, "volumes/kubernetes.io~downward-api/size/cpu"), fmt.Sprint(cpu))
	}
	check(64, 10)
	for i := 1; i <= 5; i++ {
		e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": fmt.Sprintf("cpu=%dm: memory=:%dMi", 10+i, 64+i)}))
		check(64+i, 10+i)
	}

	cluster.ResizeletOnly(t, "no later sync shows that the kubelet has passed over a size")
	e.WaitResizePending(e.Resize(pod, cluster.Sizes{"main": "cpu=1000: memory=:128Mi"}), v1.PodReasonInfeasible)
	e.Kubectl("label", "pod", pod.Name, "refresh=now")
	e.await(pod, "cat /size/labels", `refresh="now"`)
	check(69, 15)
}

func TestRestartForAResizeSeesTheNewSize(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet leaves a memory-backed emptyDir at its first size")
	e := parallel(t)
	pod := newPod("jvm", sizeFiles, "name: ram, emptyDir: {medium: Memory}")
	c := &pod.Spec.Containers[0]
	c.Command[2] = "echo $(cat /size/memory) $(" + mebibytes("/ram") + ") started; " + cluster.Idle
	c.Resources = cluster.Resources("memory=32Mi:64Mi")
	c.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	pod = e.Resize(e.Run(pod), cluster.Sizes{"main": "memory=:96Mi"})
	pod = e.Wait(pod, "the restart", func(p *v1.Pod) bool { return cluster.Status(p, "main").RestartCount == 1 && cluster.Settled(p) })
	if got := e.WaitLog(pod, "main", "started"); got != "96 96 started\n" {
		t.Errorf("the new run printed %q", got)
	}
}

func TestMemoryEmptyDirFollowsTheLimit(t *testing.T) {
	e := parallel(t)
	pod := newPod("cache", "name: ram, emptyDir: {medium: Memory}", "name: capped, emptyDir: {medium: Memory, sizeLimit: 80Mi}")
	pod.Spec.Containers[0].Resources = cluster.Resources("memory=16Mi:64Mi")
	pod = e.Run(pod)
	sizes := mebibytes("/ram") + mebibytes("/capped")
	e.expect(pod, sizes, "64 64")

	cluster.ResizeletOnly(t, "the kubelet leaves a memory-backed emptyDir at its first size")
	e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "memory=:192Mi"}))
	e.expect(pod, sizes, "192 80")
	e.Exec(pod, "main", "dd if=/dev/zero of=/ram/data bs=1M count=100")

	hold := func() *v1.Pod {
		held := e.Wait(e.Resize(pod, cluster.Sizes{"main": "memory=:48Mi"}), "the shrink to be held", func(p *v1.Pod) bool {
			return cluster.Condition(p, v1.PodResizeInProgress).Reason == v1.PodReasonError
		})
		e.expect(pod, sizes+"wc -c </ram/data", "192 80 104857600")
		return held
	}
	hold()
	e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "memory=:192Mi"}))
	e.expect(pod, sizes, "192 80")
	shrunk := hold()
	e.Exec(pod, "main", "rm /ram/data")
	shrunk = e.WaitSettled(shrunk)
	e.expect(pod, sizes, "48 48")
	if restarts := cluster.Status(shrunk, "main").RestartCount; restarts != 0 {
		t.Errorf("the container has restarted %d times", restarts)
	}
}
