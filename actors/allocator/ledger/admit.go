package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const (
	// admitGrace is how long any new pod that does not fit waits. The scheduler
	// may know of a delete or a shrink whose actor has not told the ledger yet.
	admitGrace = 500 * time.Millisecond
	// admitTimeout is how long it waits for capacity that is on its way back: longer
	// than the default grace period, and than the watch before a shrink.
	admitTimeout = time.Minute
)

// fixed is an amount of the resources that no resize changes.
type fixed map[v1.ResourceName]int64

func fixedOf(list v1.ResourceList) fixed {
	f := fixed{}
	for name, q := range list {
		if name != v1.ResourceCPU && name != v1.ResourceMemory {
			f[name] = resources.Memory.AmountOf(q).Value() // whole units, capped
		}
	}
	return f
}

func fixedRequests(pod *v1.Pod) fixed {
	f := fixedOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	f[v1.ResourcePods] = 1
	return f
}

func (f fixed) add(g fixed, sign int64) {
	for name, n := range g {
		f[name] += sign * n
	}
}

// usage is what a set of pods takes of everything that admission counts.
type usage struct {
	allocatable resources.Requests
	fixed       fixed
	of          func(*entry) resources.Requests // what each pod is counted at
}

func (u usage) with(e *entry) usage {
	u.allocatable, u.fixed = u.allocatable.Plus(u.of(e)), maps.Clone(u.fixed)
	u.fixed.add(e.fixed, +1)
	return u
}

func (u usage) without(e *entry) usage {
	u.allocatable, u.fixed = u.allocatable.Minus(u.of(e)), maps.Clone(u.fixed)
	u.fixed.add(e.fixed, -1)
	return u
}

// shortage is a resource of which a node has too little.
type shortage struct {
	name                      v1.ResourceName
	requested, used, capacity int64
}

func (s shortage) String() string {
	return fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", s.name, s.requested, s.used, s.capacity)
}

// shortages lists what a new pod lacks, were the others to take u.
func (l *Ledger) shortages(e *entry, need fixed, u usage) []shortage {
	all := []shortage{{v1.ResourcePods, 1, u.fixed[v1.ResourcePods], l.capacity[v1.ResourcePods]}}
	for _, r := range resources.All {
		all = append(all, shortage{r.Name(), e.want[r], u.allocatable[r], l.allocatable[r]})
	}
	for _, name := range slices.Sorted(maps.Keys(need)) {
		capacity, known := l.capacity[name]
		// An extended resource that the node does not list is the cluster's to count.
		if _, plugin := l.devices[name]; name != v1.ResourcePods && !plugin && (known || !strings.Contains(string(name), "/")) {
			all = append(all, shortage{name, need[name], u.fixed[name], capacity})
		}
	}
	return slices.DeleteFunc(all, func(s shortage) bool { return s.requested == 0 || s.used+s.requested <= s.capacity })
}

func (l *Ledger) decideArrivals(now time.Time) (again time.Time) {
	for _, e := range slices.Clone(l.queue.arrivals) {
		again = backoff.Earlier(again, l.decideArrival(e, now))
	}
	return again
}

// decideArrival admits or rejects a new pod, or says until when it waits.
func (l *Ledger) decideArrival(e *entry, now time.Time) (until time.Time) {
	need := fixedRequests(e.request.Spec)
	if e.decision.Reason == ReasonNoDevices {
		if e.decision.RequestID == e.request.ID && l.awaitPlugin(e, need) { // a new size must fit again
			return time.Time{}
		}
		// The time for which it may wait for room begins only now.
		e.since = now
		l.decide(e, Undecided, "", "")
	}
	short := l.shortages(e, need, usage{allocatable: l.reserved, fixed: l.fixedUsed})
	conflicts := l.portConflicts(e)
	if len(short) == 0 && len(conflicts) == 0 {
		return l.assignArrival(e, need, now)
	}

	until = e.since.Add(admitGrace)
	if !slices.ContainsFunc(conflicts, (*entry).staying) {
		// A shrink that has not ended within admitTimeout may never end.
		inTime, of := now.Before(e.since.Add(admitTimeout)), (*entry).allocated
		if !inTime {
			of = func(e *entry) resources.Requests { return e.reserved }
		}
		soon := l.usageSoon(of)
		fits := len(l.shortages(e, need, soon)) == 0
		critical := l.critical(e.request.Spec)
		if !fits && critical && !now.Before(until) {
			fits = l.preempt(e, need, soon)
		}
		if fits && critical && !inTime {
			return time.Time{} // for as long as the pods that leave take to stop
		}
		if fits {
			until = e.since.Add(admitTimeout)
		}
	}
	if now.Before(until) {
		return until
	}
	l.queue.remove(e)
	if len(short) > 0 {
		l.decide(e, Rejected, "OutOf"+string(short[0].name), short[0].String())
	} else {
		l.decide(e, Rejected, "NodePorts", "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports")
	}
	return time.Time{}
}

// assignArrival is the rest of decideArrival, for a pod whose requests fit.
func (l *Ledger) assignArrival(e *entry, need fixed, now time.Time) (until time.Time) {
	if l.awaitPlugin(e, need) {
		return time.Time{}
	}
	assigned, refusal := l.assign(e)
	if e.preferences.asked {
		return time.Time{}
	}
	if refusal == nil {
		e.preferences = preferences{}
		l.queue.remove(e)
		l.grant(e, assigned)
		return time.Time{}
	}
	if until = e.since.Add(admitGrace); l.assignableSoon(e) {
		until = e.since.Add(admitTimeout)
	}
	if now.Before(until) {
		return until
	}
	l.queue.remove(e)
	l.decide(e, Rejected, refusal.Reason, refusal.Message)
	return time.Time{}
}

func (e *entry) staying() bool { return e.request.Stage == Staying && !e.decision.Preempted }

// usageSoon is what will be taken once the terminations that are under way have ended.
func (l *Ledger) usageSoon(of func(*entry) resources.Requests) usage {
	u := usage{fixed: fixed{}, of: of}
	for _, e := range l.entries {
		if e.admitted() && e.staying() {
			u.allocatable = u.allocatable.Plus(of(e))
			u.fixed.add(e.fixed, +1)
		}
	}
	return u
}

// preempt picks the pods that make room for a critical one, and reports false,
// picking none, if no choice would be enough. It spares every pod that it can:
// Guaranteed before Burstable before BestEffort, then the more important, then
// the larger.
func (l *Ledger) preempt(critical *entry, need fixed, u usage) bool {
	var candidates []*entry
	for _, e := range l.entries {
		spec := e.request.Spec
		if e.admitted() && e.staying() && (!l.critical(spec) || priority(spec) < priority(critical.request.Spec) && !podutil.IsStatic(spec)) {
			candidates = append(candidates, e)
			u = u.without(e)
		}
	}
	if len(l.shortages(critical, need, u)) > 0 {
		return false
	}
	slices.SortFunc(candidates, func(a, b *entry) int {
		return cmp.Or(
			cmp.Compare(qosRank(b.qos), qosRank(a.qos)),
			cmp.Compare(priority(b.request.Spec), priority(a.request.Spec)),
			cmp.Compare(b.reserved[resources.Memory], a.reserved[resources.Memory]),
			cmp.Compare(b.reserved[resources.CPU], a.reserved[resources.CPU]),
			cmp.Compare(a.uid, b.uid),
		)
	})
	for _, e := range candidates {
		if spared := u.with(e); len(l.shortages(critical, need, spared)) == 0 {
			u = spared
			continue
		}
		e.decision.Preempted = true
		l.journal.note(e, decisionPart)
	}
	return true
}
