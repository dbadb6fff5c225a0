package downscale

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// removeNext names pods to remove. It stays on the object afterwards, so it
	// counts only for the change of replicas that it was written with.
	removeNext = "resizelet.io/remove-next"
	revision   = "deployment.kubernetes.io/revision"
)

func splitNames(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// namedByDeployment returns the names that came with the Deployment's replicas.
func namedByDeployment(d *appsv1.Deployment, set *appsv1.ReplicaSet) []string {
	names := splitNames(d.Annotations[removeNext])
	if d.Generation-d.Status.ObservedGeneration < 2 {
		if !writtenWithReplicas(d.ManagedFields) {
			return nil
		}
		return names
	}
	// A second change has come before the first was carried out. The controller has
	// copied the annotations of the one that it is acting on to the newest ReplicaSet.
	if set.Annotations[revision] == d.Annotations[revision] {
		return slices.Concat(splitNames(set.Annotations[removeNext]), names)
	}
	return names
}

// namedByUpdate returns the names that come with a bare ReplicaSet's update.
func namedByUpdate(stored, updated *appsv1.ReplicaSet) []string {
	if updated == nil || updated.Annotations[removeNext] == stored.Annotations[removeNext] {
		return nil
	}
	return splitNames(updated.Annotations[removeNext])
}

// writtenWithReplicas reports whether whoever wrote the names was also the last
// to change replicas. An HPA or kubectl scale takes that field for itself.
func writtenWithReplicas(managers []metav1.ManagedFieldsEntry) bool {
	tracked := false
	for _, manager := range managers {
		var owns struct {
			Metadata struct {
				Annotations map[string]struct{} `json:"f:annotations"`
			} `json:"f:metadata"`
			Spec struct {
				Replicas *struct{} `json:"f:replicas"`
			} `json:"f:spec"`
		}
		if fields, err := json.Marshal(manager.FieldsV1); err != nil || json.Unmarshal(fields, &owns) != nil {
			continue
		}
		if _, names := owns.Metadata.Annotations["f:"+removeNext]; names {
			if tracked = true; owns.Spec.Replicas != nil {
				return true
			}
		}
	}
	return !tracked
}
