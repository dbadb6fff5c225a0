package sim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// convergeTimeout is the longest that may pass between the last fault and convergence.
// It has room for a new pod's wait of a minute, and for back-offs.
const convergeTimeout = 6 * time.Minute

// settle waits until every pod but a hung one has converged.
func (w *world) settle(broken invariant) {
	for began, step := w.now, 100*time.Millisecond; ; step = min(2*step, 20*time.Second) {
		w.pass(step)
		why := w.unsettled()
		if why == "" {
			return
		}
		if w.now.Sub(began) > convergeTimeout {
			w.violate(broken, "%s", why)
		}
		if d := w.daemon; d != nil && d.routes.Synced() {
			d.removeLeftovers(d.listRuntime()) // as a relist would, which the pods that have actors must do without
		}
	}
}

// checkQuiet lets an audit go by, and demands that the daemon leave things be.
func (w *world) checkQuiet() {
	w.pass(time.Second)
	before := w.serial
	w.pass(35 * time.Second)
	if why := w.unsettled(); why != "" || w.serial != before {
		w.violate(converges, "it had converged, and has moved again: %s", why)
	}
}

// checkPace catches an actor that goes round and round, with time passing.
func (a *actor) checkPace() {
	if a.now.Sub(a.paceFrom) > 10*time.Second {
		a.paceFrom, a.syncs = a.now, 0
	}
	if a.syncs++; a.syncs > 1500 {
		a.violate(converges, "the actor of %s spins", a.pod.uid)
	}
}

// unsettled says what has yet to converge; nothing if all has.
func (w *world) unsettled() string {
	if w.daemon == nil {
		return "the daemon is down"
	}
	for _, p := range w.pods {
		if why := w.lacks(p); why != "" && !p.hung {
			return fmt.Sprintf("%s: %s", p.uid, why)
		}
	}
	return ""
}

func (w *world) lacks(p *pod) string {
	reserved := w.daemon.allocator.ledger.Reserved(p.uid)
	over := p.api == nil || final(p.api.Status.Phase)
	switch {
	case over && (len(p.alive()) > 0 || p.group != nil || reserved != resources.Requests{} || p.record.Allocation != nil):
		return "it is over, and keeps a sandbox, a cgroup or room"
	case p.api == nil && (w.actor(p) != nil || p.record != record.Pod{} || slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return !s.removed })):
		return "it is gone, and keeps an actor, a record or a sandbox"
	case p.api == nil:
		return ""
	case p.api.DeletionTimestamp != nil:
		return "it is deleted, and still in the API"
	case p.record.Allocation == nil && critical(p.api) && slices.ContainsFunc(w.pods, func(p *pod) bool { return p.hung }):
		return "" // it waits for as long as the pod that it preempts takes to stop
	case w.actor(p) == nil || !w.actor(p).reported || w.daemon.outbox(p).busy || p.api.Status.ObservedGeneration != p.api.Generation:
		return fmt.Sprintf("generation %d is not reported on", p.api.Generation)
	case over && p.static() && len(p.grants) == 0:
		return "it is static, and has been refused for good"
	case over:
		return ""
	case w.actor(p).request.Stage != ledger.Staying:
		return "it is leaving, and has not ended"
	case !slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return s.Ready }) && p.record.Allocation != nil:
		return "it has no sandbox"
	case p.record.Allocation == nil:
		return w.lacksAdmission(p)
	}
	allocated := p.grants[len(p.grants)-1]
	if why := w.lacksGrant(p, allocated, reserved); why != "" {
		return why
	}
	if why := cmp.Or(p.lacksContainers(), p.lacksEphemeral(), p.lacksRestartAll()); why != "" {
		return why
	}
	if c := condition(&p.api.Status, v1.PodResizeInProgress); c != nil {
		return cmp.Or(p.lacksExcuse(c, allocated), p.lacksHooks(allocated, false))
	}
	if total := allocated.Total(); reserved != total.Requests() || p.group.reading != w.readingOf(total) {
		return fmt.Sprintf("it holds %s in a cgroup of %+v, and is allocated %s", showRequests(reserved), p.group.reading, total)
	}
	return cmp.Or(w.lacksSizes(p, allocated), w.lacksCPUs(p, allocated), p.lacksHooks(allocated, true))
}

// lacksGrant demands that desired = allocated, or that a true condition say why not.
func (w *world) lacksGrant(p *pod, allocated resources.Pod, reserved resources.Requests) string {
	desired, pending := resources.Of(p.api), condition(&p.api.Status, v1.PodResizePending)
	want := desired.Total().Requests()
	_, held := w.daemon.allocator.ledger.Totals()
	result := ""
	for _, r := range resources.All {
		switch {
		case want[r] <= reserved[r]:
		case want[r] > w.allocatable[r]:
			result = v1.PodReasonInfeasible
		case result == "" && held[r]-reserved[r]+want[r] > w.allocatable[r]:
			result = v1.PodReasonDeferred
		}
	}
	if result == "" && w.assigner != nil && !want.Within(allocated.Total().Requests()) && w.lacksFreeCPUs(p, allocated) && pending != nil {
		result = v1.PodReasonDeferred // it may only shrink until it has its CPUs
	}
	switch {
	case sameSizes(desired, allocated) && pending == nil:
	case sameSizes(desired, allocated) || result == "":
		return "its resize fits, and is not granted or still shows as pending"
	case pending == nil || pending.Reason != result || pending.ObservedGeneration != p.api.Generation:
		return fmt.Sprintf("its resize is %s, and its condition is %v", result, pending)
	}
	return ""
}

