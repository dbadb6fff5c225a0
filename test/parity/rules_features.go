package parity

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// These rules are about volumes, devices and resize hooks.

// toldOfResize lets the hook of a resized pod run, with the limit that is in force.
func toldOfResize(d difference) bool {
	if name, failed := strings.CutPrefix(string(d.field), "warning FailedResizeHook "); failed {
		return d.values("", "seen") && d.scenario.container(name).Handlers[callResize].Reply == fails
	}
	bytes, err := strconv.Atoi(d.tested[d.field])
	return d.ofContainer("told") && err == nil && d.kubelet[d.field] == "" && (d.did(actResize) || d.had(agentAway)) &&
		strings.Contains(d.tested.of(d.subject, "size"), fmt.Sprintf(" memory=%dMi ", bytes>>20))
}

func preparedAlongside(d difference) bool {
	waits := d.scenario.Fault == driverLate || d.scenario.Fault == stageFails || d.scenario.Fault == publishFails
	return d.is("claim prepared") && d.values("", "true") && waits && !d.did(actProvide) && d.phases("Pending", "Pending")
}

func neverStagedInUse(d difference) bool {
	return d.is("volume uses") && d.kubelet[d.field] == "inUse" && d.tested[d.field] == "" &&
		d.scenario.Fault == driverLate && !d.did(actProvide) && d.phases("Failed", "Failed")
}

func initDeviceShown(d difference) bool {
	return d.ofContainer("device") && d.values("", "Healthy") && d.scenario.container(d.subject).Role != roleRegular
}

func deviceFreedEarly(d difference) bool {
	shown := d.before(func(s step) bool { return s.Action == actDelete })[d.field]
	return d.scenario.Owner == ownerFile && d.ofContainer("device") && shown != "" && d.values("", shown) && d.tested.alive(d.subject)
}

func volumePullBlamedOnPod(d difference) bool {
	return d.is("warning Failed pod", "warning BackOff pod") && d.values("seen", "") &&
		slices.ContainsFunc(d.scenario.Containers, func(c container) bool { return c.Lacks == volumeImage })
}

func deferredForDevice(d difference) bool {
	const pending = "condition PodResizePending"
	return d.did(actFailDevice) && d.step().Action == actResize && d.kubelet[pending] == "True Deferred" && d.tested[pending] == ""
}
