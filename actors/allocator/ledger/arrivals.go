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
	// hearing is how long any new pod that does not fit waits. The scheduler
	// may know of a delete or a shrink whose actor has not told the ledger yet.
	hearing = 500 * time.Millisecond
	// patience is how long it waits for room that is on its way back: longer
	// than the default grace period, and than the watch before a shrink.
	patience = time.Minute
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
	room  resources.Requests
	fixed fixed
	of    func(*entry) resources.Requests // what each pod is counted at
}

func (u usage) with(e *entry) usage {
	u.room, u.fixed = u.room.Plus(u.of(e)), maps.Clone(u.fixed)
	u.fixed.add(e.fixed, +1)
	return u
}

func (u usage) without(e *entry) usage {
	u.room, u.fixed = u.room.Minus(u.of(e)), maps.Clone(u.fixed)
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
		all = append(all, shortage{r.Name(), e.want[r], u.room[r], l.room[r]})
	}
	for _, name := range slices.Sorted(maps.Keys(need)) {
		capacity, known := l.capacity[name]
		// An extended resource that the node does not list is the cluster's to count.
		if name != v1.ResourcePods && (known || !strings.Contains(string(name), "/")) {
			all = append(all, shortage{name, need[name], u.fixed[name], capacity})
		}
	}
	return slices.DeleteFunc(all, func(s shortage) bool { return s.requested == 0 || s.used+s.requested <= s.capacity })
}

func (l *Ledger) judgeArrivals(now time.Time) (again time.Time) {
	for _, e := range slices.Clone(l.queue.arrivals) {
		again = backoff.Earlier(again, l.judgeArrival(e, now))
	}
	return again
}

// judgeArrival admits or refuses a new pod, or says until when it waits.
func (l *Ledger) judgeArrival(e *entry, now time.Time) (until time.Time) {
	need := fixedRequests(e.claim.Spec)
	short := l.shortages(e, need, usage{room: l.held, fixed: l.taken})
	clashes := l.portClashes(e)
	if len(short) == 0 && len(clashes) == 0 {
		l.queue.remove(e)
		l.grant(e)
		return time.Time{}
	}

	until = e.since.Add(hearing)
	if !slices.ContainsFunc(clashes, (*entry).staying) {
		// A shrink that has not ended within the pod's patience may never end.
		patient, of := now.Before(e.since.Add(patience)), (*entry).allocated
		if !patient {
			of = func(e *entry) resources.Requests { return e.hold }
		}
		soon := l.usageSoon(of)
		fits := len(l.shortages(e, need, soon)) == 0
		critical := l.critical(e.claim.Spec)
		if !fits && critical && !now.Before(until) {
			fits = l.displace(e, need, soon)
		}
		if fits && critical && !patient {
			return time.Time{} // for as long as the pods that leave take to stop
		}
		if fits {
			until = e.since.Add(patience)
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

func (e *entry) staying() bool { return e.claim.Stage == Staying && !e.answer.Preempted }

// usageSoon is what will be taken once the terminations that are under way have ended.
func (l *Ledger) usageSoon(of func(*entry) resources.Requests) usage {
	u := usage{fixed: fixed{}, of: of}
	for _, e := range l.entries {
		if e.admitted() && e.staying() {
			u.room = u.room.Plus(of(e))
			u.fixed.add(e.fixed, +1)
		}
	}
	return u
}

// displace picks the pods that make room for a critical one, and reports false,
// picking none, if no choice would be enough. It spares every pod that it can:
// Guaranteed before Burstable before BestEffort, then the more important, then
// the larger.
func (l *Ledger) displace(critical *entry, need fixed, u usage) bool {
	var candidates []*entry
	for _, e := range l.entries {
		spec := e.claim.Spec
		if e.admitted() && e.staying() && (!l.critical(spec) || priority(spec) < priority(critical.claim.Spec) && !podutil.IsStatic(spec)) {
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
			cmp.Compare(priority(b.claim.Spec), priority(a.claim.Spec)),
			cmp.Compare(b.hold[resources.Memory], a.hold[resources.Memory]),
			cmp.Compare(b.hold[resources.CPU], a.hold[resources.CPU]),
			cmp.Compare(a.uid, b.uid),
		)
	})
	for _, e := range candidates {
		if spared := u.with(e); len(l.shortages(critical, need, spared)) == 0 {
			u = spared
			continue
		}
		e.answer.Preempted = true
		l.journal.note(e, answerPart)
	}
	return true
}

// portClashes lists the admitted pods that have a host port which e wants.
func (l *Ledger) portClashes(e *entry) (clashes []*entry) {
	wanted := hostPorts(e.claim.Spec)
	if len(wanted) == 0 {
		return nil
	}
	for _, other := range l.entries {
		if other.admitted() && slices.ContainsFunc(hostPorts(other.claim.Spec), func(p v1.ContainerPort) bool {
			return slices.ContainsFunc(wanted, func(q v1.ContainerPort) bool { return clash(p, q) })
		}) {
			clashes = append(clashes, other)
		}
	}
	return clashes
}

func hostPorts(pod *v1.Pod) (ports []v1.ContainerPort) {
	for i := range len(pod.Spec.InitContainers) + len(pod.Spec.Containers) {
		c := resources.Spec(pod, i)
		if i < len(pod.Spec.InitContainers) && (c.RestartPolicy == nil || *c.RestartPolicy != v1.ContainerRestartPolicyAlways) {
			continue
		}
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func clash(p, q v1.ContainerPort) bool {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	return p.HostPort == q.HostPort &&
		cmp.Or(p.Protocol, v1.ProtocolTCP) == cmp.Or(q.Protocol, v1.ProtocolTCP) &&
		(p.HostIP == q.HostIP || everywhere(p.HostIP) || everywhere(q.HostIP))
}
