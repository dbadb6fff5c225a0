package podspec_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// privateRegistry starts a registry whose login is in the Secrets "login" and "copy", and not in "wrong".
func (e env) privateRegistry() *cluster.Registry {
	registry := e.StartRegistry(cluster.Login{User: "me", Password: "<mine>"})
	for name, password := range map[string]string{"login": "<mine>", "copy": "<mine>", "wrong": "guess"} {
		e.Kubectl("create", "secret", "docker-registry", name, "--docker-server="+registry.Host,
			"--docker-username=me", "--docker-password="+password, "--docker-email=me@registry.test")
	}
	return registry
}

func (e env) createWith(secret string, pod *v1.Pod) *v1.Pod {
	pod.Spec.ImagePullSecrets = []v1.LocalObjectReference{{Name: secret}}
	return e.Create(pod)
}

// wantPrivate checks that the node gives an image to a pod with its login, and to no other.
func (e env) wantPrivate(name, image string) {
	e.t.Helper()
	allowed, stranger := e.createWith("copy", e.pulling(name+"-allowed", image, "Never")), e.createWith("wrong", e.pulling(name+"-stranger", image, "Never"))
	e.WaitReady(allowed)
	e.waiting(stranger, "main", "ErrImageNeverPull", image)
}

// mounting is a pod with an image at /all and its /bin at /part. A resize of memory restarts it.
func (e env) mounting(name, image, policy string) *v1.Pod {
	return e.pod(name, fmt.Sprintf(`
volumes: [{name: data, image: {reference: %q, pullPolicy: %s}}]
containers:
- volumeMounts: [{name: data, mountPath: /all}, {name: data, mountPath: /part, subPath: bin}]
  resources: {requests: {cpu: 10m}, limits: {cpu: 200m, memory: 32Mi}}
  resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]`, image, policy))
}

func TestPrivateImagesStayPrivate(t *testing.T) {
	e := parallel(t)
	registry := e.privateRegistry()
	image := registry.Push(version("private:1", "private"))
	owner := e.WaitReady(e.createWith("login", e.pulling("owner", image, "IfNotPresent")))
	byName, byDigest := e.Create(e.pulling("name", image, "IfNotPresent")), e.Create(e.pulling("digest", cluster.Status(owner, "main").ImageID, "Never"))
	volume := e.Create(e.mounting("volume", image, "Never"))
	e.wantPrivate("local", image)
	e.told(byName, "Failed", "Failed to pull")
	e.waiting(byDigest, "main", "ErrImageNeverPull", "")
	e.waiting(volume, "main", "ErrImageNeverPull", image)
	if n := registry.Pulls(); n != 1 {
		t.Errorf("the registry has seen %d pulls with the login, want 1", n)
	}

	cluster.ResizeletOnly(t, "the kubelet verifies a restart too")
	e.Kubectl("delete", "secret", "login")
	_, _ = e.TryExec(owner, "main", "kill 1") // the container may end before the command does
	e.Wait(owner, "a restart", func(p *v1.Pod) bool {
		return cluster.Status(p, "main").RestartCount == 1 && cluster.Status(p, "main").Ready
	})
}

func (e env) needImageVolumes() {
	runtime := e.Node().Status.NodeInfo.ContainerRuntimeVersion
	if !strings.HasPrefix(runtime, "containerd://1.") {
		return
	}
	if cluster.DefaultAgent() == cluster.Resizelet {
		e.waiting(e.Create(e.mounting("old", cluster.Busybox, "Never")), "main", "CreateContainerConfigError", "needs containerd 2.1")
	}
	e.t.Skipf("%s has no image volumes", runtime)
}

func TestImageVolume(t *testing.T) {
	e := parallel(t)
	e.needImageVolumes()
	registry := e.StartRegistry(cluster.Login{})
	absent := e.Create(e.mounting("absent", registry.Host+"/absent:1", "IfNotPresent"))
	pod := e.Run(e.mounting("volume", registry.Push(version("data:1", "one")), "Always"))
	e.prints(pod, "main", "cat /all/version; ls /part/busybox; touch /all/new 2>/dev/null || echo read-only", "one/part/busybox\nread-only")
	e.waiting(absent, "main", "ImagePullBackOff", "absent:1")

	cluster.ResizeletOnly(t, "the kubelet pulls for every restart")
	registry.Push(version("data:1", "two"))
	pod = e.WaitReady(e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "memory=48Mi"})))
	e.prints(pod, "main", "cat /all/version", "one")
	_, _ = e.TryExec(pod, "main", "kill 1") // the container may end before the command does
	e.Wait(pod, "a restart", func(p *v1.Pod) bool {
		return cluster.Status(p, "main").RestartCount == 2 && cluster.Status(p, "main").Ready
	})
	e.prints(pod, "main", "cat /all/version", "two")
}

// Each agent pulls a private image for a volume, which the other must then keep private and mounted.
func TestImagesOutlastAHandbackAndATakeover(t *testing.T) {
	cluster.ResizeletOnly(t, "it runs both agents")
	e := env{cluster.New(t), t}
	e.needImageVolumes()
	registry := e.privateRegistry()
	var pods []*v1.Pod
	for i, next := range []cluster.Settings{{Agent: cluster.Kubelet, Flags: []string{imageGates}}, {}} {
		name := fmt.Sprintf("pull%d", i)
		image := registry.Push(version(name+":1", name))
		pods = append(pods, e.WaitReady(e.createWith("login", e.mounting(name, image, "IfNotPresent"))))
		e.RestartAgent(next)
		e.wantPrivate(name, image)
		for _, before := range pods {
			pod := e.WaitSettled(e.Resize(before, cluster.Sizes{"main": fmt.Sprintf("cpu=:%dm", 300+100*i)}))
			e.prints(pod, "main", "cat /all/version", pod.Name)
			if now, was := cluster.Status(pod, "main").ContainerID, cluster.Status(before, "main").ContainerID; now != was {
				t.Errorf("the container of %s was %s, and is %s", pod.Name, was, now)
			}
		}
	}
}
