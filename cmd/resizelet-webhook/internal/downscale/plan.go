package downscale

import (
	"cmp"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// plan is how a ReplicaSet's active pods stand before a scale-down. It is pure.
type plan struct {
	change scaleDown
	now    time.Time
	// need is how many ready pods must go, beyond those promised to an earlier
	// scale-down that the controller has yet to carry out.
	need int
	// candidates may be marked. They are in the order that breaks ties.
	candidates []*v1.Pod
	// volunteers is how many pods their users have put first, with a negative cost.
	volunteers int
	// protected are the other pods with a user's cost.
	protected []*v1.Pod
	// marked are the pods with a mark that is not promised.
	marked []*v1.Pod
	// firstCost is the lowest that lets the promised pods go before.
	firstCost int32
}

// newPlan takes the replicas that are stored, which the change is about to lower.
func newPlan(change scaleDown, stored int32, active []*v1.Pod, now time.Time) plan {
	p := plan{change: change, now: now, firstCost: math.MinInt32}
	ready := slices.DeleteFunc(slices.Clone(active), func(pod *v1.Pod) bool { return !isReady(pod) })
	slices.SortFunc(ready, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(costOf(&a.ObjectMeta), costOf(&b.ObjectMeta)),
			b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	// The controller takes every pod that is not ready before any that is.
	p.need = len(ready) - int(change.Replicas)
	owed := len(ready) - int(stored)
	for _, pod := range ready {
		m, live := liveMark(&pod.ObjectMeta, now)
		switch {
		case live && m.Generation < change.Generation && m.Cost < 0 && owed > 0:
			owed, p.need, p.firstCost = owed-1, p.need-1, m.Cost+1
			continue
		case !hasUsersCost(&pod.ObjectMeta):
			p.candidates = append(p.candidates, pod)
		case costOf(&pod.ObjectMeta) < 0:
			p.volunteers++
		default:
			p.protected = append(p.protected, pod)
		}
		if isMarked(&pod.ObjectMeta) {
			p.marked = append(p.marked, pod)
		}
	}
	p.need = max(p.need, 0)
	return p
}

// isActive is whether a pod counts towards its ReplicaSet's replicas.
func isActive(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && !podutil.IsTerminal(pod.Status.Phase)
}

func isReady(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Status.Phase == v1.PodRunning &&
		slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
			return c.Type == v1.PodReady && c.Status == v1.ConditionTrue
		})
}

// take returns up to n of the pods, in the order of their names, and the others
// in their own order. Names that are unknown or repeated count for nothing.
func take(pods []*v1.Pod, names []string, n int) (taken, others []*v1.Pod) {
	left := make(map[string]*v1.Pod, len(pods))
	for _, pod := range pods {
		left[pod.Name] = pod
	}
	for _, name := range names {
		if pod := left[name]; pod != nil && len(taken) < n {
			taken = append(taken, pod)
			delete(left, name)
		}
	}
	return taken, slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return left[pod.Name] == nil })
}

func namesOf(pods []*v1.Pod) []string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.Name
	}
	return names
}

// write gives a pod a mark, or takes its mark off if that is nil.
type write struct {
	pod  *v1.Pod
	mark *mark
}

// writes make the victims go first, in their order: if a pod turns unready
// meanwhile, it is the costliest of them that is spared.
func (p plan) writes(victims []*v1.Pod, life time.Duration) (writes []write) {
	next, chosen := p.firstCost, map[*v1.Pod]bool{}
	for _, pod := range victims {
		has, live := liveMark(&pod.ObjectMeta, p.now)
		if !live || has.Generation != p.change.Generation || has.Cost != next || has.Expires.Sub(p.now) < life/2 {
			writes = append(writes, write{pod, &mark{p.change, next, p.now.Add(life).UTC().Truncate(time.Millisecond)}})
		}
		next, chosen[pod] = next+1, true
	}
	for _, pod := range p.marked {
		// A deeper scale-down may be racing this one. Its marks can stay where they
		// are out of this one's reach.
		has, live := liveMark(&pod.ObjectMeta, p.now)
		rival := live && has.Generation == p.change.Generation && has.Cost >= next && len(victims) == p.need
		if !chosen[pod] && !rival {
			writes = append(writes, write{pod: pod})
		}
	}
	return writes
}
