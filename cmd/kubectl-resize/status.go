package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/resizelet/resizelet/actors/core/api/keepapi"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// unanswered is the state of a pod whose node has not seen its spec, which no node can report itself.
const unanswered report.State = "Unanswered"

// podStatus is where a pod's sizes stand, as far as the API shows.
type podStatus struct {
	Name       string           `json:"name"`
	Node       string           `json:"node,omitempty"`
	State      report.State     `json:"state"`
	Since      metav1.Time      `json:"since,omitzero"`
	Messages   []string         `json:"messages,omitempty"`
	Containers []containerSizes `json:"containers"`
}

// containerSizes has no allocated size before the pod is admitted, and no actuated one unless the container runs.
type containerSizes struct {
	Name      string                   `json:"name"`
	Desired   *v1.ResourceRequirements `json:"desired"`
	Allocated *v1.ResourceRequirements `json:"allocated,omitempty"`
	Actuated  *v1.ResourceRequirements `json:"actuated,omitempty"`
}

type workloadStatus struct {
	Kind  kind          `json:"kind"`
	Name  string        `json:"name"`
	Kept  keepapi.Sizes `json:"kept,omitempty"`
	Error string        `json:"error,omitempty"`
}

// status shows the three sizes of each pod, and what keeps them apart.
func (c *client) status(ctx context.Context, o *options, out *output) error {
	ctx, cancel := o.withTimeout(ctx)
	defer cancel()
	found, err := c.find(ctx, o)
	if err != nil {
		return err
	}
	for _, w := range found.workloads {
		s := workloadStatus{Kind: w.kind, Name: w.name}
		future := "its template's size"
		if s.Kept, err = w.kept(); err != nil {
			s.Error, future = err.Error(), future+": "+err.Error()
		} else if len(s.Kept) > 0 {
			future = "the kept size " + spellKept(s.Kept) + ", which --forget removes"
		}
		out.document.Workloads = append(out.document.Workloads, s)
		out.line("%s has %s. Future pods start at %s.", w.target, count(len(w.pods), "pod"), future)
	}
	for i := range found.pods {
		s := statusOf(&found.pods[i], c.warnings(ctx, &found.pods[i]))
		out.document.Pods = append(out.document.Pods, s)
		if i+len(found.workloads) > 0 {
			out.line("")
		}
		s.print(out.printer)
	}
	return nil
}

// warnings returns the Warning events of a pod with a resize in progress. A user who
// may not list events gets the rest of the answer.
func (c *client) warnings(ctx context.Context, pod *v1.Pod) []v1.Event {
	if condition(pod, v1.PodResizeInProgress) == nil {
		return nil
	}
	selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": v1.EventTypeWarning}
	list, err := c.events.List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil
	}
	return list.Items
}

func statusOf(pod *v1.Pod, warnings []v1.Event) podStatus {
	s := podStatus{Name: pod.Name, Node: pod.Spec.NodeName, State: report.Settled}
	allocated, _, admitted := resources.Reported(pod)
	for i, c := range resources.Of(pod).Containers {
		size := func(z resources.Size) *v1.ResourceRequirements {
			return new(z.Only(c.Size).Onto(v1.ResourceRequirements{}))
		}
		sizes := containerSizes{Name: c.Name, Desired: size(c.Size)}
		if admitted {
			sizes.Allocated = size(allocated.Containers[i].Size)
		}
		if status := containerStatus(pod, c.Name); status.State.Running != nil && status.Resources != nil {
			sizes.Actuated = size(resources.SizeOf(*status.Resources))
		}
		s.Containers = append(s.Containers, sizes)
	}
	switch {
	case podutil.IsTerminal(pod.Status.Phase):
		s.State = report.Ended
	case pod.Spec.NodeName == "":
		s.State, s.Messages = report.NotAdmitted, []string{"The pod has no node yet, and is scheduled at its desired size."}
	case !admitted:
		s.State, s.Messages = report.NotAdmitted, []string{fmt.Sprintf("Node %s has not admitted the pod.", pod.Spec.NodeName)}
	default:
		s.explain(pod, warnings)
	}
	return s
}

// explain goes from the oldest resize to the newest, whose state is the pod's.
func (s *podStatus) explain(pod *v1.Pod, warnings []v1.Event) {
	say := func(state report.State, since metav1.Time, messages ...string) {
		s.State, s.Since, s.Messages = state, since, append(s.Messages, messages...)
	}
	if progress := condition(pod, v1.PodResizeInProgress); progress != nil {
		switch cause := heldBy(progress, warnings); {
		case progress.Reason == v1.PodReasonError:
			say(report.Failing, progress.LastTransitionTime, "The allocated size cannot be applied: "+withUnits(progress.Message))
		case cause != "":
			say(report.Held, progress.LastTransitionTime, "The allocated size is held: "+withUnits(cause))
		default:
			say(report.InProgress, progress.LastTransitionTime, "The node is applying the allocated size.")
		}
	}
	if pending := condition(pod, v1.PodResizePending); pending != nil {
		say(report.State(pending.Reason), pending.LastTransitionTime, withUnits(pending.Message))
		if all := ungrantedOf(pod); len(all) > 1 {
			s.Messages = append(s.Messages, "A pod's size is granted whole, so all of these wait: "+join(all)+".")
		}
	}
	if observed := pod.Status.ObservedGeneration; observed > 0 && observed < pod.Generation {
		say(unanswered, metav1.Time{}, fmt.Sprintf("Node %s has not answered generation %d.", pod.Spec.NodeName, pod.Generation))
	}
}

// heldBy finds the cause of a held resize. It is only in an event, since an autoscaler
// would evict a pod whose condition showed an error.
func heldBy(progress *v1.PodCondition, warnings []v1.Event) (cause string) {
	slices.SortFunc(warnings, func(a, b v1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, event := range warnings {
		var summary struct {
			Generation int64  `json:"generation"`
			Error      string `json:"error"`
		}
		_, text, held := strings.Cut(event.Message, "Pod resize held: ")
		if held && json.Unmarshal([]byte(text), &summary) == nil && summary.Generation >= progress.ObservedGeneration {
			cause = summary.Error
		}
	}
	return cause
}

func (s *podStatus) print(p printer) {
	age := ""
	if !s.Since.IsZero() {
		age = " for " + report.Age(time.Since(s.Since.Time))
	}
	p.line("%s %s%s", target{kindPod, s.Name}, s.State, age)
	for _, message := range s.Messages {
		p.line("  %s", message)
	}
	table := tabwriter.NewWriter(p.to, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "  CONTAINER\tRESOURCE\tDESIRED\tALLOCATED\tACTUATED")
	for _, c := range s.Containers {
		for _, r := range resources.All {
			row := []string{"  " + printable(c.Name), r.String()}
			for _, size := range []*v1.ResourceRequirements{c.Desired, c.Allocated, c.Actuated} {
				cell := "-"
				if size != nil {
					cell = spell(r, resources.SizeOf(*size)[r])
				}
				row = append(row, cell)
			}
			_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
		}
	}
	_ = table.Flush() // like every write to the terminal
}
