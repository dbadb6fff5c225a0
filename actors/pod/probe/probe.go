// Package probe runs a container's probes and lifecycle hooks. It owns the schedule
// and the count of each probe, and reports when a result changes. What follows from
// that is the planner's decision.
package probe

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// Change is a change in what the probes say about one instance of a container.
type Change uint8

// StartupFailed and LivenessFailed ask for the container to be
// stopped, and come at most once.
const (
	Started Change = iota + 1
	StartupFailed
	Ready
	NotReady
	LivenessFailed
)

func (v Change) String() string {
	return [...]string{"none", "Started", "StartupFailed", "Ready", "NotReady", "LivenessFailed"}[v]
}

// Kind is one of a container's three probes, spelled as events and metrics do.
type Kind string

const (
	Startup   Kind = "Startup"
	Liveness  Kind = "Liveness"
	Readiness Kind = "Readiness"
)

// Result is the outcome of one try, spelled as metrics do.
type Result string

// The results. Unknown means that the question never reached the container, so
// it counts neither for it nor against it.
const (
	Successful Result = "successful"
	Failed     Result = "failed"
	Unknown    Result = "unknown"
)

// Target is one instance of a container.
type Target struct {
	Pod       *v1.Pod
	Container *v1.Container
	ID        string // the runtime's, without a runtime:// prefix
	PodIP     string
	StartedAt time.Time
	// Started and Ready are the results to begin from: false for a new instance,
	// and the last known ones for a container that is adopted.
	Started, Ready bool
	// Warn, if set, is told what the pod's owner should know, from several goroutines
	// at once. A hook's warning has no kind.
	Warn func(kind Kind, reason, message string)
}

type Options struct {
	Runtime Runtime
	// Version is the Kubernetes major.minor of the User-Agent, such as "1.34".
	// Servers know a probe by it.
	Version string
	// IgnoreExecTimeouts makes a command that times out count as neither a success nor a failure.
	IgnoreExecTimeouts bool
	// Observe, if set, is told of every try, from many goroutines at once.
	Observe func(t Target, kind Kind, result Result, took time.Duration)
}

// Prober runs probes and hooks. One serves the whole node.
type Prober struct {
	opts       Options
	transports transports
}

func New(opts Options) *Prober {
	return &Prober{opts: opts, transports: newTransports()}
}

// Run probes the target until ctx ends. It calls report, on the caller's
// goroutine, with each Change. A probe that the container does not
// have passes at once.
func (p *Prober) Run(ctx context.Context, t Target, report func(Change)) {
	changes := make(chan Change)
	emit := func(v Change) {
		select {
		case changes <- v:
		case <-ctx.Done():
		}
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	probes.Go(func() {
		if !t.Started && !p.awaitStartup(ctx, t, emit) {
			return
		}
		probes.Go(func() { p.watchLiveness(ctx, t, emit) })
		p.watchReadiness(ctx, t, emit)
	})
	for {
		select {
		case v := <-changes:
			if ctx.Err() == nil {
				report(v)
			}
		case <-ctx.Done():
			return
		}
	}
}

// awaitStartup returns whether the container has started.
func (p *Prober) awaitStartup(ctx context.Context, t Target, emit func(Change)) bool {
	if t.Container.StartupProbe == nil {
		emit(Started)
		return true
	}
	s := newSeries(Startup, t.Container.StartupProbe, t.StartedAt)
	// A container is promised failureThreshold whole periods to start in. The
	// try that opens the first of them can only let it pass early.
	s.counted = s.origin.Add(s.period)
	for at := time.Now(); backoff.Sleep(ctx, time.Until(s.atOrAfterOrigin(at))); at = s.next(time.Now()) {
		begun := time.Now()
		switch s.record(begun, p.try(ctx, t, s)) {
		case Successful:
			emit(Started)
			return true
		case Failed:
			emit(StartupFailed)
			return false
		case Unknown:
		}
	}
	return false
}

func (p *Prober) watchLiveness(ctx context.Context, t Target, emit func(Change)) {
	if t.Container.LivenessProbe == nil {
		return
	}
	s := newSeries(Liveness, t.Container.LivenessProbe, t.StartedAt)
	// Nothing is gained by asking early, and a program with no initial delay
	// would be marked down before it could listen.
	s.origin = s.origin.Add(max(0, s.period-seconds(t.Container.LivenessProbe.InitialDelaySeconds)))
	for backoff.Sleep(ctx, time.Until(s.next(time.Now()))) {
		if s.record(time.Now(), p.try(ctx, t, s)) == Failed {
			emit(LivenessFailed)
			return
		}
	}
}

func (p *Prober) watchReadiness(ctx context.Context, t Target, emit func(Change)) {
	ready := t.Ready
	if t.Container.ReadinessProbe == nil {
		if !ready {
			emit(Ready)
		}
		return
	}
	s := newSeries(Readiness, t.Container.ReadinessProbe, t.StartedAt)
	at, early := s.atOrAfterOrigin(time.Now()), time.Second
	if ready {
		// Adopted containers keep their own schedule, or a restart of the daemon
		// would probe the whole node at once.
		at, early = s.next(time.Now()), s.period
	}
	for backoff.Sleep(ctx, time.Until(at)) {
		result := p.try(ctx, t, s)
		switch settled := s.record(time.Now(), result); {
		case settled == Successful && !ready:
			ready = true
			emit(Ready)
		case settled == Failed && ready:
			ready = false
			emit(NotReady)
		}
		at = s.next(time.Now())
		// The first try often comes before the program listens. Until it has
		// answered once it is asked again after 1, 2, 4... seconds, so that a
		// rollout does not wait a whole period for each pod.
		if result == Successful {
			early = s.period
		}
		if soon := time.Now().Add(early); early < s.period && soon.Before(at) {
			at, early = soon, 2*early
		}
	}
}
