package csi_test

import (
	"encoding/json"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

func nodeID(node *v1.Node, driver string) string {
	var ids map[string]string
	_ = json.Unmarshal([]byte(node.Annotations["csi.volume.kubernetes.io/nodeid"]), &ids)
	return ids[driver]
}

func TestADriverComesAndGoes(t *testing.T) {
	e := parallel(t, loopcsi.Options{Flags: []string{"--max-volumes=25"}})
	name, rack := e.driver.Name, e.driver.Name+"/rack"
	e.same("the driver's entry", &storagev1.CSINodeDriver{
		Name: name, NodeID: loopcsi.NodeID, TopologyKeys: []string{rack}, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(25))},
	}, loopcsi.WaitRegistered(e.Env, name))
	node := e.WaitNode("the driver's label and ID", func(n *v1.Node) bool { return n.Labels[rack] == "first" && nodeID(n, name) == loopcsi.NodeID })
	csiNode, err := e.Admin.StorageV1().CSINodes().Get(e.Ctx, cluster.NodeName, metav1.GetOptions{})
	e.Must(err)
	e.same("the CSINode's owners", []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}, csiNode.OwnerReferences)

	inRack := func(pv *v1.PersistentVolumeSpec) { pv.NodeAffinity = affinity(rack, "first") }
	kept, left, later := e.driver.Claim(e.Env, "kept", inRack), e.driver.Claim(e.Env, "left"), e.driver.Claim(e.Env, "later")
	stays := newPod("stays", kept)
	stays.Spec.NodeName = "" // the scheduler reads the CSINode and the label too
	stays, leaves := e.create(stays), e.create(newPod("leaves", left))
	stays, leaves = e.WaitReady(stays), e.WaitReady(leaves)
	e.Exec(leaves, "main", "echo rows >/left/table")

	e.driver.Stop()
	e.WaitNode("the driver's ID to go", func(n *v1.Node) bool { return nodeID(n, name) == "" })
	e.force(leaves)
	waits := e.create(newPod("waits", later))
	e.explains(waits, `"later"`, name)
	stays = e.WaitSettled(e.Resize(stays, cluster.Sizes{"main": "cpu=20m:"}))
	e.Eventually("the container of the deleted pod to stop", func() error {
		left := e.Containers(leaves)
		return want(len(left) == 0 || left[0].GetState() == runtimeapi.ContainerState_CONTAINER_EXITED, "it runs")
	})
	e.check(want(inUse(e.Node(), left), "a volume has left volumesInUse while no driver could unstage it"))

	e.driver.Start()
	e.WaitReady(waits)
	e.awaitDetached(left)
	e.expect(e.run(newPod("heir", left)), "cat /left/table", "rows")
	e.undisturbed(stays)
}
