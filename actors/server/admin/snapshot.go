package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/cpuset"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/allocator"
	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/metrics"
)

const (
	// readTimeout bounds the wait for the allocator, and for the usage of containers
	// that only the runtime can see.
	readTimeout = 2 * time.Second
	// sampleTime is over how long CPU usage is measured: two periods of a quota.
	sampleTime = 200 * time.Millisecond
)

var errStarting = errors.New("the daemon is waiting for the container runtime, and knows nothing of pods yet")

// snapshot is the node at one moment.
type snapshot struct {
	parts       *Parts
	allocations allocator.View
	pods        []*podcache.Pod // by name
}

func (a *Admin) snapshot(ctx context.Context) (s snapshot, err error) {
	if s.parts = a.parts.Load(); s.parts == nil {
		return s, errStarting
	}
	s.pods = a.opts.PodCache.Newest()
	slices.SortFunc(s.pods, func(a, b *podcache.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	s.allocations, err = s.parts.Allocator.Look(ctx)
	return s, err
}

func (a *Admin) node(s snapshot) report.Node {
	n := report.Node{
		Name: a.opts.NodeName, Version: a.opts.Version, Started: a.started, Starting: s.parts == nil,
		PausedSince: a.opts.Pause.Since(), LogLevel: strings.ToLower(a.opts.Level.Level().String()),
		Allocatable: amountOf(s.allocations.Allocatable), Reserved: amountOf(s.allocations.Reserved), Free: amountOf(s.allocations.Allocatable.Minus(s.allocations.Reserved)),
		Waiting: len(s.allocations.Queue), SharedCPUs: s.allocations.SharedCPUs.String(),
	}
	a.opts.Health.Describe(&n)
	if s.parts != nil && n.Runtime.OK { // other calls may work while a list of everything does not
		n.Runtime = ptr.Deref(s.parts.Router.RelistFailure(), n.Runtime)
	}
	for _, pod := range s.pods {
		if pod.Sizing.State != report.Ended {
			n.Pods++
			n.Assigned = append(n.Assigned, assignments(pod)...)
		}
		if pod.Sizing.Active != nil {
			n.InProgress++
		}
	}
	return n
}

// state serves a scrape. What cannot be read is left out.
func (a *Admin) state() metrics.State {
	ctx := context.Background()
	s, err := a.snapshot(ctx)
	state := metrics.State{Node: a.node(s)}
	if state.Node.Starting = err != nil; s.parts != nil {
		state.Pods, state.Queue = describeAll(s.pods, nil, s.read(ctx, s.pods)), s.queue()
		state.ClientCertificate, state.ServingCertificate = s.parts.Expiries()
	}
	return state
}

func (s snapshot) read(ctx context.Context, pods []*podcache.Pod) []stats.PodCounters {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	all := make([]stats.PodCounters, len(pods))
	for i, pod := range pods {
		if pod.Phase < lifecycle.Released {
			all[i], _ = s.parts.Usage.Counters(ctx, pod)
		}
	}
	return all
}

// measure describes pods, with their use of CPU over the next moment.
func (s snapshot) measure(ctx context.Context, pods []*podcache.Pod) []report.Pod {
	before := s.read(ctx, pods)
	backoff.Sleep(ctx, sampleTime)
	return describeAll(pods, before, s.read(ctx, pods))
}

func describeAll(pods []*podcache.Pod, before, after []stats.PodCounters) []report.Pod {
	all := make([]report.Pod, len(pods))
	for i, pod := range pods {
		all[i] = describe(pod)
		for j := range all[i].Containers {
			c := &all[i].Containers[j]
			now, running := after[i].Containers[c.Name]
			if !running {
				continue
			}
			c.Usage = &report.Usage{
				Memory: int64(now.WorkingSet), CPUSeconds: now.CPU.Seconds(),
				ThrottledSeconds: now.Throttled.Seconds(), Periods: now.Periods, ThrottledPeriods: now.ThrottledPeriods,
			}
			if before == nil {
				continue
			}
			if then, ok := before[i].Containers[c.Name]; ok && now.At.After(then.At) {
				c.Usage.MilliCPU = int64(1000 * (now.CPU - then.CPU).Seconds() / now.At.Sub(then.At).Seconds())
			}
		}
	}
	return all
}

func describe(pod *podcache.Pod) report.Pod {
	z := &pod.Sizing
	p := report.Pod{
		Name: nameOf(pod.Pod), UID: string(pod.UID), Phase: string(pod.Status.Phase), Generation: pod.Generation,
		State: cmp.Or(z.State, report.NotAdmitted), Reserved: amountOf(z.Reserved), BlockedShrinks: len(z.BlockedShrinks), Unsupported: z.Unsupported,
		Containers: make([]report.Container, len(z.Containers)), Assigned: assignments(pod),
	}
	if z.Waiting != nil {
		p.WaitingSince = z.Waiting.Seen
	}
	if z.Active != nil {
		p.GrantedAt = cmp.Or(z.Active.Granted, z.Active.Seen)
	}
	for i, c := range z.Containers {
		p.Containers[i] = report.Container{Name: c.Name, Desired: size(c.Desired)}
		if p.State != report.NotAdmitted && p.State != report.Ended {
			p.Containers[i].Allocated = new(size(c.Allocated))
		}
		if kills := pod.Containers[c.Name].OOMKills; kills.Count > 0 {
			p.Containers[i].OOMKills, p.Containers[i].LastOOMKill = kills.Count, new(report.OOMKill(kills.Last))
		}
		if c.Running {
			p.Containers[i].Actuated = new(size(c.Actuated))
		}
	}
	return p
}

func assignments(pod *podcache.Pod) (all []report.Assignment) {
	for _, c := range pod.Sizing.Containers {
		a := pod.Sizing.Assigned[c.Name]
		if len(a.CPUs)+len(a.MemoryNodes)+len(a.Devices) == 0 || pod.Sizing.State == report.Ended {
			continue
		}
		shown := report.Assignment{
			Name: nameOf(pod.Pod), Container: c.Name, CPUs: cpuset.New(a.CPUs...).String(), MemoryNodes: cpuset.New(a.MemoryNodes...).String(), Devices: map[string][]string{},
		}
		for name, ids := range a.Devices {
			shown.Devices[string(name)] = ids
		}
		all = append(all, shown)
	}
	return all
}

func (s snapshot) queue() []report.Waiting {
	queue := make([]report.Waiting, len(s.allocations.Queue))
	for i, w := range s.allocations.Queue {
		queue[i] = report.Waiting{
			Name: nameOf(w.Pod), UID: string(w.Pod.UID), State: report.Deferred, Since: w.Since,
			Priority: ptr.Deref(w.Pod.Spec.Priority, 0), QOS: string(resources.QOS(w.Pod)),
			Wants: amountOf(resources.Of(w.Pod).Total().Requests()), Lacks: amountOf(w.Lacks),
		}
		if w.Result == ledger.Infeasible {
			queue[i].State = report.Infeasible
		}
	}
	return queue
}

func amountOf(r resources.Requests) report.Resources {
	return report.Resources{MilliCPU: r[resources.CPU], Memory: r[resources.Memory]}
}

func size(s resources.Size) report.Size {
	return report.Size{Requests: amountOf(s.Requests()), Limits: report.Resources{MilliCPU: s[resources.CPU].Limit.Value(), Memory: s[resources.Memory].Limit.Value()}}
}
