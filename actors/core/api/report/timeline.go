package report

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/store/record"
)

// Timeline is one resize, stage by stage.
type Timeline struct {
	Generation int64     `json:"generation"`
	Seen       time.Time `json:"seen"`
	Changes    []Change  `json:"changes"`
	// Stages are those that are over.
	Stages []Stage `json:"stages"`
	// Result is empty while the resize is under way.
	Result    record.Result `json:"result,omitempty"`
	Waited    record.Wait   `json:"waited,omitempty"`
	Blocked   bool          `json:"held,omitempty"`
	Restarted bool          `json:"restarted,omitempty"`
	Error     string        `json:"error,omitempty"`
}

// Event is one transition of a resize, as a watch streams it.
type Event struct {
	Time time.Time `json:"time"`
	Name
	Transition record.Transition `json:"turn"`
	Timeline
}

// Stage is a stretch of a resize.
type Stage struct {
	Name         StageName `json:"name"`
	Milliseconds float64   `json:"milliseconds"`
}

// StageName is a stretch that every resize passes through. It begins with
// Allocate or with Wait.
type StageName string

const (
	Allocate StageName = "allocate" // until the grant is on disk
	Wait     StageName = "wait"     // the same, for a resize that was Deferred or Infeasible
	Kernel   StageName = "kernel"   // until every container has its size
	Confirm  StageName = "confirm"  // until the runtime, the pod's cgroup and the volumes agree
)

// Change is one figure that a resize changes. A nil quantity is an absent one.
type Change struct {
	Container string             `json:"container,omitempty"` // empty for the pod's own size
	Resource  string             `json:"resource"`
	Kind      Requirement        `json:"requirement"`
	From      *resource.Quantity `json:"from,omitempty"`
	To        *resource.Quantity `json:"to,omitempty"`
}

// Requirement tells a request from a limit.
type Requirement string

// The requirements, as a pod's spec spells them.
const (
	Requests Requirement = "requests"
	Limits   Requirement = "limits"
)

func (c Change) String() string {
	show := func(q *resource.Quantity) string {
		if q == nil {
			return "none"
		}
		return q.String()
	}
	owner := c.Container
	if owner == "" {
		owner = "(pod)"
	}
	return fmt.Sprintf("%s %s %s %s → %s", owner, c.Resource, c.Kind[:len(c.Kind)-1], show(c.From), show(c.To))
}

func TimelineOf(z record.Resize) Timeline {
	return Timeline{
		Generation: z.Generation, Seen: z.Seen, Changes: Changes(z.From, z.To), Stages: Stages(z),
		Result: z.Result, Waited: z.Waited, Blocked: z.Blocked, Restarted: z.Restarted, Error: z.Error,
	}
}

// Stages returns the stages that a resize has completed.
func Stages(z record.Resize) []Stage {
	stages := []Stage{}
	add := func(name StageName, from, to time.Time) {
		if !from.IsZero() && !to.IsZero() {
			stages = append(stages, Stage{name, float64(max(to.Sub(from), 0).Microseconds()) / 1000})
		}
	}
	if z.Waited == "" {
		add(Allocate, z.Seen, z.Granted)
	} else {
		add(Wait, z.Seen, z.Granted)
	}
	add(Kernel, z.Granted, z.InKernel)
	if z.Result == record.Completed {
		add(Confirm, z.InKernel, z.Ended)
	}
	return stages
}

// Changes lists the figures that differ, the pod's own first.
func Changes(from, to record.Sizes) []Change {
	changes := []Change{}
	compare := func(container string, a, b record.Size) {
		for _, c := range []Change{
			{container, "cpu", Requests, a.CPURequest, b.CPURequest}, {container, "cpu", Limits, a.CPULimit, b.CPULimit},
			{container, "memory", Requests, a.MemoryRequest, b.MemoryRequest}, {container, "memory", Limits, a.MemoryLimit, b.MemoryLimit},
		} {
			// A quantity caches its text, so readers must not share one.
			c.From, c.To = own(c.From), own(c.To)
			if (c.From == nil) != (c.To == nil) || c.From != nil && c.From.Cmp(*c.To) != 0 {
				changes = append(changes, c)
			}
		}
	}
	compare("", from.Pod, to.Pod)
	for _, name := range slices.Sorted(maps.Keys(to.Containers)) {
		compare(name, from.Containers[name], to.Containers[name])
	}
	return changes
}

func own(q *resource.Quantity) *resource.Quantity {
	if q == nil {
		return nil
	}
	return new(q.DeepCopy())
}
