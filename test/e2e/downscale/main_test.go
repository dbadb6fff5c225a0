// Package downscale_test follows costs from a pod's probe, through the node and
// the webhook, to the pods that the real controller manager removes.
package downscale_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{Webhook: true, Commands: []string{"./cmd/kubectl-resize", "./cmd/resizectl"}})
}

func newEnv(t *testing.T) *cluster.Env {
	cluster.ResizeletOnly(t, "the kubelet has no cost probes")
	return cluster.New(t)
}

// server is a pod that has a directory of the node at /www, and serves root over HTTP.
func server(dir, root string) v1.PodSpec {
	c := cluster.Container("main", fmt.Sprintf("mkdir -p %[1]s && httpd -p 8080 -h %[1]s && %s", root, "{ "+cluster.Idle+"; }"), "cpu=20m:")
	c.Ports = []v1.ContainerPort{{Name: "http", ContainerPort: 8080}}
	c.VolumeMounts = []v1.VolumeMount{{Name: "www", MountPath: "/www"}}
	spec := cluster.Pod("", c).Spec
	spec.AutomountServiceAccountToken = new(false)
	spec.Volumes = []v1.Volume{{Name: "www", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: dir}}}}
	return spec
}

// listening waits for a server, which has no readiness probe to slow it down.
func listening(e *cluster.Env, pod *v1.Pod) {
	e.Eventually(pod.Name+" to listen", func() error {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(pod.Status.PodIP, "8080"), cluster.Patience())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// put replaces a file in one step, since a probe may be reading it.
func put(e *cluster.Env, dir, name, text string) {
	path := filepath.Join(dir, name)
	e.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	e.Must(os.WriteFile(path+".new", []byte(text), 0o755))
	e.Must(os.Rename(path+".new", path))
}

func events(e *cluster.Env, object string) []v1.Event {
	list, err := e.Admin.CoreV1().Events(e.Namespace).List(e.Ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + object})
	e.Must(err)
	return list.Items
}

func waitEvent(e *cluster.Env, object, reason, text string) {
	e.Eventually(fmt.Sprintf("an event %s with %q", reason, text), func() error {
		var others []string
		for _, event := range events(e, object) {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
			others = append(others, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("%s has %q", object, others)
	})
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
