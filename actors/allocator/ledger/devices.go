package ledger

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// ReasonNoDevices is the reason of a new pod that waits for a device plugin.
const ReasonNoDevices = "DevicePluginNotReady"

// Question asks a device plugin for its preference. The pod waits for the Answer.
type Question struct {
	UID types.UID
	topology.Choice
}

type choiceKey struct {
	container string
	resource  v1.ResourceName
}

// preferences is a new pod's exchange with the device plugins.
type preferences struct {
	asked   bool // and not yet answered
	answers map[choiceKey][]string
}

// SetDevices takes the devices of every resource that is a device plugin's. Those are
// not counted against allocatable, which lags and leaves out unhealthy ones that pods have.
func (l *Ledger) SetDevices(devices map[v1.ResourceName][]topology.Device) { l.devices = devices }

// Questions returns those that have come up since it was last called.
func (l *Ledger) Questions() (questions []Question) {
	questions, l.questions = l.questions, nil
	return questions
}

// Answer takes the devices that a plugin prefers, or none if it has not said.
func (l *Ledger) Answer(q Question, ids []string) {
	if e := l.entries[q.UID]; e != nil && e.preferences.asked {
		if e.preferences.asked = false; e.preferences.answers == nil {
			e.preferences.answers = map[choiceKey][]string{}
		}
		e.preferences.answers[choiceKey{q.Container, q.Resource}] = slices.DeleteFunc(ids, func(id string) bool { return !slices.Contains(q.Available, id) })
	}
}

// prefer returns a plugin's answer while all of that is still free, and otherwise asks for one.
func (l *Ledger) prefer(e *entry, choice topology.Choice) []string {
	ids, answered := e.preferences.answers[choiceKey{choice.Container, choice.Resource}]
	stale := slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(choice.Available, id) })
	if (!answered || stale) && !e.preferences.asked {
		e.preferences.asked, l.questions = true, append(l.questions, Question{e.uid, choice})
	}
	return ids
}

// awaitPlugin reports whether a new pod lacks a resource of which no device is healthy, and tells
// the pod so. That is how it looks until a plugin has registered and found its hardware.
func (l *Ledger) awaitPlugin(e *entry, need fixed) bool {
	for _, name := range slices.Sorted(maps.Keys(need)) {
		devices, plugin := l.devices[name]
		if !plugin || need[name] == 0 || hasDevices(l.inherited[e.uid], name) || slices.ContainsFunc(devices, func(d topology.Device) bool { return d.Healthy }) {
			continue
		}
		if e.decision.RequestID != e.request.ID || e.decision.Reason != ReasonNoDevices {
			l.decide(e, Undecided, ReasonNoDevices, fmt.Sprintf("Waiting for the device plugin for %s to list a healthy device", name))
		}
		return true
	}
	return false
}

func hasDevices(assigned record.Assignments, name v1.ResourceName) bool {
	for _, a := range assigned {
		if len(a.Devices[name]) > 0 {
			return true
		}
	}
	return false
}

// awaited is the requests of the new pods that fit, and wait for a device plugin. No resize
// may take that room, or they would be rejected when the plugin answers.
func (l *Ledger) awaited() (sum resources.Requests) {
	for _, e := range l.queue.arrivals {
		if e.decision.Reason == ReasonNoDevices || e.preferences.asked {
			sum = sum.Plus(e.want)
		}
	}
	return sum
}
