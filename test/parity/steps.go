package parity

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// step is one thing that happens to a pod.
type step struct {
	Action    action
	Container string `json:",omitempty"`
	Call      call   `json:",omitempty"`
	ExitCode  int    `json:",omitempty"`
	Shrinks   bool   `json:",omitempty"`
	During    outage `json:",omitempty"`
}

type action string

const (
	actNothing      action = "nothing"
	actCreate       action = "create"
	actProvide      action = "provide"
	actUnblock      action = "unblock"
	actExit         action = "exit"
	actCrashAgain   action = "crashAgain" // an exit that is looked at during its back-off
	actOOM          action = "oom"
	actChildOOM     action = "childOOM"
	actFailProbe    action = "failProbe"
	actPassProbe    action = "passProbe"
	actFailDevice   action = "failDevice"
	actKillSandbox  action = "killSandbox"
	actResize       action = "resize"
	actResizeTooFar action = "resizeBeyondTheNode"
	actSetImage     action = "setImage"
	actDebug        action = "debug"
	actDeadline     action = "activeDeadline"
	actFillEmptyDir action = "overfillEmptyDir"
	actEvict        action = "evictByAPI"
	actDeleteMirror action = "deleteMirrorPod"
	actDelete       action = "delete"
)

func (s step) String() string {
	words := []string{string(s.Action), s.Container, string(s.Call)}
	if s.Action == actExit {
		words = append(words, strconv.Itoa(s.ExitCode))
	}
	if s.Shrinks {
		words = append(words, "down")
	}
	if s.During != noOutage {
		words = append(words, "during", string(s.During))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// maxSteps ends a scenario that an agent keeps going round in circles.
const maxSteps = 30

// author draws a scenario's steps: it lets the pod advance, disturbs it so many
// times on the way, and deletes it.
type author struct {
	dice
	disturbances int
	outage       outage
}

func newAuthor(s scenario) *author { return &author{newDice(s.Seed, 2), s.Disturbances, s.Outage} }

// steps draws each step from the state that the last has led to.
func (a *author) steps(now func() state) iter.Seq[step] {
	return func(yield func(step) bool) {
		for {
			if next, ok := a.next(now()); !ok || !yield(next) {
				return
			}
		}
	}
}

func (a *author) next(s state) (_ step, ok bool) {
	if len(s.steps) == 0 {
		return step{Action: actCreate}, true
	}
	if s.removed() && !s.faulty() || len(s.steps) >= maxSteps {
		return step{}, false
	}
	last := s.steps[len(s.steps)-1]
	if last.Action == actCrashAgain {
		return step{Action: actNothing}, true
	}
	if s.restartedAfter(last) && !s.did(actCrashAgain) && a.percent(50) {
		return step{Action: actCrashAgain, Container: last.Container, ExitCode: 1}, true
	}
	advances, disturbances := s.advances(), s.disturbances()
	if a.outage != noOutage && a.disturbances <= 1 && (len(advances) == 0 || a.percent(40)) {
		return a.duringOutage(s, slices.Concat(advances, disturbances)), true
	}
	spare := a.disturbances > 1 || a.disturbances == 1 && a.outage == noOutage
	if spare && len(disturbances) > 0 && (len(advances) == 0 || a.percent(30)) {
		a.disturbances--
		return oneOf(a.dice, disturbances...), true
	}
	switch {
	case len(advances) > 0:
		return oneOf(a.dice, advances...), true
	case s.deleted():
		return step{}, false
	}
	return step{Action: actDelete}, true
}

func (a *author) duringOutage(s state, choices []step) step {
	choices = slices.DeleteFunc(choices, func(choice step) bool {
		// These need containerd, or rest on an event that it would miss.
		needsRuntime := choice.Action == actProvide || choice.Action == actOOM || choice.Action == actChildOOM
		return a.outage == containerdAway && needsRuntime
	})
	chosen := step{Action: actNothing}
	if len(choices) > 0 && a.outage != nodePressure && (!s.anyBlocked() || a.percent(50)) && a.percent(85) {
		chosen = oneOf(a.dice, choices...)
	}
	chosen.During, a.outage, a.disturbances = a.outage, noOutage, 0
	return chosen
}

// restartedAfter reports whether the step made a container crash, and it runs again.
func (s state) restartedAfter(last step) bool {
	p := s.programs[last.Container]
	crashed := last.Action == actOOM || last.Action == actExit && last.ExitCode == 1
	return crashed && last.During == noOutage && s.scenario.Owner != ownerFile && p.alive() && !s.anyBlocked() && !s.ending()
}

// advances are the steps that the pod waits for.
func (s state) advances() (steps []step) {
	if s.faulty() {
		return []step{{Action: actProvide}}
	}
	for _, c := range s.containers() {
		p := s.programs[c.Name]
		switch {
		case !p.blocked() && s.anyBlocked():
		case s.unstartable(c) && !s.ending() && (c.Lacks != validImageName || s.scenario.Owner != ownerFile):
			steps = append(steps, step{Action: actProvide, Container: c.Name})
		case p.blocked() && p.blockedIn[0] != callSIGTERM:
			steps = append(steps, step{Action: actUnblock, Container: c.Name, Call: p.blockedIn[0]})
		case p.blocked(), p.alive() && c.Role == roleInit:
			steps = append(steps, step{Action: actExit, Container: c.Name})
		case slices.Contains(p.failing, callStartup) && !p.stopDue:
			steps = append(steps, step{Action: actPassProbe, Container: c.Name, Call: callStartup})
		}
	}
	return steps
}

// disturbances are the other steps that apply now. A step that is listed twice is twice as likely.
func (s state) disturbances() (steps []step) {
	if s.pod == nil || s.took(func(past step) bool { return past.During == nodePressure }) {
		return nil
	}
	add := func(times int, applies bool, choice step) {
		if applies {
			steps = append(steps, slices.Repeat([]step{choice}, times)...)
		}
	}
	// While a hook, a stop or a wait for a volume goes on, the kubelet would only put off what a step asks for.
	static, active := s.scenario.Owner == ownerFile, !s.ending() && !s.anyBlocked() && (!s.faulty() || s.scenario.Fault == prepareFails)
	for _, c := range s.containers() {
		p := s.programs[c.Name]
		on := func(what action, which call) step { return step{Action: what, Container: c.Name, Call: which} }
		exit := func(code int) step { return step{Action: actExit, Container: c.Name, ExitCode: code} }
		if !active && !s.ending() && !p.blocked() {
			continue
		}
		sized := c.Role != roleEphemeral
		add(2, p.alive() && c.Role != roleInit, exit(0))
		add(2, p.alive(), exit(1))
		add(3, p.alive() && c.RestartRule, exit(ruleExitCode))
		add(1, p.alive() && sized, on(actOOM, ""))
		add(2, p.alive() && c.Role == roleInit, on(actChildOOM, ""))
		if !active || !sized || p.stopDue {
			continue
		}
		probed := p.alive() && !p.blocked() && !slices.Contains(p.failing, callStartup)
		add(5, probed && c.has(callLiveness), on(actFailProbe, callLiveness))
		add(3, probed && c.has(callReadiness) && len(p.failing) == 0, on(actFailProbe, callReadiness))
		add(3, slices.Contains(p.failing, callReadiness), on(actPassProbe, callReadiness))
		add(6, p.alive() && deviceOf(cluster.Status(s.pod, c.Name)).ResourceID != "" && !s.did(actFailDevice), on(actFailDevice, ""))
		// The 1.34 apiserver refuses to resize a pod with a claim.
		resizable := !static && c.Role != roleInit && !s.did(actResizeTooFar) && s.scenario.Device != claimedDevice
		add(3, resizable, on(actResize, ""))
		add(6, resizable && c.has(callResize), on(actResize, ""))
		add(9, resizable && c.has(callResize), step{Action: actResize, Container: c.Name, Shrinks: true})
		add(1, resizable && c.Name == "main", on(actResizeTooFar, ""))
		add(1, !static && c.Lacks == "" && !s.did(actSetImage), on(actSetImage, ""))
	}
	debugged := len(s.pod.Spec.EphemeralContainers)
	add(3, active && s.anyAlive(), step{Action: actKillSandbox})
	add(3+6*debugged, active && !static && debugged < 2, step{Action: actDebug, Container: "debug" + strconv.Itoa(debugged+1)})
	add(9, active && debugged > 0 && s.anyAlive(), step{Action: actKillSandbox})
	add(2, active && !static, step{Action: actDeadline})
	add(2, active && !static && s.stopsQuickly(), step{Action: actFillEmptyDir})
	add(1, !s.deleted() && !static && s.pod.Status.Phase != v1.PodFailed, step{Action: actEvict})
	add(3, active && static, step{Action: actDeleteMirror})
	add(3, !s.deleted(), step{Action: actDelete})
	return steps
}

// stopsQuickly reports whether an eviction's grace period of a second would race with nothing.
func (s state) stopsQuickly() bool {
	return s.anyAlive() && !s.anyBlocked() && !slices.ContainsFunc(s.containers(), func(c container) bool {
		return c.Handlers[callPreStop].Exec || c.Handlers[callPreStop].Reply == blocks
	})
}
