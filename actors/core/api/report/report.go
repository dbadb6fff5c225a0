// Package report is what the node says about itself: plain data, which the admin
// socket serves as JSON and the collectors as series. Scripts depend on the JSON
// names, so fields are added and never changed.
package report

import "time"

// Node is the state of the daemon and of the node's resources.
type Node struct {
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	// Starting is true until the runtime has first answered. Nothing is known of
	// resources or pods before.
	Starting    bool      `json:"starting,omitempty"`
	PausedSince time.Time `json:"pausedSince,omitzero"`
	LogLevel    string    `json:"logLevel"`

	Allocatable Resources `json:"allocatable"`
	Reserved    Resources `json:"held"`
	// Free is negative where allocatable has been lowered under what is reserved.
	Free Resources `json:"free"`

	Pods       int `json:"pods"`
	Waiting    int `json:"waitingResizes"`
	InProgress int `json:"resizesInProgress"`

	// SharedCPUs is where the containers without exclusive CPUs run, under the static CPU policy.
	SharedCPUs string       `json:"sharedCPUs,omitempty"`
	Assigned   []Assignment `json:"assigned,omitempty"`

	Runtime  Health `json:"runtime"`
	API      Health `json:"api"`
	Store    Health `json:"store"`
	Settings Health `json:"settings"`
	// NeedRestart names the settings that have changed on disk and cannot apply live.
	NeedRestart []string `json:"needRestart,omitempty"`
}

// Assignment is what one container has for itself. The sets are lists such as 2-3,6.
type Assignment struct {
	Name
	Container   string              `json:"container"`
	CPUs        string              `json:"cpus,omitempty"`
	MemoryNodes string              `json:"memoryNodes,omitempty"`
	Devices     map[string][]string `json:"devices,omitempty"`
}

// Health is how the last call to something went.
type Health struct {
	OK    bool      `json:"ok"`
	Since time.Time `json:"since,omitzero"`
	Error string    `json:"error,omitempty"`
}

// Resources is an amount of CPU and memory.
type Resources struct {
	MilliCPU int64 `json:"milliCPU"`
	Memory   int64 `json:"memoryBytes"`
}

// Size is a container's requests and limits. Zero stands for none.
type Size struct {
	Requests Resources `json:"requests"`
	Limits   Resources `json:"limits"`
}

type Name struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
}

func (n Name) String() string { return n.Namespace + "/" + n.Pod }

// Pod is where a pod's sizes stand.
type Pod struct {
	Name
	UID        string `json:"uid"`
	Phase      string `json:"phase"`
	Generation int64  `json:"generation"`
	State      State  `json:"state"`
	// WaitingSince and GrantedAt are those of the resize that waits for a grant, and
	// of the one that is being applied. A pod can have both.
	WaitingSince   time.Time    `json:"waitingSince,omitzero"`
	GrantedAt      time.Time    `json:"grantedAt,omitzero"`
	Reserved       Resources    `json:"held"`
	BlockedShrinks int          `json:"heldShrinks,omitempty"`
	Unsupported    []string     `json:"unsupported,omitempty"`
	Containers     []Container  `json:"containers"`
	Assigned       []Assignment `json:"assigned,omitempty"`
}

// State sums up a pod's sizes. A resize that waits hides an earlier one that is
// still in progress.
type State string

const (
	NotAdmitted State = "NotAdmitted"
	Settled     State = "Settled"
	InProgress  State = "InProgress"
	Paused      State = "Paused"
	Held        State = "Held"
	Failing     State = "Error"
	Deferred    State = "Deferred"
	Unstored    State = "Unstored"
	Infeasible  State = "Infeasible"
	Ended       State = "Ended"
)

// Container is a container's three sizes. Only one that runs has an actuated
// size and a usage.
type Container struct {
	Name      string `json:"name"`
	Desired   Size   `json:"desired"`
	Allocated *Size  `json:"allocated,omitempty"`
	Actuated  *Size  `json:"actuated,omitempty"`
	Usage     *Usage `json:"usage,omitempty"`
	// OOMKills covers all of the container's runs, and their child processes.
	OOMKills    uint64   `json:"oomKills,omitempty"`
	LastOOMKill *OOMKill `json:"lastOOMKill,omitempty"`
}

// Usage is what a container uses. The counters run from its start.
type Usage struct {
	// MilliCPU is measured over a moment while the request is served.
	MilliCPU         int64   `json:"milliCPU"`
	Memory           int64   `json:"memoryBytes"` // the working set
	CPUSeconds       float64 `json:"cpuSeconds"`
	ThrottledSeconds float64 `json:"throttledSeconds"`
	Periods          uint64  `json:"periods"`
	ThrottledPeriods uint64  `json:"throttledPeriods"`
}

// Waiting is a resize in the queue.
type Waiting struct {
	Name
	UID      string    `json:"uid"`
	State    State     `json:"state"`
	Priority int32     `json:"priority"`
	QOS      string    `json:"qosClass"`
	Since    time.Time `json:"since"`
	// Wants is the whole pod's requests, and Lacks how much more must be free for them.
	Wants Resources `json:"wants"`
	Lacks Resources `json:"lacks"`
}

// Explanation says where a pod's resize stands.
type Explanation struct {
	Pod
	Sentences []string `json:"sentences"`
	// Resizes are the recent ones, oldest first, and those under way.
	Resizes []Timeline `json:"resizes"`
}

// Dump is all that a bug report needs.
type Dump struct {
	Node       Node          `json:"node"`
	Queue      []Waiting     `json:"queue"`
	Pods       []Explanation `json:"pods"`
	Metrics    string        `json:"metrics"`
	Goroutines string        `json:"goroutines"`
	// Gaps says what could not be gathered.
	Gaps string `json:"gaps,omitempty"`
}

// Problem is the body of a refusal, and the last line of a watch that is cut off.
type Problem struct {
	Error string `json:"error"`
}
