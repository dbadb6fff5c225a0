// Package parity runs the same scenarios under the kubelet and under resizelet,
// and compares what users see. docs/testing.md describes it.
//
// A seed decides a pod's shape. The steps are drawn during the kubelet's run,
// from those that apply to the pod at that moment, and every later run repeats them.
package parity

import (
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// scenario is what a seed decides before any agent runs. Zero values are the plain case.
type scenario struct {
	Seed         uint64
	Owner        owner            `json:",omitempty"`
	Policy       v1.RestartPolicy `json:",omitempty"`
	Oddity       oddity           `json:",omitempty"`
	SharedPID    bool             `json:",omitempty"`
	ShortGrace   bool             `json:",omitempty"`
	Outage       outage           `json:",omitempty"`
	Volume       volumeKind       `json:",omitempty"`
	Device       deviceKind       `json:",omitempty"`
	Fault        fault            `json:",omitempty"`
	Disturbances int
	Containers   []container `json:",omitempty"`
}

type owner string

const (
	ownerJob  owner = "Job"
	ownerFile owner = "static"
)

type oddity string

const (
	tooLarge       oddity = "tooLarge"
	wrongNode      oddity = "wrongNodeSelector"
	badSysctl      oddity = "forbiddenSysctl"
	longName       oddity = "longName"
	hostNetwork    oddity = "hostNetwork"
	tooManyDevices oddity = "tooManyDevices"
)

// outage is a disturbance of the whole node, which a batch of scenarios shares.
type outage string

const (
	noOutage       outage = ""
	containerdAway outage = "containerdAway"
	agentAway      outage = "agentAway"
	nodePressure   outage = "nodePressure"
)

type container struct {
	Name           string
	Role           role                      `json:",omitempty"`
	Policy         v1.ContainerRestartPolicy `json:",omitempty"`
	RestartRule    bool                      `json:",omitempty"` // restart on ruleExitCode
	Lacks          lack                      `json:",omitempty"`
	SubPath        bool                      `json:",omitempty"`
	PrivateImage   bool                      `json:",omitempty"`
	HasVolume      bool                      `json:",omitempty"`
	HasDevice      bool                      `json:",omitempty"`
	ResizeRestarts bool                      `json:",omitempty"`
	OnSIGTERM      reply                     `json:",omitempty"`
	Handlers       map[call]handler          `json:",omitempty"`
}

const ruleExitCode = 42

type role string

const (
	roleRegular   role = ""
	roleInit      role = "init"
	roleSidecar   role = "sidecar"
	roleEphemeral role = "ephemeral"
)

// lack is what keeps a container from starting until a step provides it.
type lack string

const (
	imageInRegistry lack = "imageInRegistry"
	imageOnNode     lack = "imageOnNode"
	configMap       lack = "configMap"
	validImageName  lack = "validImageName"
	pullSecret      lack = "pullSecret"
	volumeImage     lack = "volumeImage"
)

// call is something that the node does to a program.
type call string

const (
	callStart     call = "start"
	callPostStart call = "postStart"
	callPreStop   call = "preStop"
	callStartup   call = "startup"
	callReadiness call = "readiness"
	callLiveness  call = "liveness"
	callResize    call = "resize"
	callSIGTERM   call = "SIGTERM"
)

// handler is a hook or a probe. It uses HTTP unless it is Exec.
type handler struct {
	Exec  bool  `json:",omitempty"`
	Reply reply `json:",omitempty"`
}

// reply is how a program answers a call. To SIGTERM it answers with its exit code.
type reply string

const (
	succeeds reply = ""
	fails    reply = "fails" // a postStart hook or a startup probe does so in the first run only
	blocks   reply = "blocks"
)

// dice draws from a seed.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) percent(n int) bool { return d.IntN(100) < n }

func oneOf[T comparable](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// sometimes is one of the choices so often in a hundred, and otherwise the zero value.
func sometimes[T comparable](d dice, percent int, choices ...T) (choice T) {
	if d.percent(percent) {
		choice = oneOf(d, choices...)
	}
	return choice
}

func generate(seed uint64) scenario {
	d := newDice(seed, 1)
	s := scenario{
		Seed:         seed,
		Owner:        sometimes(d, 26, ownerJob, ownerFile),
		Policy:       oneOf(d, v1.RestartPolicyAlways, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever),
		Oddity:       sometimes(d, 10, tooLarge, wrongNode, badSysctl, longName, hostNetwork, hostNetwork),
		SharedPID:    d.percent(15),
		ShortGrace:   d.percent(12),
		Outage:       sometimes(d, 33, containerdAway, agentAway),
		Disturbances: 1 + d.IntN(3),
	}
	if d.percent(3) {
		s.Outage = nodePressure
	}
	if s.Owner == ownerJob {
		s.Policy = v1.RestartPolicyNever // under OnFailure the Job controller acts on passing states
	}
	if s.Owner == ownerJob && s.Oddity == longName || s.Owner == ownerFile && s.Oddity != hostNetwork {
		s.Oddity = "" // a Job names its pods, and the kubelet shows nothing of a static pod that it refuses
	}
	if s.Oddity == longName {
		s.Outage, s.Disturbances, s.Containers = noOutage, 0, []container{{Name: "main"}}
		return s
	}
	roles := oneOf(d, "", "", "", "i", "i", "s", "s", "is", "si", "ii", "ss")
	for i, letter := range roles {
		kind := map[rune]role{'i': roleInit, 's': roleSidecar}[letter]
		s.Containers = append(s.Containers, s.newContainer(d, string(kind)+string(rune('1'+i)), kind))
	}
	s.Containers = append(s.Containers, s.newContainer(d, "main", roleRegular))
	if d.percent(30) {
		s.Containers = append(s.Containers, s.newContainer(d, "second", roleRegular))
	}
	if d.percent(15) {
		lacks := []lack{imageOnNode, validImageName}
		if s.Outage == noOutage { // a pull's back-off would grow to minutes while the batch gathers
			lacks = append(lacks, imageInRegistry, imageInRegistry, imageInRegistry)
		}
		if s.Owner != ownerFile {
			lacks = append(lacks, configMap)
		}
		s.Containers[d.IntN(len(s.Containers))].Lacks = oneOf(d, lacks...)
	}
	s.addFeatures(newDice(seed, 3))
	return s
}

func (s *scenario) newContainer(d dice, name string, kind role) container {
	c := container{Name: name, Role: kind, SubPath: d.percent(15), OnSIGTERM: oneOf(d, succeeds, fails, blocks)}
	// The 1.34 kubelet refuses a manifest with a container's own policy, or a sidecar's resizePolicy.
	static := s.Owner == ownerFile
	if kind != roleSidecar && !static {
		c.Policy = sometimes(d, 20, v1.ContainerRestartPolicyNever, v1.ContainerRestartPolicyOnFailure, v1.ContainerRestartPolicyAlways)
		if kind == roleInit && c.Policy == v1.ContainerRestartPolicyAlways {
			c.Policy = v1.ContainerRestartPolicyNever
		}
		c.RestartRule = c.Policy != "" && d.percent(50)
	}
	if kind == roleInit {
		return c
	}
	c.ResizeRestarts = s.Policy != v1.RestartPolicyNever && !static && d.percent(50)
	c.Handlers = map[call]handler{}
	add := func(what call, percent, percentExec int, replies ...reply) {
		if d.percent(percent) {
			c.Handlers[what] = handler{Exec: d.percent(percentExec), Reply: oneOf(d, replies...)}
		}
	}
	add(callPostStart, 25, 60, succeeds, succeeds, fails, blocks)
	add(callStartup, 25, 0, succeeds, fails, blocks, blocks)
	add(callReadiness, 30, 0, succeeds)
	add(callLiveness, 35, 10, succeeds)
	if s.ShortGrace { // a hook that takes time would race with SIGKILL
		add(callPreStop, 45, 0, succeeds, fails)
	} else {
		add(callPreStop, 45, 60, succeeds, succeeds, fails, blocks)
	}
	return c
}

// container finds one by name. Any other name is that of an ephemeral container.
func (s *scenario) container(name string) container {
	if i := slices.IndexFunc(s.Containers, func(c container) bool { return c.Name == name }); i >= 0 {
		return s.Containers[i]
	}
	return container{Name: name, Role: roleEphemeral}
}

func (c container) has(what call) bool {
	_, ok := c.Handlers[what]
	return ok
}

// restarts reports whether the policies ask for another run after this exit.
func (s *scenario) restarts(c container, exitCode int32) bool {
	policy := s.Policy
	if c.Policy != "" {
		policy = v1.RestartPolicy(c.Policy)
	}
	switch {
	case c.Role == roleEphemeral:
		return false
	case c.Role == roleSidecar, c.RestartRule && exitCode == ruleExitCode:
		return true
	}
	return policy == v1.RestartPolicyAlways || policy == v1.RestartPolicyOnFailure && exitCode != 0
}
