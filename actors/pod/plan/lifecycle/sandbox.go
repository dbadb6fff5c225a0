package lifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

var sandboxRetries = backoff.Exponential{First: 500 * time.Millisecond, Max: 15 * time.Second}

type sandbox struct {
	op.Sandbox
	stopped bool // even a dead sandbox keeps its address until it is stopped
}

// sandbox returns the newest sandbox, or nil.
func (p *Pod) sandbox() *sandbox {
	if len(p.sandboxes) == 0 {
		return nil
	}
	return p.sandboxes[0]
}

func (p *Pod) sandboxByID(id string) *sandbox {
	if i := slices.IndexFunc(p.sandboxes, func(s *sandbox) bool { return s.ID == id }); i >= 0 {
		return p.sandboxes[i]
	}
	return nil
}

// SandboxID is that of the newest sandbox; empty if there is none.
func (p *Pod) SandboxID() string {
	if s := p.sandbox(); s != nil {
		return s.ID
	}
	return ""
}

// SandboxReady reports whether containers can run in the newest sandbox.
func (p *Pod) SandboxReady() bool {
	s := p.sandbox()
	return s != nil && s.Ready && (len(s.IPs) > 0 || p.in.Spec.Spec.HostNetwork)
}

// recreateSandbox stops what is left of a sandbox that has died, and makes a new one.
func (p *Pod) recreateSandbox() {
	for _, c := range p.Containers {
		p.ops.Cancel(op.Pull{Container: c.Spec.Name}.Key())
		if c.Running == nil {
			continue
		}
		if c.Restart == record.NoRestart && c.Role != resources.Ephemeral && p.restartPolicy(c) != v1.RestartPolicyNever {
			c.Restart = record.RestartToUpdate
		}
		p.stopToRestart(c, p.turnToStop(c))
	}
	if p.AnyRunning() || p.ops.AnyBusy(op.StartKind) || p.cache.invalid || !p.stopSandboxes() {
		return
	}
	switch {
	case p.suspended():
	case len(p.in.Desired.Unsupported) > 0:
		p.warnUnsupported()
	case p.in.Desired.Source != input.Live: // it may have been deleted, or run elsewhere, since
	case !p.in.Node.NetworkReady && !p.in.Spec.Spec.HostNetwork:
		p.warnNetwork()
	case p.resizer.EnsureCgroup() && p.prepared():
		var attempt uint32
		if s := p.sandbox(); s != nil {
			attempt = s.Attempt + 1
		}
		if p.ops.Begin(op.RunSandbox{Attempt: attempt}) && attempt > 0 {
			p.ops.Normal("", "SandboxChanged", "The pod's sandbox is gone, so a new one is made")
		}
	}
}

func (p *Pod) warnNetwork() {
	if message := "network is not ready: " + p.in.Node.NetworkError; p.in.Node.Runtime != "" && message != p.warned.networkError {
		p.warned.networkError = message
		p.ops.Warn("", "NetworkNotReady", message)
	}
}

// stopSandboxes stops those that need it, and reports whether all have stopped.
func (p *Pod) stopSandboxes() bool {
	all := true
	for _, s := range p.sandboxes {
		if !s.stopped {
			all = false
			p.ops.Begin(op.StopSandbox{ID: s.ID})
		}
	}
	return all
}

func (p *Pod) sandboxRun(o op.Outcome) {
	for _, seen := range o.Sandboxes {
		p.mergeSandbox(seen)
	}
	if o.Failure == nil {
		return
	}
	p.cache.invalidate()
	if failures := p.ops.Get(o.Step.Key()).Failures; failures > 0 && !o.Is(op.Unreachable) {
		p.ops.Warn("", "FailedCreatePodSandBox", "Failed to create pod sandbox: "+o.Failure.Message)
		p.ops.RetryAfter(o.Step.Key(), sandboxRetries.Delay(failures))
	}
}

func (p *Pod) sandboxStopped(id string, o op.Outcome) {
	if o.Failure != nil {
		p.ops.WarnOnce(o, "FailedKillPod")
	} else if s := p.sandboxByID(id); s != nil {
		s.Ready, s.stopped = false, true
	}
}

// IPs are the addresses of the newest sandbox. A pod that has ended keeps its last.
func (p *Pod) IPs() (ips []string) {
	if p.in.Spec.Spec.HostNetwork {
		return p.in.Node.HostIPs
	}
	if s := p.sandbox(); s != nil && len(s.IPs) > 0 {
		return s.IPs
	}
	if p.Phase > Admitted {
		for _, ip := range p.in.Published.PodIPs {
			ips = append(ips, ip.IP)
		}
	}
	return ips
}
