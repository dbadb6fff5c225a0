package cost

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/podcache"
)

const useVariable = "move the probe's text to the container's environment variable " + costapi.ProbeVariable + " in the pod template"

var errNoProbe = errors.New("the pod was not admitted with a cost probe")

// probeOf returns the probe of a container's variable, or else that of the
// annotation with which the pod was admitted.
func probeOf(pod *podcache.Pod) (s spec, err error) {
	source := "annotation " + costapi.Probe
	switch {
	case costapi.HasVariable(&pod.Spec):
		source = "variable " + costapi.ProbeVariable
		s, err = fromVariable(pod.Pod)
	case pod.CostProbe != "":
		s, err = fromAnnotation(pod.CostProbe, pod.Pod)
	default:
		return spec{}, errNoProbe
	}
	if err != nil {
		return spec{}, fmt.Errorf("the %s is invalid: %w", source, err)
	}
	return s, nil
}

// fromVariable passes over init containers that run to their end, so that they may
// share a list of variables with the container that has the probe.
func fromVariable(pod *v1.Pod) (spec, error) {
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool {
		return !podutil.IsSidecar(&c)
	})
	var holder string
	var variable v1.EnvVar
	for _, c := range slices.Concat(sidecars, pod.Spec.Containers) {
		v, set := costapi.Variable(&c)
		if !set {
			continue
		}
		if holder != "" {
			return spec{}, fmt.Errorf("both %s and %s set it, and a pod has one cost", holder, c.Name)
		}
		holder, variable = c.Name, v
	}
	switch {
	case holder == "":
		return spec{}, errors.New("only an init container sets it, and that has ended when a cost is wanted")
	case variable.ValueFrom != nil:
		return spec{}, errors.New("the variable needs a literal value, since what valueFrom names can be changed")
	}
	s, err := parseProbe(variable.Value)
	if err == nil && s.Container != "" && s.Container != holder {
		err = fmt.Errorf("the probe names the container %.64q, and %s sets it: the probe runs where it is set", s.Container, holder)
	}
	s.Container = holder
	return s, err
}

// fromAnnotation takes no command: the right to patch a pod or its status is enough
// to write an annotation before the pod is admitted.
func fromAnnotation(text string, pod *v1.Pod) (spec, error) {
	s, err := parseProbe(text)
	switch {
	case err != nil:
		return spec{}, err
	case s.Exec != nil:
		return spec{}, errors.New("an annotation may hold only httpGet; for exec, " + useVariable)
	}
	s.Container, err = s.containerIn(pod)
	return s, err
}

// whyIgnored says why a pod's annotation is not its probe. It is empty if it is, or
// if there is nothing to tell.
func whyIgnored(pod *podcache.Pod) string {
	switch written, variable := pod.Annotations[costapi.Probe], costapi.HasVariable(&pod.Spec); {
	case variable && written != "":
		return "the variable " + costapi.ProbeVariable + " holds this pod's probe"
	case !variable && written != pod.CostProbe:
		return "the text is not what the pod was admitted with. For a probe that is a command, or that an adopted pod keeps, " + useVariable
	}
	return ""
}
