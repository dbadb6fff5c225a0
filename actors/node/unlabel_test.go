package node

import (
	"context"
	"encoding/json"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// laterAPI keeps declaredFeatures, which the apiserver of the end-to-end tests drops.
type laterAPI struct{ olderAPI }

func (l *laterAPI) Patch(_ context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1.Node, error) {
	text, err := json.Marshal(l.node)
	if err == nil {
		text, err = strategicpatch.StrategicMergePatch(text, patch, l.node)
	}
	if err != nil {
		return nil, err
	}
	l.node = &v1.Node{}
	return l.node, json.Unmarshal(text, l.node)
}

func TestUnlabelTakesOnlyTheAgentsOwn(t *testing.T) {
	ours := []string{"A", "C"}
	for _, c := range []struct{ declared, want []string }{{ours, nil}, {[]string{"A", "B", "C"}, []string{"B"}}} {
		api := &laterAPI{olderAPI{node: &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "lab", Labels: map[string]string{agentLabel: "resizelet", "pool": "db"}},
			Status:     v1.NodeStatus{DeclaredFeatures: c.declared},
		}}}
		if err := Unlabel(t.Context(), api, "lab", ours); err != nil {
			t.Fatal(err)
		}
		equal(t, "labels", api.node.Labels, map[string]string{"pool": "db"})
		equal(t, "declared features", api.node.Status.DeclaredFeatures, c.want)
	}
	if err := Unlabel(t.Context(), &laterAPI{}, "lab", ours); err != nil {
		t.Errorf("a Node that is gone: %v", err)
	}
}
