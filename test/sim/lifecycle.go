package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// runHistory is what the checks remember of a run.
type runHistory struct {
	grant     int    // the index of the allocation under which it was started
	excuse    string // why the daemon may stop it, if there is an outside cause
	signalled bool
	quit      bool // it exited of its own accord
	unseen    bool // the daemon may never have heard how its start, or the run, ended
	// unconfirmed means that the daemon has not heard its last update succeed.
	unconfirmed bool

	oom          bool   // the kernel has killed it
	childKills   uint64 // that it has survived
	startedAt    resources.Size
	hook         hookHistory
	shownUnready time.Time // when the API last showed its pod as unready
	// postStarted and preStopped are true once the hook has run, or a fault has spoiled it.
	postStarted, preStopped bool

	unready, wasUnready, sick bool
	probe                     func() // makes its prober look again
}

// checkStarting runs as a container is about to run.
func (w *world) checkStarting(p *pod, r *run) {
	if other := p.running(r.index); other != nil && !r.ephemeral() {
		w.violate(startsAllocated, "%s starts while %s runs", r.ID, other.ID)
	}
	if r.ephemeral() && slices.ContainsFunc(p.ephemeral, func(before *run) bool {
		return before.Container == r.Container && before.State != op.Created && !before.unseen
	}) {
		w.violate(killsNothing, "the ephemeral container %s runs twice", r.Container)
	}
	w.checkStartsOver(p, r)
	w.checkRestartsHelp(p, r)
	if r.ephemeral() || p.shape.Containers[r.index].Role != resources.Regular {
		return
	}
	for _, before := range p.runs {
		if before.index == r.index && before.quit && p.isLast(before) && !before.unseen && !before.owesRestart(p) {
			w.violate(killsNothing, "%s runs again after %s exited for good", r.ID, before.ID)
		}
	}
}

// checkRestartsHelp catches a container that is restarted for a resize again and again, and
// comes back at the same size. Once can be a sibling's bad luck.
func (w *world) checkRestartsHelp(p *pod, r *run) {
	if r.ephemeral() || p.tampered || p.lostSandbox || r.record.Same(p.grants[r.grant].Effective(r.index)) {
		return
	}
	inVain := 0
	for _, before := range p.runs {
		if before.index == r.index && before.grant == r.grant && before.signalled && before.excuse == "" && before.Image == r.Image && before.startedAt.Same(r.record) {
			inVain++
		}
	}
	if inVain > 1 {
		w.violate(killsNothing, "%s has been restarted %d times, and is still at %s", r.Container, inVain, r.record)
	}
}

// policy is the restart policy of the i'th container.
func (p *pod) policy(i int) v1.RestartPolicy {
	if own := resources.Spec(p.spec(), i).RestartPolicy; own != nil {
		return v1.RestartPolicy(*own)
	}
	return p.spec().Spec.RestartPolicy
}

// isLast reports whether a container's restart policy and rules let an exit stand.
func (p *pod) isLast(r *run) bool {
	ruled := slices.ContainsFunc(resources.Spec(p.spec(), r.index).RestartPolicyRules, func(rule v1.ContainerRestartRule) bool {
		return slices.Contains(rule.ExitCodes.Values, r.ExitCode)
	})
	return !ruled && letsStand(p.policy(r.index), r.ExitCode)
}

func letsStand(policy v1.RestartPolicy, code int32) bool {
	return policy == v1.RestartPolicyNever || policy == v1.RestartPolicyOnFailure && code == 0
}

// checkSignal runs as a container is signalled.
func (j *job) checkSignal(r *run) {
	j.checkDrained(r)
	if hooks := podutil.FindContainer(j.spec, r.Container).Lifecycle; hooks != nil && hooks.PreStop != nil && !r.preStopped && !j.pod.restartsWithPod(r) {
		j.violate(killsNothing, "%s is signalled before its preStop hook has run", r.ID)
	}
}

// checkDrained demands that the API show a pod as unready before a resize stops its
// container. Only trouble with the API is an excuse.
func (j *job) checkDrained(r *run) {
	p := j.pod
	stored := p.record.Progress
	if stored == nil || stored.Containers[r.Container].ID != r.ID || stored.Containers[r.Container].Restart != record.RestartToResize ||
		p.api == nil || p.terminating || p.done() || p.lostSandbox || j.apiTrouble || r.State != op.Running {
		return
	}
	if r.sick && j.diskTrouble { // it is stopped for its probe, and the store has yet to hear of that
		return
	}
	// An older status, which showed it so for another reason, may be all that the daemon has seen.
	if showsReady(&p.api.Status) && j.now.Sub(r.shownUnready) > time.Second {
		j.violate(killsNothing, "%s is stopped for a resize while its pod shows as ready", r.ID)
	}
}

// checkStop runs when the daemon goes to stop a container.
func (w *world) checkStop(p *pod, r *run) {
	if r.State == op.Running && !p.terminating && !r.owesRestart(p) && !p.done() && !p.tampered {
		w.violate(killsNothing, "%s is stopped for no reason", r.ID)
	}
}

// owesRestart reports whether the daemon has had cause to replace the run.
func (r *run) owesRestart(p *pod) bool {
	if box := p.sandbox(r.SandboxID); r.excuse != "" || box == nil || !box.Ready || p.restartsWithPod(r) {
		return true
	}
	if r.ephemeral() {
		return false
	}
	spec := resources.Spec(p.spec(), r.index)
	return r.Image != spec.Image || r.owesResize(p)
}

// owesResize reports whether the run has been granted a size that it takes by restarting.
func (r *run) owesResize(p *pod) bool {
	spec := resources.Spec(p.spec(), r.index)
	for _, res := range resources.All {
		if restartsOn(spec, res) && slices.ContainsFunc(p.grants[r.grant:], func(g resources.Pod) bool { return !g.Effective(r.index)[res].Same(r.record[res]) }) {
			return true
		}
	}
	return false
}

// guessesSize reports whether the daemon may restart the run for a size that it could only guess.
func (p *pod) guessesSize(r *run) bool {
	return p.tampered && len(resources.Spec(p.spec(), r.index).ResizePolicy) > 0
}

// over reports whether the i'th container has ended for good, by no doing of a resize.
func (p *pod) over(i int) bool {
	return p.running(i) == nil && slices.ContainsFunc(p.runs, func(r *run) bool {
		// One that was lost, or stopped for failing or by an eviction that was never stored, is as good as one that quit.
		lost := r.removed && p.policy(i) == v1.RestartPolicyNever
		stranded := p.policy(i) == v1.RestartPolicyNever && p.lostSandbox
		return r.index == i && r.State == op.Exited && (r.quit || r.excuse != "" || p.terminating || stranded) && (p.isLast(r) || lost)
	})
}

// done reports whether the pod has run its course.
func (p *pod) done() bool {
	never, all := p.spec().Spec.RestartPolicy == v1.RestartPolicyNever, true
	for i, c := range p.shape.Containers {
		all = all && (c.Role != resources.Regular || p.over(i))
	}
	return all || never && p.lostSandbox || slices.ContainsFunc(p.runs, func(r *run) bool {
		failed := r.State == op.Exited && (r.ExitCode != 0 || r.removed || r.Unknown)
		return p.shape.Containers[r.index].Role == resources.Init && failed && p.policy(r.index) == v1.RestartPolicyNever
	})
}

func (w *world) checkRemoval(p *pod) {
	if p.api.DeletionTimestamp == nil || len(p.live()) > 0 {
		w.violate(killsNothing, "%s is removed from the API before its time", p.uid)
	}
}
