package sim

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
)

// hookHistory is what the checks remember of a run's resize hook.
type hookHistory struct {
	heard   *resources.Size // by the last that reached the program
	spoiled bool            // one has failed, so a resize may have gone ahead without it
}

var resizeHook = v1.EnvVar{Name: podspec.ResizeHookVariable, Value: "{exec: {command: [hook]}, timeoutSeconds: 20}"}

func (p *pod) hasHook(r *run) bool {
	return slices.Contains(resources.Spec(p.spec(), r.index).Env, resizeHook)
}

// believed is the size that a run's program goes by.
func (r *run) believed() resources.Size {
	if r.hook.heard != nil {
		return *r.hook.heard
	}
	return r.startedAt
}

// resizeHook is an exec, which the runtime kills when its caller has gone. A container
// that is being stopped is resized without a wait for its hook.
func (j *job) resizeHook(s op.ResizeHook) {
	p, r := j.pod, j.pod.run(s.ID)
	j.last = func() { r.hook.spoiled = r.hook.spoiled || j.outcome.Failure != nil }
	j.call(func() *op.Failure {
		if j.ended || j.daemon != j.world.daemon || r.State != op.Running {
			return failed("the command was killed")
		}
		for _, res := range resources.All {
			if told := s.Size[res].Bound(); told > r.believed()[res].Bound() && told-rounding[res] > r.group.size[res].Bound() && !p.tampered && !p.terminating && !r.signalled {
				j.violate(tellsTruth, "%s is told of %s, and has only %s", r.ID, s.Size, r.group.size)
			}
		}
		if j.sabotage != losesHooks || r.hook.heard == nil {
			r.hook.heard = &s.Size
		}
		return nil
	}, j.succeed)
}

// rounding is by how much a limit that is read back from the kernel can be off.
var rounding = resources.Requests{resources.CPU: 10, resources.Memory: pageSize}

// checkMadeWay runs as a step begins that puts a size into a container's cgroup.
func (j *job) checkMadeWay(id string, was, to resources.Size) {
	p, r := j.pod, j.pod.run(id)
	if r == nil || !p.hasHook(r) || r.hook.spoiled || r.State != op.Running || p.tampered || p.terminating || p.done() || r.owesRestart(p) {
		return
	}
	if spec := resources.Spec(p.spec(), r.index); spec.StartupProbe != nil || spec.Lifecycle != nil {
		return // its program may not count as started yet
	}
	for _, res := range resources.All {
		if limit := to[res].Bound(); limit < was[res].Bound() && limit < r.group.size[res].Bound() && limit < r.believed()[res].Bound() {
			j.violate(killsNothing, "%s is cut to %s, and its program goes by %s", id, to, r.believed())
		}
	}
}

// lacksHooks demands that each hook's last run had the size in force. Of a shrink that is
// held it had the new one.
func (p *pod) lacksHooks(allocated resources.Pod, settled bool) string {
	for _, r := range p.live() {
		if !p.hasHook(r) {
			continue
		}
		want, believed := allocated.Effective(r.index), r.believed()
		if settled && !believed.Same(want) {
			return fmt.Sprintf("%s has %s, and its hook last had %s", r.ID, want, believed)
		}
		if memory := resources.Memory; !restartsOn(resources.Spec(p.spec(), r.index), memory) && believed[memory].Bound() > want[memory].Bound() {
			return fmt.Sprintf("%s is to shrink to %s, and its hook last had %s", r.ID, want, believed)
		}
	}
	return ""
}
