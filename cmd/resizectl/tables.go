package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/store/record"
)

func ago(t time.Time) string { return report.Age(time.Since(t)) }

func printNode(w io.Writer, n report.Node) {
	row(w, fmt.Sprintf("%s runs resizelet %s, up %s", n.Name, n.Version, ago(n.Started)))
	if !n.PausedSince.IsZero() {
		row(w, fmt.Sprintf("Resizes have been PAUSED for %s; `resizectl resume` ends that.", ago(n.PausedSince)))
	}
	row(w)
	if n.Starting {
		row(w, "It is waiting for the container runtime.")
	} else {
		row(w, "", "", "ALLOCATABLE", "HELD", "FREE")
		row(w, "cpu", bar(n.Reserved.MilliCPU, n.Allocatable.MilliCPU), report.CPU(n.Allocatable.MilliCPU), report.CPU(n.Reserved.MilliCPU), report.CPU(n.Free.MilliCPU))
		row(w, "memory", bar(n.Reserved.Memory, n.Allocatable.Memory), report.Memory(n.Allocatable.Memory), report.Memory(n.Reserved.Memory), report.Memory(n.Free.Memory))
		row(w)
		row(w, fmt.Sprintf("Pods: %d. Resizes waiting: %d, in progress: %d.", n.Pods, n.Waiting, n.InProgress))
		if n.SharedCPUs != "" {
			row(w, "Shared CPUs: "+n.SharedCPUs+".")
		}
		printAssigned(w, n.Assigned)
	}
	row(w)
	row(w, "runtime", health(n.Runtime))
	row(w, "api", health(n.API))
	row(w, "store", health(n.Store))
	row(w, "settings", health(n.Settings))
	if len(n.NeedRestart) > 0 {
		row(w, "", "changed, and applied at the next restart: "+strings.Join(n.NeedRestart, ", "))
	}
}

func printAssigned(w io.Writer, all []report.Assignment) {
	if len(all) == 0 {
		return
	}
	row(w)
	row(w, "POD", "CONTAINER", "EXCLUSIVE CPUS", "MEMORY NODES", "DEVICES")
	for _, a := range all {
		var devices []string
		for _, name := range slices.Sorted(maps.Keys(a.Devices)) {
			devices = append(devices, name+"="+strings.Join(a.Devices[name], ","))
		}
		row(w, a.String(), a.Container, cmp.Or(a.CPUs, "-"), cmp.Or(a.MemoryNodes, "-"), cmp.Or(strings.Join(devices, " "), "-"))
	}
}

func bar(reserved, all int64) string {
	const width = 30
	share := float64(reserved) / float64(max(all, 1))
	filled := min(int(share*width+0.5), width)
	return fmt.Sprintf("[%s%s] %3.0f%%", strings.Repeat("#", filled), strings.Repeat(".", width-filled), 100*share)
}

func health(h report.Health) string {
	switch {
	case h.OK:
		return "ok"
	case h.Since.IsZero():
		return h.Error
	}
	return fmt.Sprintf("FAILING for %s: %s", ago(h.Since), h.Error)
}

func printPods(w io.Writer, pods []report.Pod) {
	if len(pods) == 0 {
		row(w, "This node has no pods.")
		return
	}
	row(w, "POD", "STATE", "CONTAINER", "RESOURCE", "DESIRED", "ALLOCATED", "ACTUATED", "USAGE")
	for _, pod := range pods {
		name, state := pod.String(), string(pod.State)
		if len(pod.Unsupported) > 0 {
			state += ",Unsupported"
		}
		for _, cells := range sizeRows(pod) {
			row(w, append([]string{name, state}, cells...)...)
			name, state = "", ""
		}
	}
}

