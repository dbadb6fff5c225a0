package lifecycle

import (
	"slices"
)

// Phase is where a pod is between its arrival on the node and its removal. It is
// finer than the API's phase, and is not stored: after a restart of the daemon a pod
// passes through the same phases again, with nothing left to do in the early ones.
type Phase uint8

const (
	Checking    Phase = iota // the node's own checks have yet to let it in
	Allocating               // the allocator has yet to grant its requests
	Admitted                 // its containers should run
	Terminating              // its containers and sandboxes are being stopped
	Stopped                  // nothing runs: its API phase is final and its requests are freed
	Released                 // its volumes and its cgroup are gone; logs are kept until it is deleted
	Purged                   // the node has nothing of it
)

// trigger is something that can change a pod's phase.
type trigger uint8

const (
	checksPassed trigger = iota
	staticRejected
	granted
	mustStop // it is deleted, evicted, rejected, past its deadline or done
	allStopped
	resourcesReleased
	filesPurged
)

// transitions has every change of phase. In any other phase a trigger does nothing.
var transitions = map[trigger]struct {
	from []Phase
	to   Phase
}{
	checksPassed:      {[]Phase{Checking}, Allocating},
	staticRejected:    {[]Phase{Allocating}, Checking},
	granted:           {[]Phase{Checking, Allocating}, Admitted},
	mustStop:          {[]Phase{Checking, Allocating, Admitted}, Terminating},
	allStopped:        {[]Phase{Terminating}, Stopped},
	resourcesReleased: {[]Phase{Stopped}, Released},
	filesPurged:       {[]Phase{Released}, Purged},
}

func (p *Pod) fire(t trigger) {
	if transition := transitions[t]; slices.Contains(transition.from, p.Phase) {
		p.Phase = transition.to
	}
}
