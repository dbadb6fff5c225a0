package ledger

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// UseTopology sets the CPU, memory and topology policies. Call it before any Restore.
func (l *Ledger) UseTopology(assigner *topology.Assigner) { l.assigner = assigner }

// Inherit keeps a pod's assignments from the kubelet's checkpoints for it, until it is
// admitted, finished or gone. Its own Restore, or an earlier call, goes first.
func (l *Ledger) Inherit(uid types.UID, assigned record.Assignments) {
	if l.entries[uid] == nil && l.inherited[uid] == nil && len(assigned) > 0 {
		l.inherited[uid], l.cpus.dirty = l.valid(assigned), true
	}
}

func (l *Ledger) dropInherited(uid types.UID) {
	if _, ok := l.inherited[uid]; ok {
		delete(l.inherited, uid)
		l.cpus.dirty, l.queue.dirty = true, true
	}
}

// valid drops the CPUs and memory nodes that the machine or its settings no longer have.
func (l *Ledger) valid(stored record.Assignments) record.Assignments {
	assigned := maps.Clone(stored)
	for name, a := range assigned {
		if !cpuset.New(a.CPUs...).IsSubsetOf(l.assigner.AllocatableCPUs()) {
			a.CPUs = nil
		}
		if l.assigner.Memory == nil || slices.ContainsFunc(a.MemoryNodes, func(node int) bool { return l.assigner.Machine.Memory[node] == nil }) {
			a.MemoryNodes, a.Memory = nil, nil
		}
		assigned[name] = a
	}
	return assigned
}

// assign works out the entry's assignments at the size that it asks for.
func (l *Ledger) assign(e *entry) (record.Assignments, *topology.Refusal) {
	l.queue.dropUnassigned(e)
	r := topology.Request{Spec: e.request.Spec, Sizes: e.request.Desired, Has: l.inherited[e.uid], Held: e.cpus.held, Devices: l.devices}
	if e.admitted() {
		r.Has = e.decision.Grant.Assigned
	} else {
		r.Prefer = func(choice topology.Choice) []string { return l.prefer(e, choice) }
	}
	if !l.assigner.Applies(r) {
		return nil, nil
	}
	r.Taken = l.taken(e)
	assigned, refusal := l.assigner.Assign(r)
	if refusal != nil && e.admitted() {
		// No resize waits for the devices of a plugin that came after its pod.
		r.Devices = maps.Clone(r.Devices)
		maps.DeleteFunc(r.Devices, func(name v1.ResourceName, _ []topology.Device) bool { return !hasDevices(r.Has, name) })
		if len(r.Devices) < len(l.devices) {
			assigned, refusal = l.assigner.Assign(r)
		}
	}
	if refusal == nil || !e.admitted() || !e.want.Within(e.allocated()) {
		return assigned, refusal
	}
	// A pod that ran before a policy was switched on goes on as it is, if need be, and may shrink.
	if r.Sizes = e.decision.Grant.Sizes; !r.Sizes.Equal(e.request.Desired) {
		if _, asItIs := l.assigner.Assign(r); asItIs == nil {
			return nil, refusal
		}
	}
	l.queue.unassigned = append(l.queue.unassigned, e)
	return r.Has, nil
}

// retryUnassigned gives the pods that have gone on as they were what has come free since.
func (l *Ledger) retryUnassigned() {
	for _, e := range slices.Clone(l.queue.unassigned) {
		if !e.staying() || e.decision.Grant.RequestID != e.request.ID {
			continue
		}
		if assigned, _ := l.assign(e); !slices.Contains(l.queue.unassigned, e) {
			l.grant(e, assigned)
		}
	}
}

// taken lists what all pods but one have, or have yet to give up.
func (l *Ledger) taken(except *entry) (all []record.Assignment) {
	for uid, assigned := range l.inherited {
		if uid != except.uid {
			all = slices.AppendSeq(all, maps.Values(assigned))
		}
	}
	for _, e := range l.entries {
		if e == except || !e.admitted() {
			continue
		}
		if !e.cpus.held.IsEmpty() {
			all = append(all, record.Assignment{CPUs: e.cpus.held.UnsortedList()})
		}
		// Nothing says which container has yet to shrink, so it counts on each set of nodes.
		surplus, counted := e.reserved[resources.Memory]-e.allocated()[resources.Memory], map[string]bool{}
		for _, a := range e.decision.Grant.Assigned {
			all = append(all, a)
			if nodes := cpuset.New(a.MemoryNodes...).String(); surplus > 0 && nodes != "" && !counted[nodes] {
				counted[nodes] = true
				all = append(all, record.Assignment{MemoryNodes: a.MemoryNodes, Memory: topology.Bytes{v1.ResourceMemory: surplus}})
			}
		}
	}
	return all
}

// assignableSoon reports whether a new pod fits once the terminations and shrinks that are under way have ended.
func (l *Ledger) assignableSoon(arrival *entry) bool {
	r := topology.Request{Spec: arrival.request.Spec, Sizes: arrival.request.Desired, Has: l.inherited[arrival.uid], Devices: l.devices}
	for _, e := range l.entries {
		if e.admitted() && e.staying() {
			r.Taken = slices.AppendSeq(r.Taken, maps.Values(e.decision.Grant.Assigned))
		}
	}
	_, refusal := l.assigner.Assign(r)
	return refusal == nil
}

// Assigned returns a pod's assignments, as granted.
func (l *Ledger) Assigned(uid types.UID) record.Assignments {
	if e := l.entries[uid]; e != nil && e.admitted() {
		return e.decision.Grant.Assigned
	}
	return nil
}