// sizeRows has two rows for each container, with sizes as request:limit.
func sizeRows(pod report.Pod) (rows [][]string) {
	for _, c := range pod.Containers {
		cpu, memory := []string{c.Name, "cpu"}, []string{"", "memory"}
		for _, size := range []*report.Size{&c.Desired, c.Allocated, c.Actuated} {
			if size == nil {
				cpu, memory = append(cpu, "-"), append(memory, "-")
				continue
			}
			cpu = append(cpu, pair(report.CPU, size.Requests.MilliCPU, size.Limits.MilliCPU))
			memory = append(memory, pair(report.Memory, size.Requests.Memory, size.Limits.Memory))
		}
		if u := c.Usage; u != nil {
			used := report.CPU(u.MilliCPU)
			if u.ThrottledPeriods > 0 {
				used += fmt.Sprintf(" (throttled in %d%% of periods)", 100*u.ThrottledPeriods/max(u.Periods, 1))
			}
			cpu, memory = append(cpu, used), append(memory, report.Memory(u.Memory))
		} else {
			cpu, memory = append(cpu, "-"), append(memory, "-")
		}
		rows = append(rows, cpu, memory)
	}
	return rows
}

func pair(spell func(int64) string, request, limit int64) string {
	side := func(n int64) string {
		if n == 0 {
			return "-"
		}
		return spell(n)
	}
	return side(request) + ":" + side(limit)
}

func printQueue(w io.Writer, queue []report.Waiting) {
	if len(queue) == 0 {
		row(w, "No resize is waiting.")
		return
	}
	row(w, "#", "POD", "STATE", "PRIORITY", "QOS", "WANTS", "LACKS", "WAITING")
	for i, q := range queue {
		row(w, strconv.Itoa(i+1), q.String(), string(q.State), fmt.Sprint(q.Priority), q.QOS, q.Wants.String(), q.Lacks.String(), ago(q.Since))
	}
}

func printExplanation(w io.Writer, e report.Explanation) {
	row(w, fmt.Sprintf("%s: %s", e.Name, e.State))
	row(w)
	for _, sentence := range e.Sentences {
		row(w, sentence)
	}
	row(w)
	row(w, "CONTAINER", "RESOURCE", "DESIRED", "ALLOCATED", "ACTUATED", "USAGE")
	for _, cells := range sizeRows(e.Pod) {
		row(w, cells...)
	}
	printAssigned(w, e.Assigned)
	for _, t := range e.Resizes {
		row(w)
		row(w, fmt.Sprintf("Generation %d, seen %s: %s", t.Generation, t.Seen.Local().Format(time.DateTime+".000"), outcome(t)))
		for _, detail := range []string{changes(t), stages(t), t.Error} {
			if detail != "" {
				row(w, "  "+detail)
			}
		}
	}
}

func outcome(t report.Timeline) string {
	words := []string{cmp.Or(string(t.Result), "under way")}
	if t.Waited != "" {
		words = append(words, "was "+string(t.Waited))
	}
	if t.Blocked {
		words = append(words, "was held by memory in use")
	}
	if t.Restarted {
		words = append(words, "with a restart")
	}
	return strings.Join(words, ", ")
}

func changes(t report.Timeline) string {
	all := make([]string, len(t.Changes))
	for i, c := range t.Changes {
		all[i] = c.String()
	}
	return strings.Join(all, ", ")
}

func stages(t report.Timeline) string {
	var all []string
	var total float64
	for _, s := range t.Stages {
		all, total = append(all, fmt.Sprintf("%s %.1f ms", s.Name, s.Milliseconds)), total+s.Milliseconds
	}
	if t.Result == record.Completed && len(all) > 1 {
		return fmt.Sprintf("%s = %.1f ms", strings.Join(all, " + "), total)
	}
	return strings.Join(all, " + ")
}

func printEvent(w io.Writer, e report.Event) {
	word, detail := string(e.Transition), ""
	switch e.Transition {
	case record.Patched:
		detail = changes(e.Timeline)
	case record.Ended:
		word, detail = string(e.Result), stages(e.Timeline)
	case record.Failing:
		detail = e.Error
	case record.WasDeferred, record.WasInfeasible, record.WasGranted, record.WasBlocked:
	}
	row(w, e.Time.Local().Format("15:04:05.000"), e.String(), fmt.Sprintf("generation %d", e.Generation), fmt.Sprintf("%-10s", word), detail)
}
