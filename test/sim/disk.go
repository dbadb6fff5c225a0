package sim

import (
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// commit writes to the disk, which may fail before or after it has written.
func (w *world) commit(d *daemon, f fault, changes []record.Change, done func(error)) {
	w.diskTrouble = w.diskTrouble || f != none || w.diskFull || w.slow
	d.after(w.delay(f), func() {
		var err error
		if w.diskFull || f != none && f != hangs {
			err, w.diskTrouble = errDisk, true
		}
		if err == nil || f == appliesFails {
			for _, c := range changes {
				w.store(c)
			}
			w.checkStoredReserved()
		}
		d.after(w.latency(), func() { done(err) })
	})
}

func (w *world) store(c record.Change) {
	p := w.podByUID(c.UID)
	w.log(p, "disk: %s", lazy(func() string { return showChange(c) }))
	w.checkChange(p, c)
	if c.Spec != nil {
		p.record.Spec = &v1.Pod{ObjectMeta: c.Spec.ObjectMeta, Spec: c.Spec.Spec, Status: v1.PodStatus{QOSClass: c.Spec.Status.QOSClass}}
	}
	if c.Allocation != nil {
		p.record.Allocation = c.Allocation
	}
	if c.Progress != nil && w.sabotage != forgetsProgress {
		p.record.Progress = c.Progress
	}
	switch c.Drop {
	case record.DropAll:
		p.record = record.Pod{}
	case record.DropAllocation:
		p.record.Allocation = nil
	case record.DropNothing:
	}
}

// forgetUnstoredRequests runs as a planner starts over. Neither the kernel nor the runtime
// has a memory request, so one that never reached the disk died with the last planner.
func (p *pod) forgetUnstoredRequests() {
	if p.record.Allocation == nil || p.record.Progress == nil {
		return
	}
	allocated := resources.Stored(p.spec(), p.record.Allocation.Sizes)
	for _, r := range p.live() {
		has, stored := &r.group.size[resources.Memory], p.record.Progress.Containers[r.Container]
		actuated, granted := resources.StoredSize(stored.Actuated)[resources.Memory], allocated.Effective(r.index)[resources.Memory]
		if stored.ID == r.ID && has.Request.Value() > max(actuated.Request.Value(), granted.Request.Value()) {
			has.Request = actuated.Max(granted).Request
		}
	}
}

// storedMemoryRequest is all that a planner which has started over knows of a run's
// memory request, even if the one before had lowered it.
func (p *pod) storedMemoryRequest(r *run) int64 {
	if p.actors == 1 || p.record.Progress == nil || p.record.Progress.Containers[r.Container].ID != r.ID {
		return 0
	}
	return resources.StoredSize(p.record.Progress.Containers[r.Container].Actuated)[resources.Memory].Request.Value()
}
