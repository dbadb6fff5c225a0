package routes

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/store/record"
)

// Restored is what the store held when the daemon started.
type Restored struct {
	// Pods start at once, with no apiserver.
	Pods []plan.Origin
	// Partial records are of pods that the API or a file must bring.
	Partial map[types.UID]record.Pod
}

// Restorable reports whether a record is enough to start a pod's actor. With nothing
// granted or decided, the pod is the API's to bring.
func Restorable(rec record.Pod) bool {
	return rec.Spec != nil && (rec.Allocation != nil || rec.Progress != nil && rec.Progress.Termination != nil)
}

// Restore gives the stored allocations back to a ledger that has decided nothing yet.
func Restore(l *ledger.Ledger, records map[types.UID]record.Pod, now time.Time) Restored {
	// If the clock has been set back, resizes that began to wait in the future
	// would be overtaken by every new one.
	var ahead time.Duration
	for _, rec := range records {
		if rec.Allocation != nil {
			ahead = max(ahead, rec.Allocation.DeferredSince.Sub(now))
		}
	}
	restored := Restored{Partial: map[types.UID]record.Pod{}}
	for _, uid := range sortedUIDs(records) {
		rec := records[uid]
		if !Restorable(rec) {
			restored.Partial[uid] = rec
			l.AwaitAdoption()
			if rec.Allocation != nil {
				l.Inherit(uid, rec.Allocation.Assigned)
			}
			continue
		}
		origin := plan.Origin{Desired: desired(rec.Spec, plan.Stored, nil), Progress: rec.Progress}
		if rec.Allocation != nil {
			allocation := *rec.Allocation
			if !allocation.DeferredSince.IsZero() {
				allocation.DeferredSince = allocation.DeferredSince.Add(-ahead)
			}
			origin.Request = l.Restore(rec.Spec, allocation)
		}
		restored.Pods = append(restored.Pods, origin)
	}
	return restored
}

// Inherit keeps CPUs, memory and devices for the pods that the store has nothing of, until
// each is adopted or no source has it.
func (r Restored) Inherit(l *ledger.Ledger, assigned map[types.UID]record.Assignments) {
	for _, uid := range sortedUIDs(assigned) {
		l.Inherit(uid, assigned[uid])
		if _, ok := r.Partial[uid]; !ok && !slices.ContainsFunc(r.Pods, func(o plan.Origin) bool { return o.Pod.UID == uid }) {
			r.Partial[uid] = record.Pod{}
			l.AwaitAdoption()
		}
	}
}

// Resume starts the actors of the stored pods. Call it first.
func (t *Table[A]) Resume(restored Restored) {
	t.partial = restored.Partial
	for _, origin := range restored.Pods {
		t.start(origin)
	}
}

// adopt returns the first request of a pod that has no stored spec, if there is a sign
// that some agent admitted it. Its requests are reserved at once, ahead of any new pod's.
func (t *Table[A]) adopt(pod *v1.Pod) ledger.Request {
	rec := t.partial[pod.UID]
	allocated, reserved, ok := recoverAllocation(pod, rec)
	if !ok || podutil.IsTerminal(pod.Status.Phase) || pod.Status.Reason == lifecycle.ReasonUnsupported {
		return ledger.Request{}
	}
	if name := podutil.Name(pod); rec.Allocation != nil {
		t.opts.Log.Info("Adopting a pod that was admitted before", "pod", name)
	} else {
		t.opts.Log.Warn("Adopting a pod that has no stored allocation. Its requests come from the API and its limits from the kernel; "+
			"its cost probe, its place among waiting resizes and any restart that was under way are lost", "pod", name)
	}
	request := ledger.Request{Spec: pod, Grant: &ledger.Grant{Generation: pod.Status.ObservedGeneration, Sizes: allocated}, Actuated: reserved}
	t.opts.Allocator.Submit(pod.UID, request, nil)
	return request
}

// recoverAllocation works out what a pod with no stored spec was granted, and what
// to reserve for it. A record, such as one made from the kubelet's checkpoints, goes
// before the pod's status, which lags and has no allocated limits.
func recoverAllocation(pod *v1.Pod, rec record.Pod) (allocated resources.Pod, reserved resources.Requests, ok bool) {
	if rec.Allocation == nil {
		return resources.Reported(pod)
	}
	allocated = resources.Stored(pod, rec.Allocation.Sizes)
	if allocated.PodLevel == (resources.Size{}) {
		allocated.PodLevel = resources.Of(pod).PodLevel // not every kubelet records it
	}
	actuated := allocated.Record()
	if rec.Progress != nil {
		for name, c := range rec.Progress.Containers {
			actuated.Containers[name] = c.Actuated
		}
	}
	return allocated, allocated.Total().Requests().Max(resources.Stored(pod, actuated).Total().Requests()), true
}
