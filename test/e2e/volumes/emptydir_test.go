package volumes

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestEmptyDirLastsAsLongAsThePodRuns(t *testing.T) {
	e := parallel(t)
	pod := newPod("job", "name: disk, emptyDir: {}", "name: ram, emptyDir: {medium: Memory, sizeLimit: 8Mi}")
	pod.Spec.RestartPolicy = v1.RestartPolicyOnFailure
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000)), RunAsUser: new(int64(1000))}
	pod.Spec.Containers[0].Command[2] = "echo run | tee -a /disk/runs >>/ram/runs; test $(wc -l </disk/runs) = 2 || exit 1; until test -e /disk/done; do sleep 1; done"
	pod = e.Wait(e.Create(pod), "its second run", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		return status.RestartCount == 1 && status.State.Running != nil
	})
	e.await(pod, "cat /disk/runs /ram/runs", "run run run run")
	e.expect(pod, "stat -c %a:%g /disk /ram; stat -fc %T /ram;"+mebibytes("/ram"), "2777:2000 3777:2000 tmpfs 8")

	disk := podDir(pod, "volumes/kubernetes.io~empty-dir/disk")
	e.Must(os.WriteFile(disk+"/done", nil, 0o644))
	e.WaitPhase(pod, v1.PodSucceeded)
	e.Eventually("the finished pod's volumes to go", func() error {
		if _, err := os.Stat(disk); err == nil || len(e.mountsOf(pod)) > 0 {
			return os.ErrExist
		}
		return nil
	})
}

func TestSubPath(t *testing.T) {
	e := parallel(t)
	outside := e.WriteFile("private", []byte("private"))
	build := func(name, prepare, sub string) *v1.Pod {
		pod := newPod(name, "name: work, emptyDir: {}")
		first := cluster.Container("prepare", "cd /work; "+prepare, "")
		first.VolumeMounts = pod.Spec.Containers[0].VolumeMounts
		pod.Spec.InitContainers = []v1.Container{first}
		pod.Spec.Containers[0].Env = []v1.EnvVar{parse[v1.EnvVar]("name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}")}
		mount(pod, "name: work, mountPath: /sub, "+sub)
		return e.Create(pod)
	}
	inside := build("inside", "mkdir real; ln -s real link", "subPathExpr: link/$(POD)/logs")
	escaping := build("escaping", "ln -s "+filepath.Dir(outside)+" link", "subPath: link/made")
	unset := build("unset", "true", "subPathExpr: $(UNSET)/logs")

	e.expect(e.WaitReady(inside), "echo line >/sub/log; cat /work/real/inside/logs/log; stat -c %a /sub", "line 777")
	e.awaitRefusal(escaping, "subPath")
	e.awaitRefusal(unset, "missing value for UNSET")
	if _, err := os.Stat(filepath.Dir(outside) + "/made"); err == nil {
		t.Error("a subPath has made a folder outside its volume")
	}
	e.remove(inside)
	e.remove(escaping)
	e.expectFile(outside, "private")
}

func TestCleanUpNeverFollowsAMount(t *testing.T) {
	cluster.ResizeletOnly(t, "under the kubelet such a pod stays Terminating")
	e := parallel(t)
	precious := e.WriteFile("precious", []byte("precious"))
	pod := e.Run(newPod("host", "name: disk, emptyDir: {}", "name: ram, emptyDir: {medium: Memory}"))
	for _, name := range []string{"disk", "ram"} {
		point := podDir(pod, "volumes/kubernetes.io~empty-dir", name, "deep/data")
		e.Must(os.MkdirAll(point, 0o755))
		e.Must(unix.Mount(filepath.Dir(precious), point, "", unix.MS_BIND, ""))
	}
	e.remove(pod)
	e.expectFile(precious, "precious")
}
