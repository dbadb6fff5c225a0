// Package usage samples memory usage before a limit is lowered. It owns the
// node's budget of samples, and knows which probes a watch still waits for.
package usage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// How often one watch samples, and how many samples a second all of the node's
// take together. Reading a cgroup costs microseconds, and asking the runtime
// milliseconds.
const (
	cgroupInterval  = 10 * time.Millisecond
	cgroupRate      = 500
	runtimeInterval = 200 * time.Millisecond
	runtimeRate     = 20
)

// ErrNoStatistics means that nobody can say how much memory a container uses.
var ErrNoStatistics = errors.New("the runtime reports no memory usage")

// Sampler serves every pod of the node, and is safe for concurrent use.
type Sampler struct {
	cgroups, runtime *rate.Limiter

	mu      sync.Mutex
	waiting map[*pending]struct{}
}

func NewSampler() *Sampler {
	return &Sampler{
		cgroups: rate.NewLimiter(cgroupRate, cgroupRate/5), runtime: rate.NewLimiter(runtimeRate, runtimeRate/5),
		waiting: map[*pending]struct{}{},
	}
}

// Source is where the samples of one container or pod come from.
type Source struct {
	read     func(context.Context) (cgroup.Memory, error)
	budget   *rate.Limiter
	interval time.Duration
}

// Read takes one sample, once the node's budget allows it.
func (s Source) Read(ctx context.Context) (cgroup.Memory, error) {
	if err := s.budget.Wait(ctx); err != nil {
		return cgroup.Memory{}, err
	}
	return s.read(ctx)
}

// Cgroup samples with a cgroup.Meter's Read.
func (s *Sampler) Cgroup(read func() (cgroup.Memory, error)) Source {
	return Source{func(context.Context) (cgroup.Memory, error) { return read() }, s.cgroups, cgroupInterval}
}

// Runtime samples a container whose memory no cgroup of the host shows, as under
// Kata or gVisor. CRI tells neither a peak nor what could be reclaimed, so the
// whole working set counts as in use.
func (s *Sampler) Runtime(client *cri.Client, id string) Source {
	return Source{func(ctx context.Context) (cgroup.Memory, error) {
		all, err := client.ListContainerStats(ctx, &runtimeapi.ContainerStatsFilter{Id: id})
		switch {
		case errors.Is(err, cri.ErrUnreachable) || ctx.Err() != nil:
			return cgroup.Memory{}, errors.Join(err, ctx.Err())
		case err != nil:
			return cgroup.Memory{}, fmt.Errorf("%w: %s", ErrNoStatistics, err.Error()) // without its class: no change was asked for
		}
		for _, stats := range all {
			// No process runs in no memory, so a zero is a figure that is missing.
			if used := int64(min(stats.GetMemory().GetWorkingSetBytes().GetValue(), 1<<56)); used > 0 {
				return cgroup.Memory{Usage: used, Unreclaimable: used, Peak: units.None}, nil
			}
		}
		return cgroup.Memory{}, ErrNoStatistics
	}, s.runtime, runtimeInterval}
}

// Probe is one probe of a running container.
type Probe struct {
	ID   string // the container's
	Kind string // Startup, Liveness or Readiness
}

// pending is the probes that have not run since a watch began.
type pending struct {
	since  time.Time
	probes []Probe
}

// Probed takes in a run of a probe that has just ended.
func (s *Sampler) Probed(probe Probe, took time.Duration) {
	began := time.Now().Add(-took)
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.waiting {
		if !began.Before(w.since) {
			w.probes = slices.DeleteFunc(w.probes, func(p Probe) bool { return p == probe })
		}
	}
}

func (s *Sampler) await(probes []Probe) *pending {
	w := &pending{since: time.Now(), probes: slices.Clone(probes)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[w] = struct{}{}
	return w
}

func (s *Sampler) ran(w *pending) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(w.probes) == 0
}

func (s *Sampler) release(w *pending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waiting, w)
}
