package eviction

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/stats"
)

func (s signal) in(l stats.Signals) stats.Availability {
	return [...]stats.Availability{
		podsMemory:    l.PodsMemory,
		nodeMemory:    l.Memory,
		processIDs:    l.PIDs,
		nodeFSBytes:   l.NodeFSBytes,
		imageFSBytes:  l.ImageFSBytes,
		nodeFSInodes:  l.NodeFSInodes,
		imageFSInodes: l.ImageFSInodes,
	}[s]
}

// shortage is a threshold that calls for an eviction, with the reading that met it.
type shortage struct {
	Threshold
	stats.Availability
	since     time.Time // from when it has been met without a break
	shortfall int64     // what must be freed to end it
}

func (s shortage) message() string {
	return fmt.Sprintf("The node was low on resource: %v. Threshold quantity: %v, available: %v. ",
		s.signal.resource(), s.floor.of(s.Capacity), resource.NewQuantity(s.Available, resource.BinarySI))
}

// pressures are the node conditions that hold.
type pressures []v1.NodeConditionType

const source node.Source = "eviction"

// contribution has the kubelet's reasons, which alerts and autoscalers match.
func (p pressures) contribution() node.Contribution {
	condition := func(kind v1.NodeConditionType, plentyReason, shortReason, what string) v1.NodeCondition {
		if slices.Contains(p, kind) {
			return v1.NodeCondition{Type: kind, Status: v1.ConditionTrue, Reason: shortReason, Message: "the node is short of " + what}
		}
		return v1.NodeCondition{Type: kind, Status: v1.ConditionFalse, Reason: plentyReason, Message: "the node has enough " + what}
	}
	return node.Contribution{Conditions: []v1.NodeCondition{
		condition(v1.NodeMemoryPressure, "KubeletHasSufficientMemory", "KubeletHasInsufficientMemory", "memory"),
		condition(v1.NodeDiskPressure, "KubeletHasNoDiskPressure", "KubeletHasDiskPressure", "disk space"),
		condition(v1.NodePIDPressure, "KubeletHasSufficientPID", "KubeletHasInsufficientPID", "process IDs"),
	}}
}

var conditionOf = map[v1.ResourceName]v1.NodeConditionType{
	v1.ResourceMemory:           v1.NodeMemoryPressure,
	v1.ResourceEphemeralStorage: v1.NodeDiskPressure,
	resourceInodes:              v1.NodeDiskPressure,
	resourcePIDs:                v1.NodePIDPressure,
}

// thresholdTracker turns a series of readings into pressures and shortages.
type thresholdTracker struct {
	thresholds []Threshold
	transition time.Duration

	metSince []time.Time // by threshold; zero while it is not met
	lastMet  map[v1.NodeConditionType]time.Time
}

func newThresholdTracker(thresholds []Threshold, transition time.Duration) *thresholdTracker {
	return &thresholdTracker{
		thresholds: thresholds,
		transition: transition,
		metSince:   make([]time.Time, len(thresholds)),
		lastMet:    map[v1.NodeConditionType]time.Time{},
	}
}

// read takes in one reading. Shortages come in the order in which they are handled.
func (g *thresholdTracker) read(readings stats.Signals, now time.Time) (pressures, []shortage) {
	var short []shortage
	for i, t := range g.thresholds {
		l := t.signal.in(readings)
		if l.Capacity == 0 { // not known
			continue
		}
		since := &g.metSince[i]
		floor := t.floor.of(l.Capacity).Value()
		if !since.IsZero() && now.Sub(*since) >= t.after {
			floor += t.margin.of(l.Capacity).Value()
		}
		if l.Available >= floor {
			*since = time.Time{}
			continue
		}
		if since.IsZero() {
			*since = now
		}
		g.lastMet[conditionOf[t.signal.resource()]] = now
		if now.Sub(*since) >= t.after {
			short = append(short, shortage{t, l, *since, floor - l.Available})
		}
	}

	var under pressures
	for condition, last := range g.lastMet {
		if last.Equal(now) || now.Sub(last) < g.transition {
			under = append(under, condition)
		}
	}
	slices.Sort(under)
	return under, short
}

// admit says whether a new pod that is not critical may start. Memory pressure
// alone keeps out only the pods that asked for nothing and do not tolerate it.
func (p pressures) admit(pod *v1.Pod) (message string, ok bool) {
	if len(p) == 0 {
		return "", true
	}
	bestEffort := resources.QOS(pod) == v1.PodQOSBestEffort
	if slices.Equal(p, pressures{v1.NodeMemoryPressure}) &&
		(!bestEffort || slices.ContainsFunc(pod.Spec.Tolerations, toleratesMemoryPressure)) {
		return "", true
	}
	return fmt.Sprintf("The node had condition: %v. ", []v1.NodeConditionType(p)), false
}

func toleratesMemoryPressure(t v1.Toleration) bool {
	return (t.Key == "" || t.Key == v1.TaintNodeMemoryPressure) &&
		(t.Effect == "" || t.Effect == v1.TaintEffectNoSchedule) &&
		(t.Operator == v1.TolerationOpExists || t.Value == "")
}
