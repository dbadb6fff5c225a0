package podspec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// Field looks up a downward API fieldRef in a pod's metadata or spec. Whole
// label and annotation maps come in the format of a downward API file. The
// addresses under "status." exist only as environment variables: see Env.
func Field(pod *v1.Pod, path string) (string, error) {
	switch path {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "metadata.labels":
		return keyLines(pod.Labels), nil
	case "metadata.annotations":
		return keyLines(pod.Annotations), nil
	case "spec.nodeName":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	}
	if rest, closed := strings.CutSuffix(path, "']"); closed {
		if key, ok := strings.CutPrefix(rest, "metadata.labels['"); ok {
			return pod.Labels[key], nil
		}
		if key, ok := strings.CutPrefix(rest, "metadata.annotations['"); ok {
			return pod.Annotations[key], nil
		}
	}
	return "", fmt.Errorf("unsupported fieldPath %q", path)
}

func keyLines(m map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		lines = append(lines, key+"="+strconv.Quote(m[key]))
	}
	return strings.Join(lines, "\n")
}

// ResourceField looks up a downward API resourceFieldRef, in whole divisors
// rounded up. The selector's own container name, if it has one, wins over the
// one given. A missing limit reads as the pod's, or else as allocatable.
func ResourceField(pod *v1.Pod, container string, selector *v1.ResourceFieldSelector, allocatable v1.ResourceList) (string, error) {
	if selector.ContainerName != "" {
		container = selector.ContainerName
	}
	c := podutil.FindContainer(pod, container)
	if c == nil {
		return "", fmt.Errorf("resourceFieldRef names container %q, which the pod does not have", container)
	}
	side, suffix, _ := strings.Cut(selector.Resource, ".")
	name := v1.ResourceName(suffix)
	huge := strings.HasPrefix(suffix, v1.ResourceHugePagesPrefix)
	known := huge || name == v1.ResourceCPU || name == v1.ResourceMemory || name == v1.ResourceEphemeralStorage

	var amount resource.Quantity
	switch {
	case known && side == "requests":
		amount = c.Resources.Requests[name]
	case huge && side == "limits": // no limit means no huge pages, not all of them
		amount = c.Resources.Limits[name]
	case known && side == "limits":
		if amount = limit(pod, c, name); amount.IsZero() {
			amount = allocatable[name]
		}
	default:
		return "", fmt.Errorf("unsupported container resource %q", selector.Resource)
	}

	scale := resource.Scale(0)
	if name == v1.ResourceCPU {
		scale = resource.Milli
	}
	divisor := selector.Divisor
	if divisor.Sign() <= 0 {
		divisor = *resource.NewQuantity(1, resource.DecimalSI)
	}
	n, d := amount.ScaledValue(scale), divisor.ScaledValue(scale)
	return strconv.FormatInt(n/d+min(n%d, 1), 10), nil
}

// limit is a container's own limit, or else the pod's. Zero means none.
func limit(pod *v1.Pod, c *v1.Container, name v1.ResourceName) resource.Quantity {
	own := c.Resources.Limits[name]
	if own.IsZero() && pod.Spec.Resources != nil {
		return pod.Spec.Resources.Limits[name]
	}
	return own
}
