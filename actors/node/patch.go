package node

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// difference describes what parts two Nodes, times aside. It is empty if nothing does.
func difference(base, desired *v1.Node) string {
	timeless := func(node v1.Node) *v1.Node {
		node.ResourceVersion, node.ManagedFields = "", nil
		node.Status.Conditions = slices.Clone(node.Status.Conditions)
		for i := range node.Status.Conditions {
			c := &node.Status.Conditions[i]
			c.LastHeartbeatTime, c.LastTransitionTime = metav1.Time{}, metav1.Time{}
		}
		return &node
	}
	patch, err := statusPatch(timeless(*base), timeless(*desired))
	switch {
	case err != nil:
		return err.Error() // the write that follows reports it
	case string(patch) == "{}":
		return ""
	default:
		return string(patch)
	}
}

// statusPatch is the strategic merge patch from base to desired. It names only
// what differs, so it cannot undo what another writer has done since base.
func statusPatch(base, desired *v1.Node) ([]byte, error) {
	from, err := runtime.DefaultUnstructuredConverter.ToUnstructured(base)
	if err != nil {
		return nil, err
	}
	// Addresses merge by their type, which a dual-stack node has twice. They are
	// left out of the difference and replaced whole below.
	rest := *desired
	rest.Status.Addresses = base.Status.Addresses
	to, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&rest)
	if err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateTwoWayMergeMapPatch(from, to, v1.Node{})
	if err != nil {
		return nil, err
	}
	if slices.Equal(base.Status.Addresses, desired.Status.Addresses) {
		return json.Marshal(patch)
	}

	var addresses []any
	for _, a := range desired.Status.Addresses {
		addresses = append(addresses, map[string]any{"type": string(a.Type), "address": a.Address})
	}
	addresses = append(addresses, map[string]any{"$patch": "replace"})
	if err := unstructured.SetNestedSlice(patch, addresses, "status", "addresses"); err != nil {
		return nil, err
	}
	// A cloud controller may have set the addresses since base.
	if err := unstructured.SetNestedField(patch, base.ResourceVersion, "metadata", "resourceVersion"); err != nil {
		return nil, err
	}
	return json.Marshal(patch)
}
