package podspec_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func version(name, text string) cluster.Image {
	return cluster.Image{Name: name, Files: map[string][]byte{"/version": []byte(text)}}
}

func (e env) pulling(name, image, policy string) *v1.Pod {
	return e.pod(name, fmt.Sprintf("containers: [{image: %q, imagePullPolicy: %s}]", image, policy))
}

func TestPullPolicies(t *testing.T) {
	e := parallel(t)
	registry := e.StartRegistry(cluster.Login{})
	image := registry.Push(version("app:latest", "one"))
	pulls := func(want int) {
		t.Helper()
		if got := registry.Pulls(); got != want {
			t.Errorf("the registry has seen %d pulls, want %d", got, want)
		}
	}

	e.waiting(e.Create(e.pulling("invalid", "Not/Valid:", "IfNotPresent")), "main", "InvalidImageName", "Not/Valid:")
	never := e.Create(e.pulling("never", image, "Never"))
	e.waiting(never, "main", "ErrImageNeverPull", image)
	e.told(never, "ErrImageNeverPull", image)
	pulls(0)

	first := e.Run(e.pulling("first", strings.TrimSuffix(image, ":latest"), "IfNotPresent"))
	e.prints(first, "main", "cat /version", "one")
	e.told(first, "Pulling", "app")
	e.told(first, "Pulled", "Successfully pulled image")
	if id := cluster.Status(first, "main").ImageID; !strings.HasPrefix(id, registry.Host+"/app@sha256:") {
		t.Errorf("the imageID is %q", id)
	}
	e.WaitReady(never)
	pulls(1)

	registry.Push(version("app:latest", "two"))
	e.prints(e.Run(e.pulling("cached", image, "IfNotPresent")), "main", "cat /version", "one")
	pulls(1)
	e.prints(e.Run(e.pulling("always", image, "Always")), "main", "cat /version", "two")
	pulls(2)
	e.prints(e.Run(e.pulling("pinned", cluster.Status(first, "main").ImageID, "Always")), "main", "cat /version", "one")
}

func TestPullBacksOffAndRecovers(t *testing.T) {
	e := parallel(t)
	registry := e.StartRegistry(cluster.Login{})
	pod := e.Create(e.pulling("early", registry.Host+"/late:1", "IfNotPresent"))
	history := e.Record(pod)
	for _, reason := range []string{"ErrImagePull", "ImagePullBackOff"} {
		history.Wait(reason, func(p *v1.Pod) bool {
			w := cluster.Status(p, "main").State.Waiting
			return w != nil && w.Reason == reason && strings.Contains(w.Message, "late:1")
		})
	}
	e.told(pod, "Failed", "not found")
	e.told(pod, "BackOff", "Back-off pulling image")
	// Waits of 10 s, 20 s, 40 s and 80 s outlast the patience of any test.
	if n := registry.Pulls(); n > 4 {
		t.Errorf("the registry has seen %d pulls", n)
	}
	registry.Push(version("late:1", "here"))
	if n := cluster.Status(e.WaitReady(pod), "main").RestartCount; n != 0 {
		t.Errorf("failed pulls counted as %d restarts", n)
	}
}

func TestPullSecrets(t *testing.T) {
	e := parallel(t)
	const password = "open:sesame"
	registry := e.StartRegistry(cluster.Login{User: "me", Password: password})
	image := registry.Push(version("team/private:1", "private"))
	for name, login := range map[string][2]string{
		"right":     {"https://" + registry.Host + "/team", password},
		"wrong":     {registry.Host, "guess"},
		"elsewhere": {registry.Host + "/other", password},
	} {
		e.Kubectl("create", "secret", "docker-registry", name, "--docker-server="+login[0], "--docker-username=me", "--docker-password="+login[1])
	}
	with := func(name string, secrets ...string) *v1.Pod {
		pod := e.pulling(name, image, "Always")
		for _, secret := range secrets {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, v1.LocalObjectReference{Name: secret})
		}
		return e.Create(pod)
	}

	denied := with("denied", "wrong", "elsewhere", "absent")
	e.told(denied, "Failed", "401")
	e.told(denied, "FailedToRetrieveImagePullSecret", "absent")
	if n := registry.Pulls(); n != 0 {
		t.Errorf("the right password was sent %d times, for a repository that its secret does not cover", n)
	}
	allowed := e.WaitReady(with("allowed", "absent", "wrong", "right"))
	e.prints(allowed, "main", "cat /version", "private")
	if strings.Contains(fmt.Sprint(e.Events(denied), e.Events(allowed), e.AgentLog()), password) {
		t.Error("the password is in an event or in the agent's log")
	}
}

func TestPullWithTheNodesLogin(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet takes five minutes to notice the file")
	e := parallel(t)
	registry := e.StartRegistry(cluster.Login{User: "node", Password: "key"})
	config := fmt.Sprintf(`{"auths": {%q: {"username": "node", "password": "key"}}}`, registry.Host)
	e.Must(os.WriteFile(cluster.RootDir+"/config.json", []byte(config), 0o600))
	e.prints(e.Run(e.pulling("private", registry.Push(version("node:1", "node")), "Always")), "main", "cat /version", "node")
}

