package parity

import (
	"errors"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// state is a run at one moment.
type state struct {
	scenario scenario
	steps    []step
	programs map[string]program
	pod      *v1.Pod
	job      *batchv1.Job
	warnings []*v1.Event
	// hasVolumes is cleared by the last thing that an agent does before a pod's final status.
	hasVolumes    bool
	volumeUses    []string
	claimPrepared bool
	// endedWhileBlocked is set if the kubelet had a hook or a stop to finish before it could stop the pod.
	endedWhileBlocked bool
}

func (s state) took(match func(step) bool) bool { return slices.ContainsFunc(s.steps, match) }

func (s state) did(actions ...action) bool {
	return s.took(func(past step) bool { return slices.Contains(actions, past.Action) })
}

// containers are the scenario's, and then the ephemeral ones so far.
func (s state) containers() []container {
	all := slices.Clone(s.scenario.Containers)
	for _, past := range s.steps {
		if past.Action == actDebug {
			all = append(all, s.scenario.container(past.Container))
		}
	}
	return all
}

func (s state) anyProgram(match func(program) bool) bool {
	return slices.ContainsFunc(s.containers(), func(c container) bool { return match(s.programs[c.Name]) })
}

func (s state) anyAlive() bool   { return s.anyProgram(program.alive) }
func (s state) anyBlocked() bool { return s.anyProgram(program.blocked) }
func (s state) deleted() bool    { return s.did(actDelete, actEvict) }

func (s state) warningCount() (n int32) {
	for _, event := range s.warnings {
		n += event.Count
	}
	return n
}

func (s state) terminal() bool {
	return s.pod != nil && (s.pod.Status.Phase == v1.PodSucceeded || s.pod.Status.Phase == v1.PodFailed)
}

// ending reports whether the pod has ended or has a reason to.
func (s state) ending() bool {
	evicted := s.scenario.Owner != ownerFile && s.took(func(past step) bool { return past.During == nodePressure })
	return evicted || s.terminal() || s.deleted() || s.did(actDeadline, actFillEmptyDir)
}

// removed reports whether only finalizers keep the pod in the API.
func (s state) removed() bool {
	return s.deleted() && (s.pod == nil || s.pod.DeletionGracePeriodSeconds != nil && *s.pod.DeletionGracePeriodSeconds == 0)
}

// unstartable reports whether the agent has found that the container lacks something.
func (s state) unstartable(c container) bool {
	if c.Lacks == "" || s.pod == nil || s.did(actProvide) {
		return false
	}
	waiting := cluster.Status(s.pod, c.Name).State.Waiting
	return waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
}

// faulty reports whether a driver's fault holds up the pod's start, or its end.
func (s state) faulty() bool {
	switch {
	case s.scenario.Fault == "" || s.did(actProvide):
		return false
	case s.scenario.Fault == unpublishFails:
		return s.ending() && !s.anyAlive() && slices.Contains(s.volumeUses, "published")
	}
	return !s.ending()
}

// settled says what the agent has still to do, going by the programs and the
// policies, or is nil. It decides when to look, and never what is right.
func (s state) settled() error {
	switch last := s.steps[len(s.steps)-1]; {
	case s.pod == nil && s.deleted() && !s.anyAlive():
		return nil
	case s.pod == nil && !s.deleted():
		return errors.New("there is no pod")
	case s.anyBlocked():
		return s.settledWhileBlocked()
	case s.faulty():
		return s.settledWhileFaulty()
	case s.ending():
		return s.settledAtEnd()
	case s.scenario.Oddity == longName && len(s.warnings) > 0: // it gets no sandbox
		return nil
	case s.scenario.Owner != ownerFile && s.pod.Status.ObservedGeneration != s.pod.Generation:
		return errors.New("the status is of an older spec")
	case cluster.Condition(s.pod, v1.PodResizeInProgress).Type != "" && len(s.advances()) == 0:
		return errors.New("a resize is in progress")
	case s.did(actFailDevice) && cluster.Condition(s.pod, v1.PodResizePending).Reason == v1.PodReasonDeferred && last.Action == actResize:
		return nil
	case last.Action == actFailDevice && deviceOf(cluster.Status(s.pod, last.Container)).Health == v1.ResourceHealthStatusHealthy:
		return errors.New("the device shows as healthy")
	case s.did(actResizeTooFar) && cluster.Condition(s.pod, v1.PodResizePending).Type == "":
		return errors.New("the resize is not answered")
	}
	return s.settledWhileActive()
}

func (s state) settledWhileFaulty() error {
	switch {
	case s.ending() && !s.terminal():
		return errors.New("the phase is not final")
	case s.ending():
		return nil
	case len(s.warnings) == 0 || len(s.pod.Status.ContainerStatuses) == 0:
		return errors.New("the fault does not show")
	case s.scenario.Fault == publishFails && !slices.Contains(s.volumeUses, "staged"):
		return errors.New("the volume is not staged")
	}
	return nil
}

func (s state) settledWhileBlocked() error {
	hurried := s.scenario.ShortGrace || s.did(actFillEmptyDir)
	if hurried && s.anyProgram(func(p program) bool { return slices.Contains(p.blockedIn, callSIGTERM) }) {
		return errors.New("SIGKILL is due")
	}
	if s.pod != nil && len(s.pod.Status.ContainerStatuses) == 0 {
		return errors.New("the pod has no status")
	}
	if s.ending() && !s.anyProgram(func(p program) bool { return p.blocked() && p.blockedIn[0] != callPostStart }) && !s.deleted() && !s.did(actDeadline) {
		return errors.New("the eviction has not begun")
	}
	if s.steps[len(s.steps)-1].Action == actKillSandbox || s.ending() && !s.endedWhileBlocked {
		return s.settledWhileStopping()
	}
	return nil
}

// settledWhileStopping demands that each program is blocked or gone, or is a sidecar that awaits its turn.
func (s state) settledWhileStopping() error {
	for i, c := range s.containers() {
		p := s.programs[c.Name]
		if !p.alive() || p.blocked() {
			continue
		}
		hooked := !c.has(callPreStop) || p.journal[len(p.journal)-1] == string(callPreStop)
		if c.Role != roleSidecar || !hooked || !slices.ContainsFunc(s.scenario.Containers[i+1:], func(later container) bool { return s.programs[later.Name].alive() }) {
			return fmt.Errorf("%s has not been stopped", c.Name)
		}
	}
	return nil
}

func (s state) settledAtEnd() error {
	switch {
	case s.anyAlive():
		return errors.New("a program still runs")
	case !s.terminal():
		return errors.New("the phase is not final")
	case s.hasVolumes || len(s.volumeUses) > 0 && (s.scenario.Fault != driverLate || s.did(actProvide)):
		return errors.New("the volumes are not released")
	case s.claimPrepared:
		return errors.New("the claim is still prepared")
	case s.deleted() && (!s.removed() || s.scenario.Owner == ownerFile):
		return errors.New("the pod is not removed")
	case s.scenario.Owner == ownerJob && jobResult(s.job) == "":
		return errors.New("the Job has not finished")
	}
	for _, c := range s.containers() {
		if cluster.Status(s.pod, c.Name).State.Running != nil {
			return fmt.Errorf("%s shows as running", c.Name)
		}
	}
	return nil
}

func (s state) settledWhileActive() error {
	initialized := slices.ContainsFunc(s.scenario.Containers, func(c container) bool {
		return c.Role == roleRegular && (s.programs[c.Name].alive() || s.unstartable(c))
	})
	reached, busy, ready := true, false, true
	for _, c := range s.containers() {
		p, status := s.programs[c.Name], cluster.Status(s.pod, c.Name)
		exit := status.State.Terminated
		ready = ready && (status.Ready || c.Role == roleInit || c.Role == roleEphemeral)
		holdsUp := false
		switch {
		case p.alive():
			if err := s.shownRunning(c); err != nil {
				return err
			}
			busy, holdsUp = busy || c.Role == roleRegular, c.Role == roleInit || c.Role == roleSidecar && slices.Contains(p.failing, callStartup)
		case s.unstartable(c):
			busy, holdsUp = true, c.Role != roleRegular
		case !reached && c.Role != roleEphemeral:
		case exit == nil || s.showsOlderRun(c):
			return fmt.Errorf("%s neither runs nor shows its last exit", c.Name)
		case c.Role == roleInit && exit.ExitCode == 0:
		case c.Role == roleInit || s.scenario.restarts(c, exit.ExitCode):
			return fmt.Errorf("nothing has followed the exit of %s", c.Name)
		}
		if holdsUp && !initialized {
			reached, busy = false, true
		}
	}
	if !busy {
		return errors.New("nothing runs, and the phase is not final")
	}
	if ready != (cluster.Condition(s.pod, v1.PodReady).Status == v1.ConditionTrue) {
		return errors.New("the pod's readiness is not that of its containers")
	}
	return nil
}

// showsOlderRun goes by the restart count, except where a new sandbox makes the kubelet lose that.
func (s state) showsOlderRun(c container) bool {
	lost := s.did(actKillSandbox) && (c.Role == roleInit || c.Role == roleSidecar)
	return !lost && int(cluster.Status(s.pod, c.Name).RestartCount) < s.programs[c.Name].runs-1
}

func (s state) shownRunning(c container) error {
	p, status := s.programs[c.Name], cluster.Status(s.pod, c.Name)
	started := !slices.Contains(p.failing, callStartup)
	serves := c.Role == roleRegular || c.Role == roleSidecar
	switch {
	case p.stopDue:
		return fmt.Errorf("%s has not been stopped", c.Name)
	case c.Role == roleInit && c.Policy != "" && p.runs > 1 && s.did(actKillSandbox): // it may have to stay terminated
	case status.State.Running == nil || s.showsOlderRun(c):
		return fmt.Errorf("run %d of %s does not show", p.runs, c.Name)
	case slices.ContainsFunc(p.failing, func(probe call) bool { return !slices.Contains(p.probed, probe) }):
		return fmt.Errorf("%s has not been probed", c.Name)
	case serves && (status.Started == nil || *status.Started != started || status.Ready != (len(p.failing) == 0)):
		return fmt.Errorf("the status of %s does not follow its probes", c.Name)
	}
	return nil
}
