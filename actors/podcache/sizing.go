package podcache

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Sizing is where a pod's sizes stand, and what they wait for.
type Sizing struct {
	State      report.State
	Containers []ContainerSizes
	// Desired and Allocated are the whole pod's, overhead included.
	Desired, Allocated resources.Size
	// Reserved is what the allocator counts against the node for this pod.
	Reserved resources.Requests

	// Waiting is the resize that has not been granted, with the allocator's Decision.
	Waiting  *record.Resize
	Decision string
	// Active is the resize that is granted and not yet in force.
	Active         *record.Resize
	BlockedShrinks []BlockedShrink
	Error          string
	Tasks          []Task
	// History has the last resizes that ended, oldest first.
	History []record.Resize

	// Assigned is the exclusive CPUs, NUMA memory and devices of its grant. Other pods have yet to leave BusyCPUs.
	Assigned record.Assignments
	BusyCPUs string

	// Unsupported names the fields that keep the pod from starting containers.
	Unsupported []string
}

// ContainerSizes is the three sizes of one container. Only one that runs has an
// actuated size.
type ContainerSizes struct {
	Name                         string
	Running                      bool
	Desired, Allocated, Actuated resources.Size
}

// BlockedShrink is a memory shrink that usage holds back.
type BlockedShrink struct {
	Container    string // empty for the pod's own cgroup
	Cause        BlockReason
	Limit, Usage int64
}

// BlockReason is why a shrink is blocked. All but OverLimit are out of caution.
type BlockReason string

const (
	OverLimit    BlockReason = "usage"      // more than the limit is in use now
	NoHeadroom   BlockReason = "headroom"   // nearly as much is
	Bursts       BlockReason = "bursts"     // usage has risen that high since the patch
	NoStatistics BlockReason = "statistics" // nobody can say how much is in use
)

// Task is a piece of work that a resize may be waiting for.
type Task struct {
	Kind      TaskKind
	Container string // empty for the pod
	Since     time.Time
	Failure   string // of the last try, if that failed
}

type TaskKind string

const (
	Storing           TaskKind = "store"
	Writing           TaskKind = "cgroup"
	Updating          TaskKind = "runtime"
	SamplingMemory    TaskKind = "watch"
	StoppingContainer TaskKind = "stop"
	Pulling           TaskKind = "pull"
	Starting          TaskKind = "start"
	Volumes           TaskKind = "volumes"
	RunningHook       TaskKind = "hook"
	CheckingStart     TaskKind = "check"
	Draining          TaskKind = "drain"
)
