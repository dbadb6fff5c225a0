package outbox

import (
	"errors"
	"regexp"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// rejection is what the apiserver has found invalid in a pod's status. It judges a
// status against the one that it has, so the cause may last as long as the pod: a
// container that it takes to have ended for good may never be shown running again.
type rejection struct {
	fields []statusField
	// final is a status that has been rejected for a while, whatever was left out.
	final *v1.PodStatus
}

// statusField is a field of a pod's status, or the state of one container in it.
type statusField struct {
	name  string
	state int // the container's index in the API's list, or wholeField
}

const wholeField = -1

var statusPath = regexp.MustCompile(`^status\.(\w+)(?:\[(\d+)\]\.state$)?`)

// add notes the fields that an error names, and reports whether any is new.
func (r *rejection) add(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Details == nil {
		return false
	}
	before := len(r.fields)
	for _, cause := range status.ErrStatus.Details.Causes {
		match := statusPath.FindStringSubmatch(cause.Field)
		if match == nil {
			continue
		}
		field := statusField{match[1], wholeField}
		if index, err := strconv.Atoi(match[2]); err == nil {
			field.state = index
		}
		if !slices.Contains(r.fields, field) {
			r.fields = append(r.fields, field)
		}
	}
	return len(r.fields) > before
}

// avoid returns a status with the API's own values in the rejected fields.
func (r *rejection) avoid(want, api *v1.PodStatus) *v1.PodStatus {
	if len(r.fields) == 0 {
		return want
	}
	s := *want
	for _, f := range r.fields {
		switch f.name {
		case "initContainerStatuses":
			s.InitContainerStatuses = f.keep(s.InitContainerStatuses, api.InitContainerStatuses)
		case "containerStatuses":
			s.ContainerStatuses = f.keep(s.ContainerStatuses, api.ContainerStatuses)
		case "ephemeralContainerStatuses":
			s.EphemeralContainerStatuses = f.keep(s.EphemeralContainerStatuses, api.EphemeralContainerStatuses)
		case "podIP", "podIPs":
			s.PodIP, s.PodIPs = api.PodIP, api.PodIPs
		case "hostIP", "hostIPs":
			s.HostIP, s.HostIPs = api.HostIP, api.HostIPs
		case "qosClass":
			s.QOSClass = api.QOSClass
		case "observedGeneration":
			s.ObservedGeneration = api.ObservedGeneration
		case "conditions":
			s.Conditions = own(api).Conditions
		case "allocatedResources", "resources":
			s.AllocatedResources, s.Resources = api.AllocatedResources, api.Resources
		}
	}
	return &s
}

// keep returns a list of container statuses with this field as the API has it.
func (f statusField) keep(want, api []v1.ContainerStatus) []v1.ContainerStatus {
	if f.state == wholeField {
		return api
	}
	kept := slices.Clone(want)
	for i := range kept {
		if f.state < len(api) && kept[i].Name == api[f.state].Name {
			kept[i].State = api[f.state].State
		}
	}
	return kept
}
