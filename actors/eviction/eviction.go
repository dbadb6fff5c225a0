// Package eviction keeps the node from running out of memory, disk space, inodes
// or process IDs, and holds pods to their own storage limits. It owns the node's
// pressure conditions and the choice of who gives way; stopping a pod is the pod
// actor's work.
//
// Memory and process IDs are judged from the kernel's counters, inside the loop.
// Whatever walks a disk or calls the runtime runs beside it, so neither can delay
// an eviction for memory.
package eviction

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	stored "github.com/resizelet/resizelet/store/record"
)

const (
	// monitorPeriod is the time between readings, and pollPeriod that while a
	// pod that was given no time is stopping.
	monitorPeriod = 10 * time.Second
	pollPeriod    = time.Second
	// releaseTimeout is how long past its grace period an evicted pod may take to
	// give up what it has before the next one is chosen.
	releaseTimeout = 30 * time.Second
)

// hard stands for any hard threshold. A pod's own limits are enforced like one.
var hard = Threshold{}

// Stats reads the node's and the pods' figures. *stats.Reader is one.
type Stats interface {
	Signals() (stats.Signals, error)
	Consumption(pod *podcache.Pod) stats.Consumption
	Storage(ctx context.Context, pod *podcache.Pod, since time.Time) stats.Storage
}

type Options struct {
	NodeName   string
	Thresholds []Threshold
	// TransitionPeriod is how long a condition outlasts its cause.
	TransitionPeriod time.Duration
	// MaxPodGrace caps the grace period at a soft threshold; negative for no cap.
	MaxPodGrace time.Duration
	// StorageLimits enforces emptyDir sizeLimit and ephemeral-storage limits.
	StorageLimits bool

	PodCache *podcache.Cache
	Stats    Stats
	// ReclaimImages removes the unused images, and returns when they are gone.
	ReclaimImages func(ctx context.Context)
	// RemoveDeadContainers, Contribute and Terminate must not block. Terminate is called
	// again for the same pod only to shorten its grace period.
	RemoveDeadContainers func(types.UID)
	Contribute           func(node.Source, node.Contribution)
	Terminate            func(uid types.UID, t stored.Termination, grace time.Duration)
	Recorder             record.EventRecorder
	Log                  *slog.Logger
	// Evictions, if set, returns the counter of a signal.
	Evictions func(signal string) Counter
}

type Counter interface{ Inc() }

// Actor watches the node's signals and evicts pods.
type Actor struct {
	opts  Options
	under atomic.Pointer[pressures]

	// Only the loop touches the rest.
	thresholdTracker *thresholdTracker
	evicted          map[types.UID]eviction // until the pod has finished
	scanning         bool
	lastReadErr      string // the last error about the signals
}

// eviction is an eviction that has been asked for.
type eviction struct {
	grace    time.Duration
	deadline time.Time         // zero once it has passed
	left     stats.Consumption // what the pod still had before the last reading
}

// New contributes the conditions of a node under no pressure, so that the Node is
// never registered without them.
func New(opts Options) *Actor {
	a := &Actor{opts: opts, thresholdTracker: newThresholdTracker(opts.Thresholds, opts.TransitionPeriod), evicted: map[types.UID]eviction{}}
	a.under.Store(new(pressures))
	if opts.Evictions != nil { // a counter must be seen at zero for its first step to show
		for _, signal := range slices.AppendSeq([]string{emptyDirLimit, podLimit, containerLimit}, maps.Keys(signalNames)) {
			opts.Evictions(signal)
		}
	}
	opts.Contribute(source, pressures{}.contribution())
	return a
}

// Admit says whether the node's pressure lets a new pod start, and if not, gives
// the message that goes with the reason Evicted. It never blocks.
func (a *Actor) Admit(pod *v1.Pod) (message string, ok bool) {
	if podutil.IsCritical(pod) {
		return "", true
	}
	return a.under.Load().admit(pod)
}

func (a *Actor) Run(ctx context.Context) {
	var effects sync.WaitGroup
	defer effects.Wait()
	scans := make(chan *diskScan, 1)
	// The first reading evicts nobody. The running pods are still being adopted,
	// and the first to reach the pod cache is not the one that should give way.
	a.observe()
	due := time.NewTimer(monitorPeriod)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-due.C:
			short, separateImageFS := a.observe()
			a.evictForMemoryOrPIDs(short)
			if next, needed := a.planDiskScan(short, separateImageFS); needed {
				a.scanning = true
				effects.Go(func() {
					next.run(ctx)
					scans <- next
				})
			}
		case found := <-scans:
			a.scanning = false
			if ctx.Err() == nil { // or its figures were cut short
				a.evictForDisk(found)
			}
			if !a.awaiting(hard) {
				continue // a slow scan must not put off the next reading
			}
		}
		if a.awaiting(hard) {
			due.Reset(pollPeriod)
		} else {
			due.Reset(monitorPeriod)
		}
	}
}

