package shutdown

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// CriticalPriority is the lowest priority of a critical pod.
const CriticalPriority = 2_000_000_000

const (
	// teardown is what a group has beyond its grace period. Without it, a pod that uses all
	// of that would have no time to be killed, to give up its volumes or to be reported.
	teardown = 5 * time.Second
	// driversGrace is what is kept for the CSI drivers, however long other pods take.
	driversGrace = 2 * time.Second
)

// Period is the grace period of the pods from a priority up to that of the next Period.
// The lowest also has the pods below it.
type Period struct {
	Priority int32
	Grace    time.Duration
}

// group is pods that stop together.
type group struct {
	pods  []*v1.Pod
	grace time.Duration
	// reserved is the time that earlier groups must leave for it.
	reserved time.Duration
}

// groupPods puts pods in the order in which they stop: by priority, and after all of them
// the CSI drivers, without which no volume can be given up. No group is empty.
func groupPods(periods []Period, pods []*v1.Pod, isDriver func(*v1.Pod) bool) []group {
	groups := emptyGroups(periods)
	for _, pod := range pods {
		i := len(periods)
		if !isDriver(pod) {
			for i = len(periods) - 1; i > 0 && periods[i].Priority > priority(pod); {
				i--
			}
		}
		groups[i].pods = append(groups[i].pods, pod)
	}
	return slices.DeleteFunc(groups, func(g group) bool { return len(g.pods) == 0 })
}

func emptyGroups(periods []Period) (groups []group) {
	for _, p := range periods {
		groups = append(groups, group{grace: p.Grace, reserved: p.Grace + teardown})
	}
	return append(groups, group{grace: max(periods[len(periods)-1].Grace, driversGrace), reserved: driversGrace + teardown})
}

// priority knows the built-in classes, since no admission fills in a static pod's priority.
func priority(pod *v1.Pod) int32 {
	builtIn := map[string]int32{"system-cluster-critical": CriticalPriority, "system-node-critical": CriticalPriority + 1000}
	return ptr.Deref(pod.Spec.Priority, builtIn[pod.Spec.PriorityClassName])
}

func reserved(groups []group) (sum time.Duration) {
	for _, g := range groups {
		sum += g.reserved
	}
	return sum
}

// allot returns the grace period of the first of the groups, and all of the time that it may
// take. If the time left is too short for them all, each loses the same share.
func allot(groups []group, left time.Duration) (grace, limit time.Duration) {
	first, needed := groups[0], reserved(groups)
	if left >= needed {
		limit = min(first.grace+teardown, left-reserved(groups[1:]))
		return limit - teardown, limit
	}
	share := float64(max(left, 0)) / float64(needed)
	return time.Duration(share * float64(first.reserved-teardown)), time.Duration(share * float64(first.reserved))
}
