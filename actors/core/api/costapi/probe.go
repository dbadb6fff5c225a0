package costapi

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// ProbeVariable is the environment variable that holds a container's cost probe.
// Unlike an annotation, it cannot be changed once the pod exists.
const ProbeVariable = "RESIZELET_DELETION_COST_PROBE"

// Variable finds a container's ProbeVariable. Of two the last counts, as it does
// in the container, and an empty one is none.
func Variable(c *v1.Container) (v1.EnvVar, bool) {
	for _, v := range slices.Backward(c.Env) {
		if v.Name == ProbeVariable {
			return v, v.Value != "" || v.ValueFrom != nil
		}
	}
	return v1.EnvVar{}, false
}

// HasProbe reports whether a pod or a template asks for a cost probe, valid or not.
func HasProbe(annotations map[string]string, spec *v1.PodSpec) bool {
	return annotations[Probe] != "" || HasVariable(spec)
}

// HasVariable reports whether a container sets ProbeVariable. Ephemeral containers
// do not count: they are added later, and by someone else.
func HasVariable(spec *v1.PodSpec) bool {
	for _, list := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			if _, set := Variable(&list[i]); set {
				return true
			}
		}
	}
	return false
}
