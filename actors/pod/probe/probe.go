// Package probe asks a running container how it is, and runs its lifecycle
// hooks. It owns the clock and the count of each probe and tells the pod's actor
// when a verdict changes. What follows from a verdict is the actor's to decide.
package probe

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// Verdict is a change in what the probes say about one run of a container.
type Verdict uint8

// The verdicts. StartupFailed and LivenessFailed ask for the container to be
// stopped, and come at most once in a run.
const (
	Started Verdict = iota + 1
	StartupFailed
	Ready
	NotReady
	LivenessFailed
)

func (v Verdict) String() string {
	return [...]string{"none", "Started", "StartupFailed", "Ready", "NotReady", "LivenessFailed"}[v]
}

// Kind is one of a container's three probes, spelled as events and metrics do.
type Kind string

// The kinds of probe.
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

// Target is one run of a container.
type Target struct {
	Pod       *v1.Pod
	Container *v1.Container
	ID        string // the runtime's, without a runtime:// prefix
	PodIP     string
	StartedAt time.Time
	// Started and Ready are the verdicts to begin from: false for a new run,
	// and the last known ones for a container that is adopted.
	Started, Ready bool
}

// Options are what a Prober needs.
type Options struct {
	Runtime  Runtime
	Recorder record.EventRecorder
	// Version is the Kubernetes major.minor of the User-Agent, such as "1.34".
	// Servers know a probe by it.
	Version string
	// Observe, if set, is told of every try, from many goroutines at once.
	Observe func(t Target, kind Kind, result Result, took time.Duration)
}

// Prober runs probes and hooks. One serves the whole node.
type Prober struct {
	opts       Options
	transports transports
}

// New returns a Prober.
func New(opts Options) *Prober {
	return &Prober{opts: opts, transports: newTransports()}
}

// Run probes the target until ctx ends. It calls report, on the caller's
// goroutine, whenever a verdict changes. A probe that the container does not
// have passes at once.
func (p *Prober) Run(ctx context.Context, t Target, report func(Verdict)) {
	verdicts := make(chan Verdict)
	tell := func(v Verdict) {
		select {
		case verdicts <- v:
		case <-ctx.Done():
		}
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	probes.Go(func() {
		if !t.Started && !p.awaitStartup(ctx, t, tell) {
			return
		}
		probes.Go(func() { p.watchLiveness(ctx, t, tell) })
		p.watchReadiness(ctx, t, tell)
	})
	for {
		select {
		case v := <-verdicts:
			if ctx.Err() == nil {
				report(v)
			}
		case <-ctx.Done():
			return
		}
	}
}

// awaitStartup returns whether the container has started.
func (p *Prober) awaitStartup(ctx context.Context, t Target, tell func(Verdict)) bool {
	if t.Container.StartupProbe == nil {
		tell(Started)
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
			tell(Started)
			return true
		case Failed:
			tell(StartupFailed)
			return false
		case Unknown:
		}
	}
	return false
}

func (p *Prober) watchLiveness(ctx context.Context, t Target, tell func(Verdict)) {
	if t.Container.LivenessProbe == nil {
		return
	}
	s := newSeries(Liveness, t.Container.LivenessProbe, t.StartedAt)
	// Nothing is gained by asking early, and a program with no initial delay
	// would be marked down before it could listen.
	s.origin = s.origin.Add(max(0, s.period-seconds(t.Container.LivenessProbe.InitialDelaySeconds)))
	for backoff.Sleep(ctx, time.Until(s.next(time.Now()))) {
		if s.record(time.Now(), p.try(ctx, t, s)) == Failed {
			tell(LivenessFailed)
			return
		}
	}
}

func (p *Prober) watchReadiness(ctx context.Context, t Target, tell func(Verdict)) {
	ready := t.Ready
	if t.Container.ReadinessProbe == nil {
		if !ready {
			tell(Ready)
		}
		return
	}
	s := newSeries(Readiness, t.Container.ReadinessProbe, t.StartedAt)
	at, hurry := s.atOrAfterOrigin(time.Now()), time.Second
	if ready {
		// Adopted containers keep their own beat, or a restart of the daemon
		// would probe the whole node at once.
		at, hurry = s.next(time.Now()), s.period
	}
	for backoff.Sleep(ctx, time.Until(at)) {
		result := p.try(ctx, t, s)
		switch settled := s.record(time.Now(), result); {
		case settled == Successful && !ready:
			ready = true
			tell(Ready)
		case settled == Failed && ready:
			ready = false
			tell(NotReady)
		}
		at = s.next(time.Now())
		// The first try often comes before the program listens. Until it has
		// answered once it is asked again after 1, 2, 4... seconds, so that a
		// rollout does not wait a whole period for each pod.
		if result == Successful {
			hurry = s.period
		}
		if soon := time.Now().Add(hurry); hurry < s.period && soon.Before(at) {
			at, hurry = soon, 2*hurry
		}
	}
}
