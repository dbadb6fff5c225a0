package plan

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// notRequiredAnnotation is the resizer's word that a claim's nodes have nothing to do.
const notRequiredAnnotation = "volume.kubernetes.io/node-expansion-not-required"

// Expansion is what a claim asks of a node that has its volume.
type Expansion uint8

const (
	NoExpansion Expansion = iota
	// Pending calls for NodeExpandVolume, and for its result in the claim's status.
	Pending
	// Reported calls for NodeExpandVolume alone: the volume is shared, and another
	// node has been the first.
	Reported
)

// ExpansionOf reads a claim. size is what the volume is known to have on this node.
func ExpansionOf(claim *v1.PersistentVolumeClaim, size int64) Expansion {
	switch state := claim.Status.AllocatedResourceStatuses[v1.ResourceStorage]; {
	case state == v1.PersistentVolumeClaimNodeResizePending, state == v1.PersistentVolumeClaimNodeResizeInProgress:
		return Pending
	case state != "":
		return NoExpansion
	case slices.ContainsFunc(claim.Status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return c.Type == v1.PersistentVolumeClaimFileSystemResizePending && c.Status == v1.ConditionTrue
	}): // all that an older resizer sets
		return Pending
	case slices.Contains(claim.Spec.AccessModes, v1.ReadWriteMany) && claim.Status.Capacity.Storage().Value() > size &&
		!metav1.HasAnnotation(claim.ObjectMeta, notRequiredAnnotation):
		return Reported
	}
	return NoExpansion
}

// Growing reports whether a claim asks for more than it has.
func Growing(claim *v1.PersistentVolumeClaim) bool {
	return claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0
}
