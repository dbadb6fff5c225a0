package parity

import (
	"slices"
	"strconv"
	"strings"
)

// rule is a deliberate difference from the kubelet.
type rule struct {
	// name is the first cell of the rule's row in docs/pods.md.
	name     string
	explains func(difference) bool
	// parts is set if the two pods go different ways from here, so that later steps cannot be compared.
	parts bool
}

var rules = []rule{
	{name: "a pod is deleted during a `postStart` hook", explains: deletedDuringPostStart, parts: true},
	{name: "a pod is deleted while a container stops for a restart", explains: deletedDuringRestart, parts: true},
	{name: "a container is stopped for its failed `postStart` hook", explains: laterContainersWait, parts: true},
	{name: "the agent or containerd restarts during a `postStart` hook", explains: postStartCutOff, parts: true},
	{name: "an init container ends `OOMKilled` with code 0", explains: initOOMKilled, parts: true},
	{name: "the sandbox of a `Never` pod dies, and its init container exits with 0", explains: sandboxLostDuringInit, parts: true},
	{name: "the sandbox dies while an init container with its own policy `Never` runs", explains: sidecarsStartInVain, parts: true},
	{name: "the sandbox of a `Never` pod dies, and a container's own policy is to restart", explains: restartedInNewSandbox, parts: true},
	{name: "the sandbox of an `OnFailure` pod dies, and its containers exit with 0 when stopped", explains: stopTakenForSuccess, parts: true},
	{name: "a static pod's file is removed while the agent is down", explains: killedAsOrphan, parts: true},
	{name: "an `OnFailure` pod runs its init containers again", explains: statusRefused, parts: true},
	{name: "a pod with an unhealthy device is resized", explains: deferredForDevice, parts: true},

	{name: "a container has `RESIZELET_ON_RESIZE`", explains: toldOfResize},
	{name: "a pod with a resource claim waits for a volume", explains: preparedAlongside},
	{name: "a pod ends before its CSI driver has registered", explains: neverStagedInUse},
	{name: "the health of an init container's or a sidecar's device", explains: initDeviceShown},
	{name: "a static pod's file is removed, and its containers still use their devices", explains: deviceFreedEarly},
	{name: "an image volume cannot be pulled", explains: volumePullBlamedOnPod},
	{name: "a hook runs or a container stops", explains: statusStandsStill},
	{name: "the agent or containerd restarts while a container stops", explains: preStopRepeated},
	{name: "the phase while a dead sandbox is replaced", explains: phaseStepsBack},
	{name: "init containers and sidecars in a new sandbox", explains: initRunsForgotten},
	{name: "an init container with its own `restartPolicy` runs again in a new sandbox", explains: initStaysTerminated},
	{name: "the pod's IP once its sandbox has stopped", explains: ipForgotten},
	{name: "`lastState` once the runtime no longer has that run", explains: lastStateForgotten},
	{name: "a pod is being evicted, or is past its deadline", explains: endingShownLate},
	{name: "a container crashes after a restart for its sandbox or a resize", explains: restartCountsAsCrash},
	{name: "a probe fails within 10 s of the container's last exit", explains: func(d difference) bool {
		name, backOff := strings.CutPrefix(string(d.field), "warning BackOff ")
		return backOff && d.values("", "seen") && d.tested.count(name, callStart) == 3 &&
			slices.ContainsFunc(d.history, func(e entry) bool { return e.Step.Action == actFailProbe && e.Step.Container == name })
	}},
	{name: "a sidecar is resized before its startup probe has passed", explains: sidecarResizedWhileStarting},
	{name: "an evicted pod's containers exit with 0", explains: evictedPodSucceeds},
	{name: "an evicted pod's exit codes", explains: evictedExitsLost},
	{name: "a pod ends before all its containers have started", explains: failedWithoutSaying},
	{name: "a pod ends with no container left to stop", explains: finalStatusOutdated},
	{name: "a static pod stops", explains: func(d difference) bool {
		return d.scenario.Owner == ownerFile && d.did(actDelete) && d.is("condition PodResizeInProgress") && d.values("True", "")
	}},
	{name: "a container ends just before the node hears why", explains: actedOnEndedContainer},
	{name: "a refused pod is deleted", explains: refusedPodFilledIn},
	{name: "a pod's name is too long for its log folder", explains: nameTooLong},
	{name: "a resize is infeasible", explains: func(d difference) bool {
		return d.is("warning ResizeInfeasible pod") && d.values("", "seen") && d.did(actResizeTooFar)
	}},
	{name: "a container stops for a resize", explains: drainedForResize},
	{name: "the kernel kills a process for lack of memory", explains: func(d difference) bool {
		return d.subject == "warning" && strings.HasPrefix(d.aspect, "OOMKilled ") && d.values("", "seen") && d.did(actOOM, actChildOOM)
	}},
	{name: "calls fail while containerd is away", explains: warnedOfOutage},
	{name: "more than 25 warnings about one pod", explains: func(d difference) bool {
		return d.subject == "warning" && d.values("", "seen") && d.history[len(d.history)-1].Warnings >= kubeletEventBurst
	}},
}

