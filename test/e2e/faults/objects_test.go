package faults_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

// Each pod takes most of the node, so its namesake fits only once it has gone.
func TestPodIsForceDeletedAndMadeAgain(t *testing.T) {
	r := newRig(t)
	big := r.cpuShare(60)
	// A status patch that meets a forced deletion can make the apiserver delete the namesake. A finalizer prevents that.
	finalized := func(millicores int64) *v1.Pod {
		pod := idlePod("db-0", cpu(millicores))
		pod.Finalizers = []string{"resizelet.test/namesake"}
		return pod
	}
	release := func() {
		_, err := r.Pods.Patch(r.Ctx, "db-0", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		r.Must(err)
	}
	pod := finalized(big)
	t.Cleanup(release)
	r.begin(pod)
	for round := range int64(3) {
		old := pod
		r.Resize(old, cluster.Sizes{app: fmt.Sprintf("memory=:%dMi", 100+round)})
		if round == 2 {
			r.KillAgent()
		}
		r.forceDelete(old)
		release()
		pod = r.Create(finalized(big + 10*round))
		history := r.Record(pod)
		if round == 2 {
			r.LaunchAgent(cluster.Settings{})
		}
		pod = r.WaitReady(pod)
		r.waitRemoved(old)
		r.unharmed(pod)
		for _, version := range history.Versions() {
			if runID(version.Pod) == runID(old) || version.Status.ObservedGeneration > version.Generation {
				t.Errorf("the new pod got the old one's status: %+v", version.Status)
			}
		}
	}
	r.converged()
}

// The control plane deletes the pods of a missing Node after 40 s, so this fault is brief.
func TestNodeIsDeleted(t *testing.T) {
	r := newRig(t)
	r.begin()
	nodes := r.Admin.CoreV1().Nodes()
	for _, bringBack := range []func(){
		func() {
			_, err := nodes.Create(r.Ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: cluster.NodeName}}, metav1.CreateOptions{})
			r.Must(err)
		},
		func() { r.relaunch(cluster.Settings{}) },
	} {
		r.Must(nodes.Delete(r.Ctx, cluster.NodeName, metav1.DeleteOptions{}))
		r.flowing()
		bringBack()
		if node := r.waitNodeReady(); node.Status.Allocatable.Cpu().IsZero() || node.Labels[v1.LabelHostname] != cluster.NodeName {
			t.Errorf("the Node came back with %v and %v", node.Status.Allocatable, node.Labels)
		}
		r.flowing()
	}
	r.converged()
}
