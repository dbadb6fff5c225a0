package resize_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

// Under systemd crun keeps the processes in a cgroup beneath the container's scope, and
// 1.21 throttles a container that is given -1 for no CPU limit.
func TestCrun(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	e.Apply(fmt.Sprintf("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %s}", e.Namespace, cluster.CrunHandler))
	spec := cluster.Pod("p", idle("main", "cpu=20m:500m memory=32Mi:64Mi"), idle("unlimited", "cpu=10m:"))
	spec.Spec.RuntimeClassName = &e.Namespace
	pod := e.Run(spec)
	// runc's file is state.json.
	if _, err := os.Stat("/run/containerd/runc/k8s.io/" + e.Container(pod, "main").GetId() + "/status"); err != nil {
		t.Fatalf("the container is not crun's: %v", err)
	}
	pod = resize(t, e, pod, cluster.Sizes{"main": "cpu=40m:900m memory=48Mi:256Mi", "unlimited": "cpu=20m:"})
	pod = resize(t, e, pod, cluster.Sizes{"main": "cpu=10m:400m memory=16Mi:48Mi"})
	checkRestarts(t, pod, map[string]int32{"main": 0, "unlimited": 0})
}
