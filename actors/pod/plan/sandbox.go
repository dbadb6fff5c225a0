package plan

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// sandbox is a Sandbox, and what has been done to it.
type sandbox struct {
	Sandbox
	stopped bool // even a dead sandbox keeps its address until it is stopped
}

// sandbox returns the newest sandbox, or nil.
func (p *Pod) sandbox() *sandbox {
	if len(p.sandboxes) == 0 {
		return nil
	}
	return p.sandboxes[0]
}

// usable reports whether containers can run in the sandbox.
func (p *Pod) usable(s *sandbox) bool {
	return s != nil && s.Ready && (len(s.IPs) > 0 || p.spec.Spec.HostNetwork)
}

// run keeps an admitted pod running.
func (p *Pod) run() {
	p.syncVolumes()
	s := p.sandbox()
	if !p.usable(s) {
		p.renewSandbox()
		return
	}
	for _, c := range p.containers {
		switch {
		case c.live == nil:
			p.launch(c, s)
		case c.restart != record.NoRestart:
			p.replace(c, true)
		case c.live.halt != nil:
			p.stop(c, true)
		case c.live.hook == hookDue:
			p.try(PostStart{p.targetOf(c)})
		}
	}
}

// renewSandbox clears away a sandbox that has died, and makes a new one.
func (p *Pod) renewSandbox() {
	for _, c := range p.containers {
		p.cancel(Pull{Container: c.spec.Name}.Key())
		if c.live == nil {
			continue
		}
		if c.restart == record.NoRestart && c.role != resources.Ephemeral && p.restartPolicy(c) != v1.RestartPolicyNever {
			c.restart = record.RestartToUpdate
		}
		p.replace(c, p.turnToStop(c))
	}
	if p.anyRunning() || p.anyBusy(StartKind) || p.sight.doubt || !p.stopSandboxes() {
		return
	}
	switch {
	case len(p.desired.Unsupported) > 0:
		p.warnUnsupported()
	case p.desired.Source != Live: // it may have been deleted, or run elsewhere, since
	case !p.node.NetworkReady && !p.spec.Spec.HostNetwork:
		p.warnNetwork()
	case !p.group.ensured:
		if !p.anyBusy(CPUKind, MemoryKind) {
			p.try(CreateCgroup{p.group.target})
		}
	case p.volumes.ready:
		var attempt uint32
		if s := p.sandbox(); s != nil {
			attempt = s.Attempt + 1
		}
		if p.try(RunSandbox{attempt}) && attempt > 0 {
			p.event(v1.EventTypeNormal, "SandboxChanged", "The pod's sandbox is gone, so a new one is made", nil)
		}
	}
}

func (p *Pod) warnNetwork() {
	if fault := "network is not ready: " + p.node.NetworkError; p.node.Runtime != "" && fault != p.shown.networkFault {
		p.shown.networkFault = fault
		p.event(v1.EventTypeWarning, "NetworkNotReady", fault, nil)
	}
}

// stopSandboxes reports whether all of them have been stopped.
func (p *Pod) stopSandboxes() bool {
	all := true
	for _, s := range p.sandboxes {
		if !s.stopped {
			all = false
			p.try(StopSandbox{s.ID})
		}
	}
	return all
}

func (p *Pod) doneCreateCgroup(s CreateCgroup, o Outcome) {
	if o.Failure != nil {
		p.warnOnce(o, "FailedCreatePodContainer")
		return
	}
	g := &p.group
	g.made, g.ensured = true, true
	g.yardstick, g.measured = o.Cgroups[""]
	for _, r := range resources.All {
		g.assume(r, s.Size[r], suspect) // it may have been there before
	}
}

func (p *Pod) doneRunSandbox(_ RunSandbox, o Outcome) {
	for _, seen := range o.Sandboxes {
		p.sawSandbox(seen)
	}
	if o.Failure != nil {
		p.sight.suspect()
		p.group.ensured = false
		if l := p.lanes[o.Step.Key()]; l != nil && !o.Is(Unreachable) {
			p.event(v1.EventTypeWarning, "FailedCreatePodSandBox", "Failed to create pod sandbox: "+o.Failure.Message, nil)
			p.delay(o.Step.Key(), doubled(500*time.Millisecond, l.failures-1, 15*time.Second))
		}
	}
}

func (p *Pod) doneStopSandbox(s StopSandbox, o Outcome) {
	box := p.sandboxByID(s.ID)
	if o.Failure != nil {
		p.warnOnce(o, "FailedKillPod")
	} else if box != nil {
		box.Ready, box.stopped = false, true
		p.group.ensured = false
	}
}

func (p *Pod) doneRemoveSandbox(s RemoveSandbox, o Outcome) {
	if o.Failure == nil {
		p.vanished(s.ID)
	}
}

// warnOnce tells of the first of a lane's failures in a row.
func (p *Pod) warnOnce(o Outcome, reason string) {
	if l := p.lanes[o.Step.Key()]; l != nil && l.failures == 1 && !o.Is(Unreachable) {
		p.event(v1.EventTypeWarning, reason, o.Failure.Message, nil)
	}
}

// podIPs are the addresses of the newest sandbox that had any. A pod that has
// ended keeps showing them.
func (p *Pod) podIPs() (ips []string) {
	if p.spec.Spec.HostNetwork {
		return p.node.HostIPs
	}
	if s := p.sandbox(); s != nil && len(s.IPs) > 0 {
		return s.IPs
	}
	if p.stage > podcache.Active {
		for _, ip := range p.shown.status.PodIPs {
			ips = append(ips, ip.IP)
		}
	}
	return ips
}