// observe reads the signals and publishes the pressure.
func (a *Actor) observe() (short []shortage, separateImageFS bool) {
	// Before the reading, so that it counts what the finished pods have freed.
	for uid, o := range a.evicted {
		if pod, known := a.opts.PodCache.ByUID(uid); known && pod.Phase < lifecycle.Released {
			o.left = a.opts.Stats.Consumption(pod)
			if !o.deadline.IsZero() && !time.Now().Before(o.deadline) {
				a.opts.Log.Warn("An evicted pod has not stopped in time, and is no longer waited for", "pod", podutil.Name(pod.Pod))
				o.deadline = time.Time{}
			}
			a.evicted[uid] = o
		} else {
			delete(a.evicted, uid)
		}
	}
	l, err := a.opts.Stats.Signals()
	if err != nil && err.Error() != a.lastReadErr {
		a.lastReadErr = err.Error()
		a.opts.Log.Warn("Some eviction thresholds cannot be checked", "err", err)
	}
	under, short := a.thresholdTracker.read(l, time.Now())
	if !slices.Equal(under, *a.under.Load()) {
		a.under.Store(&under)
		a.opts.Log.Info("The node's pressure changed", "conditions", under)
		a.opts.Contribute(source, under.contribution())
	}
	return short, l.SeparateImageFS
}

// evictForMemoryOrPIDs evicts a pod for the first shortage of memory or process IDs.
func (a *Actor) evictForMemoryOrPIDs(short []shortage) {
	i := slices.IndexFunc(short, func(s shortage) bool { return !s.signal.onDisk() })
	if i < 0 || a.awaiting(short[i].Threshold) && a.victimsMayEnd(short[i]) {
		return
	}
	s := short[i]
	a.announce(s)
	var candidates []candidate
	for _, pod := range a.evictable(s.Threshold) {
		use := a.opts.Stats.Consumption(pod)
		if s.signal == processIDs {
			candidates = append(candidates, candidate{Pod: pod.Pod, used: use.Processes})
		} else {
			candidates = append(candidates, candidate{Pod: pod.Pod, used: use.Memory, usedBy: use.MemoryByContainer})
		}
	}
	a.evictOne(s, candidates)
}

// awaiting says whether an evicted pod has yet to free its share, which holds back
// the next eviction. A hard threshold does not wait out a soft one's grace period.
func (a *Actor) awaiting(t Threshold) bool {
	for _, o := range a.evicted {
		if time.Now().Before(o.deadline) && (t.soft || o.grace <= shortestGrace) {
			return true
		}
	}
	return false
}

// victimsMayEnd says whether the evicted pods could still end a shortage of memory
// or process IDs. One whose processes are gone may be waiting for a slow disk.
func (a *Actor) victimsMayEnd(s shortage) bool {
	var left int64
	for _, o := range a.evicted {
		switch {
		case !time.Now().Before(o.deadline):
		case o.left.Processes > o.left.SandboxProcesses:
			return true
		case s.signal == processIDs:
			left += o.left.Processes
		default:
			left += o.left.Memory
		}
	}
	return left >= s.shortfall
}

func mayEvict(pod *podcache.Pod) bool {
	return pod.Phase >= lifecycle.Admitted && pod.Phase < lifecycle.Released && !podutil.IsCritical(pod.Pod)
}

// evictable lists the pods that an eviction at this threshold would stop sooner.
func (a *Actor) evictable(t Threshold) []*podcache.Pod {
	return slices.DeleteFunc(a.opts.PodCache.All(), func(pod *podcache.Pod) bool {
		if o, evicting := a.evicted[pod.UID]; evicting && o.grace <= t.graceFor(pod.Pod, a.opts.MaxPodGrace) {
			return true
		}
		return !mayEvict(pod)
	})
}

func (a *Actor) announce(s shortage) {
	a.opts.Recorder.Eventf(node.Reference(a.opts.NodeName), v1.EventTypeWarning, "EvictionThresholdMet", "Attempting to reclaim %s", s.signal.resource())
}

func (a *Actor) evictOne(s shortage, candidates []candidate) {
	first, found := choose(s, candidates)
	switch {
	case !found:
		a.opts.Log.Warn("The node is short of a resource, and has no pod that may be evicted", "resource", s.signal.resource())
	case first.freshness == stats.Unanswered:
		a.opts.Log.Warn("The node is short of a resource, and evicts no pod until the runtime reports this one's use",
			"resource", s.signal.resource(), "pod", podutil.Name(first.Pod))
	default:
		v := explain(s, first)
		v.grace = s.graceFor(first.Pod, a.opts.MaxPodGrace)
		a.evict(v)
	}
}

func (a *Actor) evict(v victim) {
	if _, again := a.evicted[v.pod.UID]; !again && a.opts.Evictions != nil {
		a.opts.Evictions(v.signal).Inc()
	}
	a.evicted[v.pod.UID] = eviction{grace: v.grace, deadline: time.Now().Add(v.grace).Add(releaseTimeout)}
	t := stored.Termination{Reason: "Evicted", Message: v.message}
	if !v.overLimit { // a pod that passes its own limit has not been disrupted
		t.Disruption = v.message
	}
	a.opts.Terminate(v.pod.UID, t, v.grace) // before the log, which may be on a slow disk
	a.opts.Recorder.AnnotatedEventf(podutil.Reference(v.pod, ""), v.annotations, v1.EventTypeWarning, "Evicted", "%s", v.message)
	a.opts.Log.Warn("Evicting a pod", "pod", podutil.Name(v.pod), "why", v.message)
}