// held starts a pod whose second container's pull hangs until finish is called.
// The runtime gives up on a silent registry in the end, which would let anything
// that waited for the pull go on, so finish checks that it has not come to that.
func (e env) held() (pod *v1.Pod, finish func()) {
	registry := e.StartRegistry(cluster.Login{})
	image := registry.Push(version("slow:1", "slow"))
	release := registry.BlockPulls()
	pod = e.Create(e.pod("slow", fmt.Sprintf(`
containers:
- {name: quick, resources: {requests: {cpu: 10m}, limits: {cpu: 200m}}}
- {name: slow, image: %q, resources: {requests: {cpu: 10m}, limits: {cpu: 200m}}}`, image)))
	e.Eventually("the pull to begin", func() error {
		if registry.Pulls() == 0 {
			return fmt.Errorf("%s has not been asked for", image)
		}
		return nil
	})
	return pod, func() {
		e.t.Helper()
		release()
		e.WaitReady(pod)
		if n := registry.Pulls(); n != 1 {
			e.t.Errorf("the pod took %d pulls, so the first was over or was called off", n)
		}
	}
}

func TestSlowPullDelaysNoOtherPod(t *testing.T) {
	e := parallel(t)
	image := e.StartRegistry(cluster.Login{}).Push(version("other:1", "other"))
	_, finish := e.held()
	e.Run(e.pulling("other", image, "Always"))
	finish()
}

func TestSlowPullDelaysNoResize(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet does nothing else for a pod while it pulls")
	e := parallel(t)
	pod, finish := e.held()
	pod = e.WaitSettled(e.Resize(e.running(pod, "quick"), cluster.Sizes{"quick": "cpu=20m:300m", "slow": "cpu=20m:400m"}))
	if got := e.ContainerCgroup(pod, "quick").Limits().MilliCPU; got != 300 {
		t.Errorf("the running container has %dm, want 300m", got)
	}
	finish()
	if got := e.ContainerCgroup(pod, "slow").Limits().MilliCPU; got != 400 {
		t.Errorf("the container started with %dm, want the 400m that it was given during its pull", got)
	}
}

func TestSlowPullDelaysNoDelete(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet does nothing else for a pod while it pulls")
	e := parallel(t)
	pod, _ := e.held()
	e.Delete(pod)
	if n := len(e.Sandboxes(pod)); n > 0 {
		t.Errorf("%d sandboxes are left", n)
	}
	for _, event := range e.Events(pod) {
		if event.Type == v1.EventTypeWarning {
			t.Errorf("calling off the pull gave the warning %s: %s", event.Reason, event.Message)
		}
	}
}

// With the policy Always, only a pull shows that a pod may run an image.
func TestRestartingResizeReusesOnlyItsOwnImage(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet pulls for every restart")
	e := parallel(t)
	public, private := e.StartRegistry(cluster.Login{}), e.StartRegistry(cluster.Login{User: "me", Password: "mine"})
	own, others := public.Push(version("app:1", "own")), private.Push(version("private:1", "private"))
	e.Kubectl("create", "secret", "docker-registry", "login", "--docker-server="+private.Host, "--docker-username=me", "--docker-password=mine")
	owner := e.pulling("owner", others, "Always")
	owner.Spec.ImagePullSecrets = []v1.LocalObjectReference{{Name: "login"}}
	owner = e.Create(owner)
	pod := e.Run(e.pod("resized", fmt.Sprintf(`
terminationGracePeriodSeconds: 3600
containers:
- image: %s
  imagePullPolicy: Always
  resources: {limits: {memory: 32Mi}}
  resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
  lifecycle: {preStop: {exec: {command: [sh, -c, 'touch /stopping; until [ -e /go ]; do sleep 0.1; done']}}}`, own)))
	e.WaitReady(owner)

	// Another pod moves the tag on the node.
	public.Push(version("app:1", "newer"))
	e.Run(e.pulling("newer", own, "Always"))
	pulls := public.Pulls()
	e.Exec(pod, "main", "touch /go")
	pod = e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "memory=48Mi"}))
	e.prints(pod, "main", "cat /version", "own")
	if got := public.Pulls(); got != pulls {
		t.Errorf("the resize made %d pulls", got-pulls)
	}

	e.Resize(pod, cluster.Sizes{"main": "memory=64Mi"})
	e.Exec(pod, "main", "until [ -e /stopping ]; do sleep 0.1; done")
	e.Kubectl("set", "image", "pod/resized", "main="+others)
	pod = e.Get(pod)
	e.Wait(pod, "the node to see the new image", func(p *v1.Pod) bool { return p.Status.ObservedGeneration == pod.Generation })
	_, _ = e.TryExec(pod, "main", "touch /go") // the container may end before the command does
	got := cluster.Status(e.Wait(pod, "a pull or a run", func(p *v1.Pod) bool {
		c := cluster.Status(p, "main")
		return c.RestartCount > 1 || c.State.Waiting != nil && strings.Contains(c.State.Waiting.Reason, "ImagePull")
	}), "main")
	if got.State.Waiting == nil {
		t.Errorf("a pod with no login has the status %s", &got)
	}
}
