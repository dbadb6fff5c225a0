package node

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// Unlabel removes the agent's label, its key's fingerprint and the features that it declared
// from a Node. The kubelet knows none of them, so it would leave them, and the apiserver
// would go on accepting resizes that the kubelet cannot make.
func Unlabel(ctx context.Context, nodes apiclient.NodeInterface, name string, features []string) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	base, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	desired := base.DeepCopy()
	delete(desired.Labels, agentLabel)
	delete(desired.Annotations, costapi.ServingKey)
	desired.Status.DeclaredFeatures = slices.DeleteFunc(desired.Status.DeclaredFeatures, func(f string) bool { return slices.Contains(features, f) })
	patch, err := statusPatch(base, desired)
	if err == nil {
		_, err = nodes.Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