const (
	// kubeletEventBurst is how many warnings about a pod the kubelet sends before it drops them.
	kubeletEventBurst = 25
	// lostState is the kubelet's word for a container that it cannot find.
	lostState = "terminated 137 ContainerStatusUnknown"
)

// statusStandsStill lets the kubelet's status be out of date, if resizelet's agrees with the journals.
func statusStandsStill(d difference) bool {
	outdated := func(name string) bool {
		return d.tested.followsJournal(name) && (!d.kubelet.followsJournal(name) || d.kubelet.blockedIn(name, callPostStart))
	}
	switch {
	case !d.kubelet.anyBlocked():
		return false
	case d.ofContainer("size") && d.did(actResize) && d.kubelet.of(d.subject, "blocked") != "":
		inForce := func(v view) string { size, _, _ := strings.Cut(v[d.field], " allocated="); return size }
		return inForce(d.kubelet) == inForce(d.tested) || outdated(d.subject)
	case d.ofContainer("state") && d.scenario.container(d.subject).Lacks != "" && d.values("waiting PodInitializing", "waiting"):
		return true
	case d.ofContainerStatus():
		return outdated(d.subject)
	case d.is("condition PodReadyToStartContainers"):
		return d.values("False", "True") && d.anyContainer(outdated) || d.values("True", "False") && d.did(actKillSandbox)
	case d.is("condition PodResizeInProgress"):
		return d.values("", "True") && d.did(actResize)
	case d.is("pod hasIP"):
		return d.values("false", "true") && d.anyContainer(outdated)
	case d.is("pod phase"):
		return d.phases("Pending", "Running") && d.anyContainer(outdated)
	case d.is("condition Initialized"):
		return d.values("False", "True") && d.anyContainer(outdated)
	case d.is("condition PodResizePending"):
		return d.values("", "True Infeasible") && d.had(agentAway)
	}
	return (d.subject == "column" || d.ofReadiness()) && d.anyContainer(outdated)
}

// drainedForResize lets a container be unready while it is held in its stop for a resize.
func drainedForResize(d difference) bool {
	stopping := func(name string) bool {
		resized := slices.ContainsFunc(d.history, func(e entry) bool { return e.Step.Action == actResize && e.Step.Container == name })
		return resized && d.scenario.container(name).ResizeRestarts && d.tested.of(name, "ready") == "false" &&
			(d.tested.blockedIn(name, callPreStop) || d.tested.blockedIn(name, callSIGTERM))
	}
	if d.ofContainer("ready") {
		return stopping(d.subject)
	}
	return (d.ofReadiness() || d.subject == "column") && d.anyContainer(stopping)
}

// preStopRepeated lets the kubelet run a preStop hook again that had run to its end.
func preStopRepeated(d difference) bool {
	before := d.before(func(s step) bool { return s.During == agentAway || s.During == containerdAway })
	if !d.ofContainer("journal") || !before.blockedIn(d.subject, callSIGTERM) {
		return false
	}
	journal, at := d.kubelet.journal(d.subject), len(before.journal(d.subject))
	return at < len(journal) && journal[at] == string(callPreStop) && slices.Equal(slices.Delete(journal, at, at+1), d.tested.journal(d.subject))
}

// restartCountsAsCrash lets the kubelet back off at the first exit that was the container's own.
func restartCountsAsCrash(d difference) bool {
	name, backOff := strings.CutPrefix(string(d.field), "warning BackOff ")
	if !backOff || !d.values("seen", "") {
		return false
	}
	byNode := 0
	for _, e := range d.history {
		if e.Step.Action == actKillSandbox || e.Step.Action == actResize && e.Step.Container == name && d.scenario.container(name).ResizeRestarts {
			byNode++
		}
	}
	return byNode > 0 && d.tested.count(name, callStart) <= byNode+2
}

func sidecarResizedWhileStarting(d difference) bool {
	waiting := func(name string) bool {
		resized := slices.ContainsFunc(d.history, func(e entry) bool { return e.Step.Action == actResize && e.Step.Container == name })
		return resized && d.scenario.container(name).Role == roleSidecar && d.kubelet.of(name, "state") == "running" && d.kubelet.of(name, "started") == "false"
	}
	if d.ofContainer("size") {
		_, want, _ := strings.Cut(d.kubelet[d.field], " allocated=")
		return waiting(d.subject) && strings.HasPrefix(d.tested[d.field], "cpu="+want+" ")
	}
	return d.is("condition PodResizeInProgress") && d.values("True", "") && d.anyContainer(waiting)
}

