package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

func showRequests(r resources.Requests) string {
	return fmt.Sprintf("%dm/%.1fMi", r[resources.CPU], float64(r[resources.Memory])/mebi)
}

func showSizes(all resources.Pod) string {
	var parts []string
	for _, c := range all.Containers {
		parts = append(parts, fmt.Sprintf("%s[%s]", c.Name, c.Size))
	}
	if all.PodLevel != (resources.Size{}) {
		parts = append(parts, fmt.Sprintf("pod[%s]", all.PodLevel))
	}
	return strings.Join(parts, " ")
}

func showSpec(pod *v1.Pod) string {
	all := resources.Of(pod)
	text := fmt.Sprintf("%s, restart %s", showSizes(all), pod.Spec.RestartPolicy)
	for i, c := range all.Containers {
		for _, r := range resources.All {
			if restartsOn(resources.Spec(pod, i), r) {
				text += fmt.Sprintf(", %s restarts on %s", c.Name, r)
			}
		}
	}
	return text
}

func showRequest(c ledger.Request) string {
	text := fmt.Sprintf("%s, request %d, in force %s", [...]string{"staying", "leaving", "finished", "gone"}[c.Stage], c.ID, showRequests(c.Actuated))
	if c.Grant != nil {
		text += fmt.Sprintf(" under generation %d", c.Grant.Generation)
	}
	return text
}

func showDecision(a ledger.Decision) string {
	result := [...]string{"unjudged", "granted", "deferred", "infeasible", "refused", "unstored"}[a.Result]
	if a.Preempted {
		result += " and preempted"
	}
	return fmt.Sprintf("request %d, generation %d, is %s", a.RequestID, a.Generation, result)
}

func showChange(c record.Change) string {
	switch a := c.Allocation; {
	case a != nil:
		return fmt.Sprintf("allocation of generation %d, holding %s", a.Generation, showRequests(resources.Requests{a.ReservedCPU, a.ReservedMemory}))
	case c.Progress != nil:
		return "progress" + showProgress(*c.Progress)
	case c.Drop == record.DropAll:
		return "no record"
	}
	return "no allocation"
}

func showProgress(p record.Progress) (text string) {
	for _, name := range slices.Sorted(maps.Keys(p.Containers)) {
		c := p.Containers[name]
		text += fmt.Sprintf(" %s[%s]%s", c.ID, resources.StoredSize(c.Actuated), c.Restart)
	}
	if p.Termination != nil {
		text += " ending " + string(p.Termination.Phase)
	}
	return text
}

func showStep(step op.Step) string {
	detail := step.Key().Of
	if _, write := step.(op.Write); write && detail == "" {
		detail = "pod"
	}
	switch s := step.(type) {
	case op.Start:
		detail += fmt.Sprintf(" attempt %d at %s", s.Attempt, s.Size)
	case op.Write:
		detail += fmt.Sprintf(" %s of %s", s.Resource, s.Size)
	case op.Update:
		detail += " to " + s.Size.String()
	case op.ResizeHook:
		detail += " with " + s.Size.String()
	case op.CreateCgroup:
		detail = s.Size.String()
	case op.SampleMemory:
		detail += fmt.Sprintf(" under %d", s.Limit)
	}
	return strings.TrimSpace(strings.TrimPrefix(fmt.Sprintf("%T %s", step, detail), "op."))
}

func showOutcome(o op.Outcome) string {
	text := showStep(o.Step)
	if f := o.Failure; f != nil {
		text += fmt.Sprintf(": %s %s", [...]string{"FAILED", "UNREACHABLE", "UNKNOWN", "GONE", "UNPROVEN", "IN USE"}[f.Class], f.Message)
	}
	for _, r := range o.Containers {
		text += fmt.Sprintf(" (%s %s)", r.ID, [...]string{"created", "running", "exited"}[r.State])
	}
	return text
}

func showStatus(s *v1.PodStatus) string {
	text := fmt.Sprintf("%s%s, generation %d", s.Phase, s.Reason, s.ObservedGeneration)
	for _, c := range statuses(s) {
		state := "running"
		switch {
		case c.State.Waiting != nil:
			state = c.State.Waiting.Reason
		case c.State.Terminated != nil:
			state = fmt.Sprint("exited ", c.State.Terminated.ExitCode)
		case c.Ready:
			state = "ready"
		}
		text += fmt.Sprintf("; %s%s %s [%s]", c.Name, strings.TrimPrefix(c.ContainerID, "sim://"+c.Name), state, resources.SizeOf(*c.Resources))
	}
	return text + showConditions(s)
}

func showConditions(s *v1.PodStatus) (text string) {
	for _, kind := range []v1.PodConditionType{v1.PodResizePending, v1.PodResizeInProgress} {
		if c := condition(s, kind); c != nil {
			text += strings.TrimSpace(fmt.Sprintf("; %s(%d) %s", strings.TrimPrefix(string(kind), "PodResize"), c.ObservedGeneration, c.Reason))
		}
	}
	return text
}
