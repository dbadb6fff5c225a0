package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

type results struct {
	floors, kubelet, resizelet   figures
	denseKubelet, denseResizelet figures // with densePods
}

type row struct {
	measure    measure
	name, unit string
}

func (r row) with(pods int) string {
	return strings.Replace(r.name, "N pods", strconv.Itoa(pods)+" pods", 1)
}

var agentRows = []row{
	{toWatch, "patch → a watch shows it", "ms"},
	{toCgroup, "patch → cgroup", "ms"},
	{toStatus, "patch → settled status", "ms"},
	{resizeOwn, "  the agent's own CPU time in that", "ms"},
	{statusWrites, "status writes per resize", ""},
	{deferredToStatus, "a neighbour's shrink → deferred resize settled", "ms"},
	{restartToStatus, "resize with a restart → settled", "ms"},
	{createToReady, "pod created → Ready", "ms"},
	{attachedToReady, "volume attached → pod Ready", "ms"},
	{expansionToDone, "expansion asked → done", "ms"},
	{watchedExpansionToDone, "  where nodes may watch claims", "ms"},
	{createAll, "N pods created → all Ready", "ms"},
	{createAllOwn, "  the agent's own CPU time to start them", "ms"},
	{createAllBusy, "  the whole machine's", "ms"},
	{resizeAll, "N pods resized at once → all settled", "ms"},
	{resizeAllOwn, "  the agent's own CPU time to resize them", "ms"},
	{resizeAllBusy, "  the whole machine's", "ms"},
	{killToStatus, "kill -9 with N pods → next resize settled", "ms"},
	{idleCPU, "idle CPU with N pods", "millicores"},
	{idleRuntimeCPU, "containerd's idle CPU with N pods", "millicores"},
	{residentMemory, "resident memory with N pods", "MiB"},
	{anonymousMemory, "  of that not backed by a file", "MiB"},
	{busyCPU, "CPU with N pods that are busy, probed and scraped", "millicores"},
	{busyMemory, "  resident memory then", "MiB"},
	{thresholdToKernel, "Autosizer: threshold crossed → new limit in the kernel", "ms"},
	{climbKills, "Autosizer: kills in all climbs from 256Mi to 1Gi", ""},
	{climbSteps, "  resizes in one climb", ""},
	{readyToUnboosted, "Autosizer: Ready → boost ended", "ms"},
	{selectedCPU, "Autosizer: added idle CPU with N pods", "millicores"},
	{selectedMemory, "  added resident memory", "MiB"},
	{vpaFirstKills, fmt.Sprintf("VPA: kills in %d of the same climbs", vpaClimbs), ""},
	{vpaKills, "  kills of one pod until a climb fits", ""},
	{vpaToFit, "  time until then", "s"},
	{fleetStart, "Controller over the fleet: started → ready", "ms"},
	{fleetSelectAll, "  Autosizers created → all pods annotated", "s"},
	{fleetShrinkAll, "  all report a shrink → all patched", "s"},
	{fleetOwn, "  both replicas' CPU time for each", "ms"},
	{fleetBacklog, "  shrinks that wait once all have reported", ""},
	{fleetGrowBusy, "  report of growth → new spec, behind those", "ms"},
	{fleetGrowIdle, "  the same when none waits", "ms"},
	{fleetFailover, "  the same just after kill -9 of the leader", "ms"},
	{fleetIdleCPU, "  both replicas' idle CPU", "millicores"},
	{fleetMemory, "  one replica's resident memory", "MiB"},
}

var stageRows = []row{
	{stageArrive, "patch → the pod's actor has it", "ms"},
	{stageAllocate, "→ the grant is on disk", "ms"},
	{stageKernel, "→ the cgroups are written and read back", "ms"},
	{stageConfirm, "→ the runtime has confirmed", "ms"},
	{stagePublish, "→ a watch shows the status", "ms"},
}

var floorRows = []row{
	{oneWrite, "one API write → watch", "ms"},
	{twoWrites, "two API writes in a row → watch", "ms"},
	{runtimeUpdate, "one runtime update", "ms"},
	{syncedCommit, "one synced commit", "ms"},
	{runtimeRestart, "the runtime restarts a container", "ms"},
	{runtimeStart, "the runtime starts a pod", "ms"},
}

// target is the most that resizelet's median of a measure should be.
type target struct {
	measure measure
	rule    string
	limit   float64
}

