package autosizeapi

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// ConditionType is that of the node's condition. Its message is a Report. It is True with
// the reason ReasonNeed while the report has a need, and else False with ReasonSized.
// Usage alone rewrites it at most once a minute.
const ConditionType v1.PodConditionType = "resizelet.io/ResizeNeeded"

const (
	ReasonNeed  = "Need"
	ReasonSized = "Sized"
)

// Report is what the node knows of a selected pod.
type Report struct {
	// Generation is that of the spec which the needs were worked out from. The controller
	// acts only while the pod has it, and makes that and the UID a precondition of its
	// patch. The node works out a need again for each new generation.
	Generation int64                      `json:"generation"`
	Containers map[string]ContainerReport `json:"containers"`
}

type ContainerReport struct {
	ByResource[ResourceReport]
	// Unboosted is the CPU size to return to, while StartupCPU applies or is asked for.
	Unboosted Size `json:"unboosted,omitzero"`
	// CPUStep is set for a container with exclusive CPUs. Its CPU must stay a multiple of this.
	CPUStep int64 `json:"cpuStep,omitempty"`
}

type ResourceReport struct {
	// Usage is unreclaimable memory, or CPU over the last sample. Peak is the highest
	// that the node remembers. Start-up under a boost does not count.
	Usage int64 `json:"usage,omitempty"`
	Peak  int64 `json:"peak,omitempty"`
	// Target is the request that suits the peak, within bounds: what Recommend shows, and
	// what a new pod should start with. It is zero until the node has seen enough.
	Target int64 `json:"target,omitempty"`
	// Need is the size that the spec should have; zero if it has it. It is within bounds,
	// keeps the QoS class, adds no request or limit, and fitted the node when it was written.
	Need  Size  `json:"need,omitzero"`
	Cause Cause `json:"cause,omitempty"`
	// Blocked says why the container gets less than it should have.
	Blocked Obstacle `json:"blocked,omitempty"`
}

// Cause is why a size is needed.
type Cause string

const (
	MemoryGrowth Cause = "MemoryGrowth" // usage is near the limit, or climbs towards it
	Thrashing    Cause = "Thrashing"    // page cache is dropped and read again
	OOMKilled    Cause = "OOMKilled"
	Throttled    Cause = "Throttled"   // the CPU limit holds the container back
	CPUPressure  Cause = "CPUPressure" // it waits for a CPU, and uses its request
	AboveRequest Cause = "AboveRequest"
	// Startup is the only cause whose need may pass Max, up to StartupCPU. StartupOver
	// returns to Unboosted. Both apply to CPU that has no Max, too.
	Startup     Cause = "Startup"
	StartupOver Cause = "StartupOver"
	Unused      Cause = "Unused"
	OutOfBounds Cause = "OutOfBounds"
	// Withdrawn takes back a shrink that is held, or a request that the node has no room for.
	Withdrawn Cause = "Withdrawn"
)

// Urgent reports whether a container suffers while the need waits.
func (c Cause) Urgent() bool {
	return slices.Contains([]Cause{MemoryGrowth, Thrashing, OOMKilled, Throttled, CPUPressure, Startup, Withdrawn}, c)
}

// Obstacle is what keeps a container from growing.
type Obstacle string

const (
	AtCeiling Obstacle = "AtCeiling"
	NodeFull  Obstacle = "NodeFull"
	Refused   Obstacle = "Refused" // see Settings.Refused
	// NeedsRestart is for a resource whose resizePolicy is RestartContainer. Such memory
	// grows only after a kill.
	NeedsRestart Obstacle = "NeedsRestart"
)

// HasNeed reports whether the spec should change.
func (r Report) HasNeed() bool {
	for _, c := range r.Containers {
		if c.CPU.Need != (Size{}) || c.Memory.Need != (Size{}) {
			return true
		}
	}
	return false
}

// Condition is the report as the node publishes it, but for the time.
func (r Report) Condition() v1.PodCondition {
	c := v1.PodCondition{Type: ConditionType, Status: v1.ConditionFalse, Reason: ReasonSized, Message: encode(r)}
	if r.HasNeed() {
		c.Status, c.Reason = v1.ConditionTrue, ReasonNeed
	}
	return c
}

// ReportOf reads a pod's report. It has no containers if there is none.
func ReportOf(status *v1.PodStatus) (Report, error) {
	i := slices.IndexFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == ConditionType })
	if i < 0 {
		return Report{}, nil
	}
	var report Report
	err := decode(status.Conditions[i].Message, &report)
	for name, c := range report.Containers {
		for _, r := range resources.All {
			of := c.Of(r)
			err = cmp.Or(err, checkAmounts(name, of.Usage, of.Peak, of.Target, of.Need.Request, of.Need.Limit, c.Unboosted.Request, c.Unboosted.Limit, c.CPUStep))
		}
	}
	if err != nil {
		return Report{}, err
	}
	return report, nil
}