func (p *pod) lacksContainers() string {
	shown, running := statuses(&p.api.Status), false
	if len(shown) < len(p.shape.Containers) {
		return "its containers are not shown"
	}
	for i, c := range p.shape.Containers {
		r := p.running(i)
		switch {
		case r == nil && shown[i].State.Terminated == nil, r == nil && c.Role != resources.Init && (c.Role == resources.Sidecar || !p.over(i)):
			return c.Name + " does not run"
		case r == nil && p.policy(i) == v1.RestartPolicyOnFailure && p.storedRestart(c.Name, p.runOf(shown[i])) == record.RestartUnhealthy:
			return c.Name + " has failed its probe, and has yet to run again" // whatever its exit code
		case r == nil:
		case p.runOf(shown[i]) != r || shown[i].State.Running == nil || shown[i].Ready == r.unready || c.Role == resources.Init:
			return r.ID + " is not shown as it is"
		case r.sick || r.Unknown || r.signalled || r.Image != resources.Spec(p.api, i).Image:
			return r.ID + " is not replaced"
		default:
			running = running || c.Role == resources.Regular
		}
	}
	if !running || p.api.Status.Phase != v1.PodRunning {
		return "it is " + string(p.api.Status.Phase)
	}
	return ""
}

// storedRestart is the restart that the store says a container's run is owed.
func (p *pod) storedRestart(name string, r *run) record.Restart {
	if p.record.Progress == nil || r != nil && p.record.Progress.Containers[name].ID != r.ID {
		return record.NoRestart
	}
	return p.record.Progress.Containers[name].Restart
}

var heldMessage = regexp.MustCompile(`memory limit \(\d+\) below current usage`)

// lacksExcuse lets a resize stay in progress only while usage holds a shrink.
func (p *pod) lacksExcuse(c *v1.PodCondition, allocated resources.Pod) string {
	held := !leavesHeadroom(p.group.used, allocated.Total()[resources.Memory].Bound()) ||
		slices.ContainsFunc(p.live(), func(r *run) bool {
			return !leavesHeadroom(r.group.used, allocated.Effective(r.index)[resources.Memory].Bound())
		})
	if !held || c.Reason != v1.PodReasonError || !heldMessage.MatchString(c.Message) {
		return fmt.Sprintf("its resize stays in progress: %q", c.Message)
	}
	for _, r := range p.live() {
		if len(resources.Spec(p.api, r.index).ResizePolicy) > 0 {
			return "" // it may be waiting to restart, with CPU that the others need
		}
	}
	for _, r := range p.live() {
		if !r.record[resources.CPU].Same(allocated.Effective(r.index)[resources.CPU]) && !p.tampered {
			return "a held memory shrink holds up the CPU of " + r.ID
		}
	}
	return ""
}

// lacksSizes demands that allocated = actuated = reported.
func (w *world) lacksSizes(p *pod, allocated resources.Pod) string {
	for i, shown := range statuses(&p.api.Status) {
		own, size, r := allocated.Containers[i].Size, allocated.Effective(i), p.running(i)
		want := w.readingOf(size)
		// Only the runtime knows what weight a request makes on v2, so one that is
		// changed before a daemon first reads it passes for the right one.
		if r != nil && w.config.Kernel.Unified && p.tampered && p.actors > 1 {
			want.Weight = r.group.reading.Weight
		}
		switch {
		case shown.Resources == nil || !resources.SizeOf(*shown.Resources).Same(own) || resources.RequestsOf(shown.AllocatedResources) != own.Requests():
			return fmt.Sprintf("%s is not shown at %s", shown.Name, own)
		case r == nil:
		case r.group.reading != want || w.config.Kernel.Limits(r.record) != w.config.Kernel.Limits(size):
			return fmt.Sprintf("%s is allocated %s; the kernel has %+v and the runtime %s", r.ID, size, r.group.reading, r.record)
		case w.config.Kernel.MemoryRequests && !p.tampered && (!r.record[resources.Memory].Same(size[resources.Memory]) || !r.group.size[resources.Memory].Same(size[resources.Memory])):
			return fmt.Sprintf("%s is allocated %s; its memory controls are those of %s, and the runtime's of %s", r.ID, size, r.group.size, r.record)
		}
	}
	want := op.VolumeSizes{Sizes: allocated, MemoryLimit: allocated.Total()[resources.Memory].Limit.Value()}
	if len(p.api.Spec.Volumes) > 0 && (p.volumes.MemoryLimit != want.MemoryLimit || !sameSizes(p.volumes.Sizes, want.Sizes)) {
		return "its volumes have another size"
	}
	return ""
}