func phaseStepsBack(d difference) bool {
	wasRunning := slices.ContainsFunc(d.history, func(e entry) bool { return e.View["pod phase"] == "Running" })
	return d.did(actKillSandbox) && wasRunning && d.phases("Pending", "Running") &&
		(d.is("pod phase") || d.is("column Status") && d.values("Pending", "Running"))
}

// initRunsForgotten lets the kubelet lose count of the runs in an earlier sandbox, if resizelet has not.
func initRunsForgotten(d difference) bool {
	if role := d.scenario.container(d.subject).Role; !d.did(actKillSandbox) || role != roleInit && role != roleSidecar {
		return false
	}
	runs := d.tested.count(d.subject, callStart)
	switch d.aspect {
	case "restarts":
		return d.tested[d.field] == strconv.Itoa(runs-1)
	case "lastState":
		return d.kubelet[d.field] == lostState
	case "state":
		return d.values("waiting PodInitializing", "terminated") && d.tested.followsJournal(d.subject)
	}
	return false
}

func initStaysTerminated(d difference) bool {
	rerun := func(name string) bool {
		c := d.scenario.container(name)
		return c.Role == roleInit && c.Policy != "" && d.tested.alive(name) && d.tested.of(name, "state") == "terminated 0 Completed"
	}
	return d.did(actKillSandbox) && d.ofContainer("state", "started", "image", "size") && rerun(d.subject)
}

func ipForgotten(d difference) bool {
	return d.is("pod hasIP") && d.values("false", "true") && d.kubelet["condition PodReadyToStartContainers"] == "False" && (d.had(agentAway) || d.evicted())
}

func lastStateForgotten(d difference) bool {
	return d.ofContainer("lastState") && d.values("", "terminated") && d.tested.count(d.subject, callStart) > 1
}

func evictedPodSucceeds(d difference) bool {
	return d.evicted() && d.phases("Succeeded", "Failed") && d.tested["pod reason"] == "Evicted" &&
		(d.ofReadiness() || d.is("pod phase", "pod reason", "condition Initialized", "job result"))
}

func evictedExitsLost(d difference) bool {
	lost := func(name string) bool {
		return (d.kubelet.of(name, "state") == lostState || d.kubelet.of(name, "lastState") == lostState) && d.kubelet.count(name, callStart) > 0 &&
			d.tested.followsJournal(name) && d.tested.of(name, "state") != lostState
	}
	if d.ofContainer("state", "lastState", "restarts") {
		countLost := d.aspect == "restarts" && d.tested.followsJournal(d.subject) && !d.tested.alive(d.subject)
		return d.evicted() && (lost(d.subject) || countLost)
	}
	return d.evicted() && d.is("column Status", "condition Initialized", "job result") && d.anyContainer(lost)
}

func failedWithoutSaying(d difference) bool {
	lacking := d.ofContainer("state") && d.scenario.container(d.subject).Lacks != "" && d.values("waiting PodInitializing", "waiting")
	return d.phases("Failed", "Failed") && (lacking || d.ofReadiness() && d.values("False ContainersNotReady", "False PodFailed"))
}

func refusedPodFilledIn(d difference) bool {
	refused := d.history[0].View
	asRefused := d.tested[d.field] == refused[d.field]
	return refused["pod phase"] == "Failed" && refused["main state"] == "" && (d.did(actDelete) || d.had(agentAway)) && asRefused &&
		(d.ofContainerStatus() || d.subject == "condition" || d.is("column Status"))
}

// nameTooLong leaves only the pod's removal to compare, since it never runs under the kubelet.
func nameTooLong(d difference) bool {
	return d.scenario.Oddity == longName && d.kubelet.count("main", callStart) == 0 && d.tested.count("main", callStart) == 1 && !d.is("pod deletion")
}

// warnedOfOutage lets either agent warn of a call that happened to meet the outage.
func warnedOfOutage(d difference) bool {
	reason, name, _ := strings.Cut(d.aspect, " ")
	if (reason == "Failed" || reason == "BackOff") && d.values("seen", "") && d.kubelet.of("warning", "InspectFailed "+name) != "" {
		reason = "InspectFailed" // the kubelet takes that for a failed start
	}
	return d.subject == "warning" && d.had(containerdAway) && d.before(func(s step) bool { return s.During == containerdAway })[d.field] == "" &&
		slices.Contains([]string{"FailedKillPod", "InspectFailed", "FailedCreatePodSandBox"}, reason)
}

func endingShownLate(d difference) bool {
	if d.is("condition DisruptionTarget") {
		return d.had(nodePressure) && d.kubelet.anyBlocked() && d.values("", "True")
	}
	return (d.did(actDeadline) || d.evicted()) && d.kubelet.anyBlocked() && d.ofReadiness() && d.tested[d.field] == "False PodFailed"
}
