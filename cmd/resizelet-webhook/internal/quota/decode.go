package quota

import (
	"errors"
	"fmt"
	"math"
	"regexp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
)

const (
	maxContainers    = 4096 // far more than a node can run
	maxQuantityBytes = 128
)

// longExponent is what makes a quantity cost without limit.
var longExponent = regexp.MustCompile(`[eE][-+]?\d{4}`)

// wirePod is the fields of a pod that bear on its charge. A request may be anyone's,
// and as a v1.Pod a few bytes of it can take gigabytes or hours to decode.
type wirePod struct {
	Metadata struct {
		UID             types.UID         `json:"uid"`
		Namespace       string            `json:"namespace"`
		Name            string            `json:"name"`
		ResourceVersion string            `json:"resourceVersion"`
		Generation      int64             `json:"generation"`
		Labels          map[string]string `json:"labels"`
		Annotations     map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		NodeName       string          `json:"nodeName"`
		SchedulerName  string          `json:"schedulerName"`
		Containers     []wireContainer `json:"containers"`
		InitContainers []wireContainer `json:"initContainers"`
		Overhead       wireList        `json:"overhead"`
		wireSizes
	} `json:"spec"`
	Status struct {
		Phase      v1.PodPhase `json:"phase"`
		Conditions []struct {
			Type               v1.PodConditionType `json:"type"`
			Reason             string              `json:"reason"`
			ObservedGeneration int64               `json:"observedGeneration"`
		} `json:"conditions"`
		Containers     []wireContainer `json:"containerStatuses"`
		InitContainers []wireContainer `json:"initContainerStatuses"`
		wireSizes
	} `json:"status"`
}

// wireContainer is a container or its status.
type wireContainer struct {
	Name          string                     `json:"name"`
	RestartPolicy *v1.ContainerRestartPolicy `json:"restartPolicy"`
	wireSizes
}

type wireSizes struct {
	Resources struct {
		Requests wireList `json:"requests"`
	} `json:"resources"`
	Allocated wireList `json:"allocatedResources"`
}

type wireList map[v1.ResourceName]wireQuantity

type wireQuantity struct{ resource.Quantity }

// UnmarshalJSON implements json.Unmarshaler.
func (q *wireQuantity) UnmarshalJSON(text []byte) error {
	if len(text) > maxQuantityBytes || longExponent.Match(text) {
		// The apiserver sends such a one only if it is vast. An error would let it through.
		q.Quantity = *resource.NewQuantity(math.MaxInt64, resource.DecimalSI)
		return nil
	}
	return q.Quantity.UnmarshalJSON(text)
}

func (l wireList) list() v1.ResourceList {
	if l == nil {
		return nil
	}
	list := make(v1.ResourceList, len(l))
	for name, q := range l {
		list[name] = q.Quantity
	}
	return list
}

func (s wireSizes) requirements() *v1.ResourceRequirements {
	return &v1.ResourceRequirements{Requests: s.Resources.Requests.list()}
}

func decodePod(raw []byte) (*v1.Pod, error) {
	var wire wirePod
	if err := json.Unmarshal(raw, &wire); err != nil {
		return nil, err
	}
	meta, spec, status := &wire.Metadata, &wire.Spec, &wire.Status
	if len(spec.Containers) == 0 {
		return nil, errors.New("the object is not a pod with containers")
	}
	if max(len(spec.Containers), len(spec.InitContainers), len(status.Containers), len(status.InitContainers)) > maxContainers {
		return nil, fmt.Errorf("the pod has more than %d containers", maxContainers)
	}
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			UID: meta.UID, Namespace: meta.Namespace, Name: meta.Name,
			ResourceVersion: meta.ResourceVersion, Generation: meta.Generation, Labels: meta.Labels, Annotations: meta.Annotations,
		},
		Spec: v1.PodSpec{
			NodeName: spec.NodeName, SchedulerName: spec.SchedulerName, Resources: spec.requirements(), Overhead: spec.Overhead.list(),
			Containers: containers(spec.Containers), InitContainers: containers(spec.InitContainers),
		},
		Status: v1.PodStatus{
			Phase: status.Phase, Resources: status.requirements(), AllocatedResources: status.Allocated.list(),
			ContainerStatuses: statuses(status.Containers), InitContainerStatuses: statuses(status.InitContainers),
		},
	}
	for _, c := range status.Conditions {
		if c.Type == v1.PodResizePending {
			pod.Status.Conditions = []v1.PodCondition{{Type: c.Type, Reason: c.Reason, ObservedGeneration: c.ObservedGeneration}}
			break
		}
	}
	return pod, nil
}

func containers(wire []wireContainer) (all []v1.Container) {
	for _, c := range wire {
		all = append(all, v1.Container{Name: c.Name, RestartPolicy: c.RestartPolicy, Resources: *c.requirements()})
	}
	return all
}

func statuses(wire []wireContainer) (all []v1.ContainerStatus) {
	for _, c := range wire {
		all = append(all, v1.ContainerStatus{Name: c.Name, Resources: c.requirements(), AllocatedResources: c.Allocated.list()})
	}
	return all
}
