package admit

import (
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/pod/volume"
)

// Unsupported names the fields of a pod that resizelet cannot honour. Such a pod
// must not be started, since it would run without what it asked for.
func Unsupported(pod *v1.Pod) (fields []string) {
	if pod.Status.ExtendedResourceClaimStatus != nil { // a DRA driver provides one of its extended resources
		fields = append(fields, "status.extendedResourceClaimStatus")
	}
	if unsupported, ok := errors.AsType[*volume.UnsupportedError](volume.Check(pod)); ok {
		fields = append(fields, unsupported.Field)
	}
	for _, feature := range Undeclared(pod) {
		fields = append(fields, "the node feature "+feature)
	}
	return fields
}

// UnsupportedEphemeral is Unsupported for each ephemeral container alone, by its
// name, so that what one asks for does not hold up the rest of its pod.
func UnsupportedEphemeral(pod *v1.Pod) map[string][]string {
	if len(pod.Spec.EphemeralContainers) == 0 {
		return nil
	}
	fields := map[string][]string{}
	for i, c := range pod.Spec.EphemeralContainers {
		alone := *pod
		alone.Spec.EphemeralContainers = pod.Spec.EphemeralContainers[i : i+1]
		fields[c.Name] = Unsupported(&alone)
	}
	return fields
}
