package parity

import (
	"slices"
	"strings"
)

// These rules send the two pods different ways. Each checks where both have got to.

func isDeletion(s step) bool { return s.Action == actDelete || s.Action == actEvict }

func deletedDuringPostStart(d difference) bool {
	return isDeletion(d.step()) && d.anyContainer(func(name string) bool {
		stopping := d.tested.count(name, callPreStop)+d.tested.count(name, callSIGTERM) > d.kubelet.count(name, callPreStop)+d.kubelet.count(name, callSIGTERM)
		return d.kubelet.blockedIn(name, callPostStart) && stopping
	})
}

func deletedDuringRestart(d difference) bool {
	before := d.before(isDeletion)
	if !before.anyBlocked() {
		return false
	}
	// The kubelet first ends the stop that it had begun, and starts what was to follow.
	startedAgain := d.anyContainer(func(name string) bool { return d.kubelet.count(name, callStart) > before.count(name, callStart) })
	othersWait := d.anyContainer(func(name string) bool {
		return d.kubelet.alive(name) && d.kubelet.of(name, "journal") == before.of(name, "journal") && len(d.tested.journal(name)) > len(before.journal(name))
	})
	return (startedAgain || othersWait && isDeletion(d.step())) &&
		!d.anyContainer(func(name string) bool { return d.tested.count(name, callStart) > before.count(name, callStart) })
}

func laterContainersWait(d difference) bool {
	stopping := d.kubelet.of("main", "blocked") != "" && d.kubelet.count("main", callStart) == 1 && d.kubelet.of("main", "journal") == d.tested.of("main", "journal")
	return d.scenario.container("main").Handlers[callPostStart].Reply == fails && stopping &&
		d.kubelet.count("second", callStart) == 0 && d.tested.count("second", callStart) > 0
}

func postStartCutOff(d difference) bool {
	during := d.step().During
	return (during == agentAway || during == containerdAway) && d.anyContainer(func(name string) bool {
		return d.beforeStep().blockedIn(name, callPostStart) && d.tested.count(name, callPostStart) > d.kubelet.count(name, callPostStart)
	})
}

func initOOMKilled(d difference) bool {
	return d.anyContainer(func(name string) bool {
		const state = "terminated 0 OOMKilled"
		failed := d.tested["pod phase"] == "Failed" && d.tested.of(name, "state") == state
		rerun := d.kubelet.alive(name) && d.tested.followsJournal(name) && d.tested.of(name, "lastState") == state
		return d.scenario.container(name).Role == roleInit && d.kubelet.of(name, "state") == state && (failed || rerun)
	})
}

func restartedInNewSandbox(d difference) bool {
	return d.scenario.Policy == "Never" && d.did(actKillSandbox) && !d.anyContainer(d.kubelet.alive) &&
		(d.anyContainer(d.tested.alive) || d.phases("Running", "Succeeded") || d.phases("Running", "Failed")) &&
		slices.ContainsFunc(d.scenario.Containers, func(c container) bool { return c.Role != roleSidecar && d.scenario.restarts(c, 1) })
}

// finalStatusOutdated lets the kubelet's last status be from before the sandbox stopped.
func finalStatusOutdated(d difference) bool {
	const sandbox = "condition PodReadyToStartContainers"
	neverStarted := func(name string) bool {
		return strings.HasPrefix(d.kubelet.of(name, "state"), "waiting") && d.tested.of(name, "state") == lostState && d.tested.count(name, callStart) == 0
	}
	return (d.phases("Failed", "Failed") || d.phases("Succeeded", "Succeeded")) && d.kubelet[sandbox] == "True" && d.tested[sandbox] == "False" &&
		(d.is(sandbox) || d.ofContainer("state") && neverStarted(d.subject) || d.is("column Status") && d.anyContainer(neverStarted))
}

// actedOnEndedContainer is for two races: the containers of a shared PID namespace
// die an instant before or after their sandbox, and an exec probe dies with its container.
func actedOnEndedContainer(d difference) bool {
	sandboxRace := d.scenario.SharedPID && d.did(actKillSandbox)
	if d.subject == "warning" {
		return sandboxRace && d.values("", "seen") && strings.HasPrefix(d.aspect, "FailedPreStopHook ")
	}
	withoutLateHooks := func(v view) string {
		return strings.ReplaceAll(v[d.field], journalEnd+" "+string(callPreStop), journalEnd)
	}
	return d.ofContainer("journal") && (sandboxRace || d.scenario.container(d.subject).Handlers[callLiveness].Exec) &&
		withoutLateHooks(d.kubelet) == withoutLateHooks(d.tested)
}

func sandboxLostDuringInit(d difference) bool {
	return d.scenario.Policy == "Never" && d.did(actKillSandbox) && d.phases("Pending", "Failed") &&
		d.kubelet.count("main", callStart) == 0 && !d.anyContainer(d.kubelet.alive) && !d.anyContainer(d.tested.alive)
}

func sidecarsStartInVain(d difference) bool {
	stopped := func(name string) bool {
		c := d.scenario.container(name)
		return c.Role == roleInit && c.Policy == "Never" && d.kubelet.count(name, callSIGTERM) > 0
	}
	return d.did(actKillSandbox) && d.phases("Pending", "Failed") && d.anyContainer(stopped) && !d.anyContainer(d.tested.alive)
}

func stopTakenForSuccess(d difference) bool {
	return d.did(actKillSandbox) && d.scenario.Policy == "OnFailure" && d.phases("Succeeded", "Running") &&
		d.kubelet.count("main", callSIGTERM) > 0 && d.anyContainer(d.tested.alive)
}

func killedAsOrphan(d difference) bool {
	if d.scenario.Owner != ownerFile || d.step() != (step{Action: actDelete, During: agentAway}) || d.anyContainer(d.kubelet.alive) {
		return false
	}
	// No program of resizelet's has ended without a signal.
	return !d.anyContainer(func(name string) bool {
		before := d.beforeStep()
		return before.alive(name) && !d.tested.alive(name) && d.tested.count(name, callSIGTERM) == before.count(name, callSIGTERM)
	})
}

func statusRefused(d difference) bool {
	return d.scenario.Policy == "OnFailure" && d.did(actKillSandbox) && d.anyContainer(func(name string) bool {
		rerun := d.scenario.container(name).Role == roleInit && d.kubelet.alive(name) && d.tested.alive(name)
		return rerun && strings.HasPrefix(d.kubelet.of(name, "state"), "terminated 0") && !d.anyContainer(func(name string) bool {
			return d.kubelet.of(name, "journal") != d.tested.of(name, "journal")
		})
	})
}
