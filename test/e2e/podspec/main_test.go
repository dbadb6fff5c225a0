// Package podspec_test checks that what a pod's spec asks for is what its
// containers get. All but the marked tests pass on the kubelet too.
package podspec_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

const (
	clusterDNS  = "10.244.255.10"
	numericUser = "resizelet.test/numeric:1"
	namedUser   = "resizelet.test/named:1"
)

func TestMain(m *testing.M) {
	resolvConf, err := filepath.Abs("testdata/resolv.conf")
	if err != nil {
		panic(err)
	}
	accounts := map[string][]byte{"/etc/passwd": []byte("app:x:1234:1234::/:/bin/sh\n"), "/etc/group": []byte("app:x:1234:\nextra:x:777:app\n")}
	cluster.Main(m, cluster.Options{
		Registry:   true,
		BothAgents: cluster.DefaultAgent() != cluster.Kubelet,
		Programs:   cluster.IfLong(cluster.ECRProvider),
		Agent: cluster.Settings{Flags: imageFlags(), Config: cluster.Config{
			"clusterDNS":           []string{clusterDNS},
			"clusterDomain":        "cluster.test",
			"resolvConf":           resolvConf,
			"allowedUnsafeSysctls": []string{"net.core.somax*"},
			"serializeImagePulls":  false,
			"registryPullQPS":      0,
		}},
		Images: []cluster.Image{
			{Name: numericUser, Config: cluster.ImageConfig{User: "4321"}},
			{Name: namedUser, Config: cluster.ImageConfig{User: "app"}, Files: accounts},
		},
	})
}

// env adds to the harness the few things that these tests do over and over.
type env struct {
	*cluster.Env
	t *testing.T
}

func parallel(t *testing.T) env {
	t.Parallel()
	return env{cluster.New(t), t}
}

// pod reads a pod's spec. Its containers idle in busybox unless they say
// otherwise, and there is one, named main, unless it lists its own.
func (e env) pod(name, spec string) *v1.Pod {
	e.t.Helper()
	pod := cluster.Pod(name)
	e.Must(yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	if pod.Spec.Containers == nil {
		pod.Spec.Containers = []v1.Container{{}}
	}
	idle := cluster.Container("main", cluster.Idle, "")
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			c := &list[i]
			c.Name, c.Image = cmp.Or(c.Name, idle.Name), cmp.Or(c.Image, idle.Image)
			if c.Command == nil {
				c.Command = idle.Command
			}
		}
	}
	return pod
}

// prints checks what a script prints in a container.
func (e env) prints(pod *v1.Pod, container, script, want string) {
	e.t.Helper()
	if got := e.Exec(pod, container, script); got != want {
		e.t.Errorf("in %s/%s, %s printed\n%s\nwant\n%s", pod.Name, container, script, got, want)
	}
}

// waiting waits until a container is held up for a reason whose message has the text.
func (e env) waiting(pod *v1.Pod, container, reason, text string) *v1.Pod {
	e.t.Helper()
	return e.Wait(pod, fmt.Sprintf("%s to wait with %s and %q", container, reason, text), func(p *v1.Pod) bool {
		w := cluster.Status(p, container).State.Waiting
		return w != nil && w.Reason == reason && strings.Contains(w.Message, text)
	})
}

func (e env) running(pod *v1.Pod, containers ...string) *v1.Pod {
	e.t.Helper()
	for _, name := range containers {
		pod = e.Wait(pod, name+" to run", func(p *v1.Pod) bool { return cluster.Status(p, name).State.Running != nil })
	}
	return pod
}

// told waits for an event with the reason whose message has the text.
func (e env) told(pod *v1.Pod, reason, text string) {
	e.t.Helper()
	e.Eventually(fmt.Sprintf("an event %s with %q", reason, text), func() error {
		for _, event := range e.Events(pod) {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("%s has none", pod.Name)
	})
}