func (r results) targets() []target {
	ofKubelet := func(m measure, share float64) target {
		return target{m, fmt.Sprintf("%g × kubelet", share), share * r.kubelet.median(m)}
	}
	return []target{
		{toCgroup, "1.7 × one write", 1.7 * r.floors.median(oneWrite)},
		{toStatus, "1.3 × (two writes + update)", 1.3 * (r.floors.median(twoWrites) + r.floors.median(runtimeUpdate))},
		{statusWrites, "one", 1},
		ofKubelet(deferredToStatus, 0.02),
		ofKubelet(restartToStatus, 0.1),
		ofKubelet(createToReady, 0.22),
		ofKubelet(attachedToReady, 0.3),
		ofKubelet(expansionToDone, 0.1),
		ofKubelet(createAllOwn, 0.4),
		ofKubelet(resizeAll, 0.15),
		ofKubelet(killToStatus, 0.012),
		ofKubelet(idleCPU, 0.07),
		ofKubelet(residentMemory, 0.35),
		ofKubelet(busyCPU, 0.25),
		{thresholdToKernel, "50 ms", 50},
		{climbKills, "none", 0},
		{readyToUnboosted, "1 s", 1000},
		{selectedCPU, "10 millicores", 10},
	}
}

func (r results) print(w io.Writer, pods int) error {
	var text strings.Builder
	line := func(cells ...string) { text.WriteString(strings.Join(cells, "\t") + "\n") }
	names := map[measure]string{}

	line("FLOOR", "median (p90, max)")
	for _, row := range floorRows {
		line(row.name, r.floors.summary(row))
	}
	line()
	line("MEASURE", "kubelet", "resizelet", "ratio")
	for _, row := range agentRows {
		if len(r.kubelet[row.measure])+len(r.resizelet[row.measure]) > 0 {
			names[row.measure] = row.with(pods)
			line(names[row.measure], r.kubelet.summary(row), r.resizelet.summary(row), number(r.resizelet.median(row.measure)/r.kubelet.median(row.measure)))
		}
	}
	if len(r.denseKubelet)+len(r.denseResizelet) > 0 {
		line()
		line(fmt.Sprintf("WITH %d PODS", densePods), "kubelet", "resizelet", "ratio", fmt.Sprintf("resizelet's for each pod ÷ that with %d", pods))
	}
	for _, row := range agentRows {
		if m := row.measure; len(r.denseKubelet[m])+len(r.denseResizelet[m]) > 0 {
			own := r.denseResizelet.median(m)
			line(row.with(densePods), r.denseKubelet.summary(row), r.denseResizelet.summary(row), number(own/r.denseKubelet.median(m)),
				number(own/densePods/(r.resizelet.median(m)/float64(pods))))
		}
	}
	if len(r.resizelet[stageArrive]) > 0 {
		line()
		line("STAGE OF A RESIZE", "", "resizelet")
		for _, row := range stageRows {
			line(row.name, "", r.resizelet.summary(row))
		}
	}
	if len(r.resizelet) > 0 {
		line()
		line("TARGET", "at most", "", "resizelet", "")
	}
	for _, target := range r.targets() {
		if got := r.resizelet.median(target.measure); !math.IsNaN(got + target.limit) {
			verdict := "met"
			if got > target.limit {
				verdict = "MISSED"
			}
			line(names[target.measure], target.rule, "= "+number(target.limit), number(got), verdict)
		}
	}
	if share := r.floors.median(syncedCommit) / r.resizelet.median(toCgroup); !math.IsNaN(share) {
		line()
		line(fmt.Sprintf("One synced commit is %.0f%% of resizelet's time to the cgroup.", 100*share))
	}

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}

func (f figures) summary(row row) string {
	median := strings.TrimSpace(number(f.median(row.measure)) + " " + row.unit)
	switch len(f[row.measure]) {
	case 0:
		return "-"
	case 1:
		return median
	default:
		return fmt.Sprintf("%s (%s, %s)", median, number(f.quantile(row.measure, 0.9)), number(f.quantile(row.measure, 1)))
	}
}

// number shows about three digits, and never an exponent.
func number(x float64) string {
	if math.IsNaN(x) {
		return "-"
	}
	decimals := 0
	for limit := 100.0; x < limit && decimals < 3; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}
