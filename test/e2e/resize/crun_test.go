package resize_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

// Under systemd crun keeps the processes in a cgroup beneath the container's scope.
func TestCrun(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	e.Apply(fmt.Sprintf("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: %s}", e.Namespace, cluster.CrunHandler))
	spec := cluster.Pod("p", idle("main", "cpu=20m:500m memory=32Mi:64Mi"))
	spec.Spec.RuntimeClassName = &e.Namespace
	pod := e.Run(spec)
	// runc's file is state.json.
	if _, err := os.Stat("/run/containerd/runc/k8s.io/" + e.Container(pod, "main").GetId() + "/status"); err != nil {
		t.Fatalf("the container is not crun's: %v", err)
	}
	for _, size := range []string{"cpu=40m:900m memory=48Mi:256Mi", "cpu=10m:400m memory=16Mi:48Mi"} {
		pod = resize(t, e, pod, cluster.Sizes{"main": size})
	}
	checkRestarts(t, pod, map[string]int32{"main": 0})
}
