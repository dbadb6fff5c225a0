package plan

import (
	"cmp"
	"slices"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// sizing is the pod's sizes as an operator is shown them.
func (p *Pod) sizing() podcache.Sizing {
	z, desired := &p.resize, p.account.claim.Desired
	if len(desired.Containers) != len(p.allocated.Containers) || p.account.due {
		desired = resources.Of(p.desired.Pod)
	}
	s := podcache.Sizing{
		State: p.sizingState(), Desired: desired.Total(), Unsupported: p.desired.Unsupported,
		Waiting: clone(z.asked), Active: clone(z.active), BlockedShrinks: z.holds, Error: z.fault, History: z.history,
		Containers: make([]podcache.ContainerSizes, len(p.sized())),
	}
	admitted := p.account.grant != nil && !p.end.stopped
	if admitted {
		s.Allocated, s.Reserved = p.group.target, p.account.held
	}
	for i, c := range p.sized() {
		shown := &s.Containers[i]
		shown.Name, shown.Desired = c.spec.Name, desired.Containers[i].Size
		if admitted {
			shown.Allocated = p.allocated.Containers[i].Size
		}
		if shown.Running = c.live != nil; shown.Running {
			shown.Actuated = p.inForce(c).Only(p.allocated.Containers[i].Size)
		}
	}
	if p.account.answer.Result != ledger.Granted {
		s.Decision = p.account.answer.Message
	}
	if z.active != nil {
		s.Tasks = p.tasks()
	}
	return s
}

func clone(z *record.Resize) *record.Resize {
	if z == nil {
		return nil
	}
	return new(*z)
}

func (p *Pod) sizingState() report.State {
	z := &p.resize
	switch verdict := p.account.answer.Result; {
	case p.end.stopped:
		return report.Ended
	case p.account.grant == nil:
		return report.NotAdmitted
	case z.asked != nil && verdict == ledger.Infeasible:
		return report.Infeasible
	case z.asked != nil && verdict == ledger.Deferred:
		return report.Deferred
	case z.asked != nil && verdict == ledger.Unstored:
		return report.Unstored
	case z.active == nil && z.asked == nil:
		return report.Settled
	case p.node.Paused:
		return report.Paused
	case len(z.holds) > 0:
		return report.Held
	case z.fault != "":
		return report.Failing
	}
	return report.InProgress
}

var taskKinds = map[Kind]podcache.TaskKind{
	SaveKind: podcache.Storing, CPUKind: podcache.Writing, MemoryKind: podcache.Writing, UpdateKind: podcache.Updating, SampleKind: podcache.SamplingMemory,
	StopKind: podcache.StoppingContainer, PullKind: podcache.Pulling, StartKind: podcache.Starting, VolumeKind: podcache.Volumes,
}

func (p *Pod) tasks() (tasks []podcache.Task) {
	for name, l := range p.lanes {
		kind, ok := taskKinds[name.Kind]
		if !ok {
			continue
		}
		task := podcache.Task{Kind: kind, Since: l.begun}
		if c := cmp.Or(p.running(name.Of), p.named(name.Of)); c != nil {
			task.Container = c.spec.Name
		}
		if l.failure != nil {
			task.Since, task.Failure = l.failingSince, l.failure.Message
		}
		tasks = append(tasks, task)
	}
	slices.SortFunc(tasks, func(a, b podcache.Task) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Container, b.Container), cmp.Compare(a.Failure, b.Failure))
	})
	return tasks
}

// sameSizing leaves out the sizes in the timelines, which change only along with
// a time, and are costly to compare.
func sameSizing(a, b *podcache.Sizing) bool {
	return a.State == b.State && a.Desired == b.Desired && a.Allocated == b.Allocated && a.Reserved == b.Reserved && a.Decision == b.Decision && a.Error == b.Error &&
		slices.Equal(a.Containers, b.Containers) && slices.Equal(a.BlockedShrinks, b.BlockedShrinks) && slices.Equal(a.Tasks, b.Tasks) &&
		slices.Equal(a.Unsupported, b.Unsupported) && sameResize(a.Waiting, b.Waiting) && sameResize(a.Active, b.Active) && sameHistory(a.History, b.History)
}

func sameResize(a, b *record.Resize) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Generation == b.Generation && a.Seen.Equal(b.Seen) && a.Granted.Equal(b.Granted) && a.InKernel.Equal(b.InKernel) &&
		a.Waited == b.Waited && a.Blocked == b.Blocked && a.Restarted == b.Restarted && a.Error == b.Error
}

// sameHistory relies on each history being a slice of its own.
func sameHistory(a, b []record.Resize) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}
