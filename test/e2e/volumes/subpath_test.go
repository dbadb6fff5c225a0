package volumes

import (
	"errors"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// The runtime cannot mount a deleted file, so a start fails if an update deletes
// the file that was prepared for it.
func TestSubPathOutlastsUpdates(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet's subPath is a file of the version that an update deletes")
	e := parallel(t)
	e.configure("app", map[string]string{"a": "0\n"})
	pod := newPod("reader", "name: config, configMap: {name: app}", "name: secret, secret: {secretName: app, items: [{key: a, path: dir/a}]}")
	mount(pod, "name: config, mountPath: /file, subPath: a")
	mount(pod, "name: secret, mountPath: /dir, subPath: dir")
	pod = e.Run(pod)
	e.configure("app", map[string]string{"a": "1\n"})
	e.await(pod, "cat /config/a /secret/dir/a; ls -A /config /secret | wc -l", "1 1 9")

	e.expect(pod, "stat -c %h /file; cat /file /dir/a; stat -fc %T /dir", "1 0 0 tmpfs")
	e.expectReadOnly(pod, "/dir")
	var prepared unix.Stat_t
	if e.Must(unix.Stat(podDir(pod, "volume-subpaths/config/main/2"), &prepared)); prepared.Nlink == 0 {
		t.Error("the file that was given to the runtime has been deleted")
	}
	e.remove(pod)
}

func TestSubPathOverAKeyIsOneContainersOwn(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet puts a folder in the key's place, and cannot start the container")
	e := parallel(t)
	e.configure("app", map[string]string{"a": "shared\n", "b": "0\n"})
	file := e.WriteFile("own", []byte("own\n"))
	pod := newPod("two", "name: config, configMap: {name: app}", hostPath("host", filepath.Dir(file), "Directory"))
	other := *pod.Spec.Containers[0].DeepCopy()
	other.Name = "other"
	pod.Spec.Containers = append(pod.Spec.Containers, other)
	mount(pod, "name: host, mountPath: /config/a, subPath: own")
	pod = e.Run(pod)
	inOther := func(want string) {
		t.Helper()
		if got := e.Exec(pod, "other", "echo $(cat /config/a /config/b)"); got != want {
			t.Errorf("the other container reads %q, want %q", got, want)
		}
	}
	e.expect(pod, "cat /config/a /config/b", "own 0")
	inOther("shared 0")

	e.configure("app", map[string]string{"a": "newer\n", "b": "1\n"})
	e.await(pod, "cat /config/a /config/b", "own 1")
	inOther("newer 1")
	e.expectReadOnly(pod, "/config")
	e.remove(pod)
	e.expectFile(file, "own")
}

func TestStartsWhileAConfigMapKeepsChanging(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet's subPath is a file of the version that an update deletes")
	e := parallel(t)
	e.configure("app", map[string]string{"a": "kept\n"})
	pod := newPod("many", "name: config, configMap: {name: app}")
	mount(pod, "name: config, mountPath: /file, subPath: a")
	pod.Spec.RestartPolicy = v1.RestartPolicyNever
	for i := range 5 {
		c := *pod.Spec.Containers[0].DeepCopy()
		c.Name, c.Command, c.Args = "init-"+strconv.Itoa(i), []string{"grep", "kept", "/file"}, nil
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
	pod = e.Create(pod)
	updates := 0
	e.Eventually("the pod to start or fail", func() error {
		updates++
		e.configure("app", map[string]string{"a": "kept\n", "count": strconv.Itoa(updates)})
		if pod = e.Get(pod); pod.Status.Phase == v1.PodPending {
			return errors.New("the pod is Pending")
		}
		return nil
	})
	if pod.Status.Phase != v1.PodRunning {
		t.Errorf("the pod is %s: %+v", pod.Status.Phase, pod.Status.InitContainerStatuses)
	}
}
