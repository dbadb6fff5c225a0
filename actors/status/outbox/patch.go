package outbox

import (
	"cmp"
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// The conditions that only the node writes. The passing ones are True or absent.
var (
	lasting = []v1.PodConditionType{v1.PodReadyToStartContainers, v1.PodInitialized, v1.PodReady, v1.ContainersReady, v1.PodScheduled, v1.AllContainersRestarting}
	passing = []v1.PodConditionType{v1.PodResizePending, v1.PodResizeInProgress}
)

// statusPatch is the node's own part of a status, as a strategic merge patch. A
// field that is left out would keep its old value, so an empty one is null.
type statusPatch struct {
	ObservedGeneration int64            `json:"observedGeneration,omitempty"`
	Phase              v1.PodPhase      `json:"phase"`
	Reason             *string          `json:"reason"`
	Message            *string          `json:"message"`
	QOSClass           v1.PodQOSClass   `json:"qosClass,omitempty"`
	StartTime          *metav1.Time     `json:"startTime,omitempty"`
	Conditions         []conditionPatch `json:"conditions"`

	HostIP  *string        `json:"hostIP"`
	HostIPs []addressPatch `json:"hostIPs"`
	PodIP   *string        `json:"podIP"`
	PodIPs  []addressPatch `json:"podIPs"`

	Init      []v1.ContainerStatus `json:"initContainerStatuses"`
	Regular   []v1.ContainerStatus `json:"containerStatuses"`
	Ephemeral []v1.ContainerStatus `json:"ephemeralContainerStatuses"`

	Allocated resourceListPatch `json:"allocatedResources"`
	Resources *resourcesPatch   `json:"resources"`
}

// resourceListPatch is merged key by key, and a null removes its key.
type resourceListPatch map[v1.ResourceName]*resource.Quantity

type resourcesPatch struct {
	Requests resourceListPatch `json:"requests"`
	Limits   resourceListPatch `json:"limits"`
}

type conditionPatch struct {
	Type               v1.PodConditionType `json:"type"`
	Directive          string              `json:"$patch,omitempty"`
	Status             v1.ConditionStatus  `json:"status,omitempty"`
	Reason             *string             `json:"reason"`
	Message            *string             `json:"message"`
	ObservedGeneration int64               `json:"observedGeneration,omitempty"`
	LastTransitionTime metav1.Time         `json:"lastTransitionTime,omitzero"`
}

type addressPatch struct {
	IP        string `json:"ip,omitempty"`
	Directive string `json:"$patch,omitempty"`
}

// patchFor sets the node's part of a pod's status, whatever it was before, and
// leaves other writers' conditions alone. The UID, which cannot change, keeps it
// from landing on a namesake.
func patchFor(to *v1.Pod, s *v1.PodStatus) []byte {
	host := s
	if s.HostIP == "" && len(s.ContainerStatuses) > 0 {
		host = &to.Status // a daemon that has just started may not know the node's addresses yet
	}
	p := statusPatch{
		ObservedGeneration: s.ObservedGeneration, Phase: s.Phase, Reason: orNull(s.Reason), Message: orNull(s.Message),
		QOSClass: s.QOSClass, StartTime: s.StartTime, HostIP: orNull(host.HostIP), PodIP: orNull(s.PodIP),
		Init: s.InitContainerStatuses, Regular: s.ContainerStatuses, Ephemeral: s.EphemeralContainerStatuses,
		Allocated: resourceList(to.Status.AllocatedResources, s.AllocatedResources),
		HostIPs:   addresses(host.HostIPs, func(ip v1.HostIP) string { return ip.IP }),
		PodIPs:    addresses(s.PodIPs, func(ip v1.PodIP) string { return ip.IP }),
	}
	if s.Resources != nil {
		old := cmp.Or(to.Status.Resources, s.Resources)
		p.Resources = &resourcesPatch{resourceList(old.Requests, s.Resources.Requests), resourceList(old.Limits, s.Resources.Limits)}
	}
	for _, c := range s.Conditions {
		p.Conditions = append(p.Conditions, conditionPatch{
			Type: c.Type, Status: c.Status, Reason: orNull(c.Reason), Message: orNull(c.Message),
			ObservedGeneration: c.ObservedGeneration, LastTransitionTime: c.LastTransitionTime,
		})
	}
	for _, kind := range slices.Concat(lasting, passing) {
		if !has(s, kind) {
			p.Conditions = append(p.Conditions, conditionPatch{Type: kind, Directive: "delete"})
		}
	}
	type metadata struct {
		UID types.UID `json:"uid"`
	}
	patch, _ := json.Marshal(struct { // these types always encode
		Metadata metadata    `json:"metadata"`
		Status   statusPatch `json:"status"`
	}{metadata{to.UID}, p})
	return patch
}

func resourceList(old, list v1.ResourceList) resourceListPatch {
	if len(list) == 0 {
		return nil
	}
	patch := resourceListPatch{}
	for name := range old {
		patch[name] = nil
	}
	for name, amount := range list {
		patch[name] = &amount
	}
	return patch
}

func addresses[T v1.HostIP | v1.PodIP](ips []T, text func(T) string) (list []addressPatch) {
	for _, ip := range ips {
		list = append(list, addressPatch{IP: text(ip)})
	}
	if list != nil {
		list = append(list, addressPatch{Directive: "replace"})
	}
	return list
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func has(s *v1.PodStatus, kind v1.PodConditionType) bool {
	return slices.ContainsFunc(s.Conditions, func(c v1.PodCondition) bool { return c.Type == kind })
}

// own cuts a status down to what the node writes.
func own(s *v1.PodStatus) v1.PodStatus {
	o := v1.PodStatus{
		ObservedGeneration: s.ObservedGeneration, Phase: s.Phase, Reason: s.Reason, Message: s.Message, StartTime: s.StartTime,
		HostIP: s.HostIP, HostIPs: s.HostIPs, PodIP: s.PodIP, PodIPs: s.PodIPs,
		InitContainerStatuses: s.InitContainerStatuses, ContainerStatuses: s.ContainerStatuses, EphemeralContainerStatuses: s.EphemeralContainerStatuses,
		AllocatedResources: s.AllocatedResources, Resources: s.Resources,
	}
	for _, c := range s.Conditions {
		if slices.Contains(lasting, c.Type) || slices.Contains(passing, c.Type) {
			c.LastProbeTime = metav1.Time{}
			o.Conditions = append(o.Conditions, c)
		}
	}
	slices.SortFunc(o.Conditions, func(a, b v1.PodCondition) int { return cmp.Compare(a.Type, b.Type) })
	return o
}

func sameOwn(a, b *v1.PodStatus) bool { return equality.Semantic.DeepEqual(own(a), own(b)) }

// shows reports whether the API has a status already, as it has after a restart
// of the daemon. An older apiserver keeps no sizes for the pod as a whole.
func shows(api, want *v1.PodStatus) bool {
	kept := *want
	if api.AllocatedResources == nil && api.Resources == nil {
		kept.AllocatedResources, kept.Resources = nil, nil
	}
	return sameOwn(api, &kept) && (has(api, v1.DisruptionTarget) || !has(want, v1.DisruptionTarget))
}

// newer reports whether a is a later version of the pod than b, or may be.
func newer(a, b *v1.Pod) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return order > 0 || err != nil && a.ResourceVersion != b.ResourceVersion
}
