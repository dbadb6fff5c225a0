package parity

import (
	"slices"
	"strconv"
	"strings"
)

// difference is a field that two transcripts disagree on after a step.
type difference struct {
	scenario        scenario
	field           field
	subject, aspect string  // of the field
	kubelet, tested view    // after the step
	history         []entry // the kubelet's, up to and with the step
}

// values reports whether the field's two values start with these words. An empty one must be empty.
func (d difference) values(kubelet, tested string) bool {
	starts := func(value, words string) bool {
		return value == words || words != "" && strings.HasPrefix(value, words+" ")
	}
	return starts(d.kubelet[d.field], kubelet) && starts(d.tested[d.field], tested)
}

func (d difference) phases(kubelet, tested string) bool {
	return d.kubelet["pod phase"] == kubelet && d.tested["pod phase"] == tested
}

func (d difference) is(fields ...field) bool { return slices.Contains(fields, d.field) }

func (d difference) ofContainer(aspects ...string) bool {
	return slices.Contains(aspects, d.aspect) && slices.Contains(containersIn(d.kubelet, d.tested), d.subject)
}

func (d difference) ofContainerStatus() bool {
	return d.ofContainer("state", "lastState", "restarts", "ready", "started", "image", "size", "device")
}

// ofReadiness reports whether the field is one of the two conditions that sum up the containers.
func (d difference) ofReadiness() bool { return d.is("condition Ready", "condition ContainersReady") }

func (d difference) anyContainer(match func(name string) bool) bool {
	return slices.ContainsFunc(containersIn(d.kubelet, d.tested), match)
}

func (d difference) step() step { return d.history[len(d.history)-1].Step }

func (d difference) did(actions ...action) bool {
	return slices.ContainsFunc(d.history, func(e entry) bool { return slices.Contains(actions, e.Step.Action) })
}

func (d difference) had(kind outage) bool {
	return slices.ContainsFunc(d.history, func(e entry) bool { return e.Step.During == kind })
}

func (d difference) evicted() bool { return d.had(nodePressure) || d.did(actFillEmptyDir) }

// before is the kubelet's view just before the first step that matches.
func (d difference) before(match func(step) bool) view {
	if i := slices.IndexFunc(d.history, func(e entry) bool { return match(e.Step) }); i > 0 {
		return d.history[i-1].View
	}
	return nil
}

func (d difference) beforeStep() view {
	if len(d.history) < 2 {
		return nil
	}
	return d.history[len(d.history)-2].View
}

func containersIn(views ...view) (names []string) {
	for _, f := range fieldsOf(views...) {
		if name, aspect := f.split(); aspect == "state" || aspect == "journal" {
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}

func (v view) of(subject, aspect string) string { return v[fieldOf(subject, aspect)] }

func (v view) blockedIn(name string, what call) bool {
	return slices.Contains(strings.Fields(v.of(name, "blocked")), string(what))
}

func (v view) anyBlocked() bool {
	return slices.ContainsFunc(containersIn(v), func(name string) bool { return v.of(name, "blocked") != "" })
}

func (v view) journal(name string) []string { return strings.Fields(v.of(name, "journal")) }

func (v view) count(name string, what call) int {
	return len(slices.DeleteFunc(v.journal(name), func(line string) bool { return line != string(what) }))
}

func (v view) alive(name string) bool { return v.count(name, callStart) > v.count(name, journalEnd) }

// followsJournal reports whether a container's state and restart count are those
// of its latest run. A run shows only once its postStart hook has ended.
func (v view) followsJournal(name string) bool {
	state, runs := v.of(name, "state"), v.count(name, callStart)
	latest := v.of(name, "restarts") == strconv.Itoa(runs-1)
	switch {
	case v.blockedIn(name, callPostStart):
		return state == "waiting ContainerCreating" || state == "waiting PodInitializing"
	case v.alive(name):
		return state == "running" && latest
	}
	notBegun := (state == "waiting ContainerCreating" || state == "waiting PodInitializing") && v.of(name, "lastState") == ""
	return state != "" && state != "running" && (runs == 0 || latest && !notBegun)
}
