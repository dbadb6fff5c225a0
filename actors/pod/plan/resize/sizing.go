package resize

import (
	"cmp"
	"slices"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// Sizing is the pod's sizes as an operator is shown them.
func (p *Pod) Sizing() podcache.Sizing {
	in, z := p.in, &p.progress
	desired := in.Request.Desired
	if len(desired.Containers) != len(in.Allocated.Containers) || in.RequestDue {
		desired = resources.Of(in.Desired.Pod)
	}
	s := podcache.Sizing{
		State: p.state(), Desired: desired.Total(), Unsupported: in.Desired.Unsupported,
		Waiting: clone(z.requested), Active: clone(z.active), BlockedShrinks: z.blocked, Error: z.err, History: z.history,
		Containers: make([]podcache.ContainerSizes, len(p.containers)),
	}
	admitted := in.Grant != nil && p.life.Phase < lifecycle.Stopped
	if admitted {
		s.Allocated, s.Reserved, s.Assigned, s.BusyCPUs = p.cgroup.target, p.Reserved, in.Assigned, p.busyCPUs()
	}
	for i, c := range p.containers {
		sizes := &s.Containers[i]
		sizes.Name, sizes.Desired = c.Spec.Name, desired.Containers[i].Size
		if admitted {
			sizes.Allocated = in.Allocated.Containers[i].Size
		}
		if sizes.Running = c.cgroup != nil; sizes.Running {
			sizes.Actuated = p.InForce(c.Container)
		}
	}
	if in.Decision.Result != ledger.Granted {
		s.Decision = in.Decision.Message
	}
	if z.active != nil {
		s.Tasks = p.tasks()
	} else if p.hookFailing() { // that outlasts its resize
		s.Tasks = slices.DeleteFunc(p.tasks(), func(t podcache.Task) bool { return t.Kind != podcache.RunningHook })
	}
	return s
}

func clone(z *record.Resize) *record.Resize {
	if z == nil {
		return nil
	}
	return new(*z)
}

func (p *Pod) state() report.State {
	z := &p.progress
	switch result := p.in.Decision.Result; {
	case p.life.Phase >= lifecycle.Stopped:
		return report.Ended
	case p.in.Grant == nil:
		return report.NotAdmitted
	case z.requested != nil && result == ledger.Infeasible:
		return report.Infeasible
	case z.requested != nil && result == ledger.Deferred:
		return report.Deferred
	case z.requested != nil && result == ledger.Unstored:
		return report.Unstored
	case z.active == nil && z.requested == nil:
		return report.Settled
	case p.in.Node.Paused:
		return report.Paused
	case len(z.blocked) > 0:
		return report.Held
	case z.err != "":
		return report.Failing
	}
	return report.InProgress
}

var taskKinds = map[op.Kind]podcache.TaskKind{
	op.SaveKind: podcache.Storing, op.CPUKind: podcache.Writing, op.MemoryKind: podcache.Writing, op.UpdateKind: podcache.Updating,
	op.SampleKind: podcache.SamplingMemory, op.StopKind: podcache.StoppingContainer, op.PullKind: podcache.Pulling,
	op.StartKind: podcache.Starting, op.PrepareKind: podcache.Volumes, op.ResizeHookKind: podcache.RunningHook, op.CheckStartKind: podcache.CheckingStart,
}

func (p *Pod) tasks() (tasks []podcache.Task) {
	for key, o := range p.ops.All() {
		kind, ok := taskKinds[key.Kind]
		if !ok {
			continue
		}
		task := podcache.Task{Kind: kind, Since: o.Begun}
		if c := cmp.Or(p.life.RunningAs(key.Of), p.life.Named(key.Of)); c != nil {
			task.Container = c.Spec.Name
		}
		if o.Failure != nil {
			task.Since, task.Failure = o.FailingSince, o.Failure.Message
		}
		tasks = append(tasks, task)
	}
	for _, c := range p.containers {
		if since := c.Running.DrainingSince(); !since.IsZero() {
			tasks = append(tasks, podcache.Task{Kind: podcache.Draining, Container: c.Spec.Name, Since: since})
		}
	}
	slices.SortFunc(tasks, func(a, b podcache.Task) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Container, b.Container), cmp.Compare(a.Failure, b.Failure))
	})
	return tasks
}

func sameHistory(a, b []record.Resize) bool {
	return slices.EqualFunc(a, b, func(a, b record.Resize) bool {
		return a.Generation == b.Generation && a.Result == b.Result && a.Seen.Equal(b.Seen) && a.Ended.Equal(b.Ended)
	})
}
