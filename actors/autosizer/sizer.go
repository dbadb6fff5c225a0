package autosizer

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
)

const (
	// windowAnnotation replaces policy.DefaultWindow for a pod.
	windowAnnotation        = "resizelet.io/autosize-window"
	leastWindow, mostWindow = 10 * time.Second, 7 * 24 * time.Hour
)

// sizer serves one pod.
type sizer struct {
	opts      *Options
	log       *slog.Logger
	copies    *mailbox.Latest[*v1.Pod]
	snapshots *mailbox.Latest[*podcache.Pod]
	wake      chan struct{} // from the kernel

	publisher publisher
	snapshot  *podcache.Pod
	// settings has no containers while the pod is not selected. It and window are read from written.
	settings   autosizeapi.Settings
	window     time.Duration
	written    [2]string
	containers map[string]*container
}

func newSizer(opts *Options, pod *v1.Pod) *sizer {
	s := &sizer{
		opts: opts, log: opts.Log.With("pod", podutil.Name(pod)), containers: map[string]*container{},
		copies: mailbox.NewLatest[*v1.Pod](), snapshots: mailbox.NewLatest[*podcache.Pod](), wake: make(chan struct{}),
	}
	s.publisher = newPublisher(opts, s.log)
	s.seen(pod)
	return s
}

func (s *sizer) run(ctx context.Context) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("Autosizing a pod failed; it keeps its size", "err", fmt.Sprintf("panic: %v\n%s", cause, debug.Stack()))
		}
		for _, c := range s.containers {
			c.detach(ctx)
		}
		s.opts.Metrics.Forget(s.publisher.pod.UID)
	}()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for listen := s.wake; ; {
		woken := false
		select {
		case <-ctx.Done():
			return
		case pod := <-s.copies.C():
			if !s.seen(pod) {
				continue
			}
		case s.snapshot = <-s.snapshots.C():
		case r := <-s.publisher.results:
			s.publisher.ended(r, time.Now())
		case <-listen:
			woken = true
		case <-timer.C:
			select {
			case <-s.wake:
				woken = true
			default:
			}
		}
		next, rest := s.step(ctx, time.Now())
		if listen = s.wake; woken && next > 0 {
			listen, next = nil, min(next, rest)
		}
		if timer.Stop(); next > 0 {
			timer.Reset(next)
		}
	}
}

// seen takes the API's copy of the pod, and reports whether there is anything new in it.
func (s *sizer) seen(pod *v1.Pod) bool {
	changed := s.publisher.seen(pod)
	written := [2]string{pod.Annotations[autosizeapi.Annotation], pod.Annotations[windowAnnotation]}
	if written == s.written {
		return changed
	}
	s.written, s.settings, s.window = written, autosizeapi.Settings{}, policy.DefaultWindow
	if written[0] == "" {
		return true
	}
	ignore := func(annotation string, err error) {
		s.opts.Recorder.Eventf(podutil.Reference(pod, ""), v1.EventTypeWarning, "InvalidAnnotation", "The annotation %s is ignored: %v", annotation, err)
	}
	var err error
	if s.settings, err = autosizeapi.ParseSettings(written[0]); err != nil {
		ignore(autosizeapi.Annotation, err)
	}
	if window, err := time.ParseDuration(written[1]); err == nil && window >= leastWindow && window <= mostWindow {
		s.window = window
	} else if written[1] != "" {
		ignore(windowAnnotation, fmt.Errorf("want a duration from 10s to 168h, got %.40q", written[1]))
	}
	return true
}

// step samples, decides and publishes. It returns when the next is due, or zero if that takes
// a change, and how long the kernel's wake-ups can be ignored.
func (s *sizer) step(ctx context.Context, now time.Time) (next, rest time.Duration) {
	pod := s.snapshot
	if pod == nil || pod.Phase < lifecycle.Admitted {
		return 0, 0
	}
	report := autosizeapi.Report{Generation: pod.Generation, Containers: map[string]autosizeapi.ContainerReport{}}
	room := s.opts.Room(ctx)
	for _, sizes := range pod.Sizing.Containers {
		if _, ok := s.settings.Containers[sizes.Name]; !ok || pod.Phase > lifecycle.Admitted {
			continue
		}
		c := s.container(now, sizes.Name)
		c.observe(ctx, now, pod, &s.publisher.pod.Status)
		d := c.decide(ctx, now, s.situation(sizes, c.state, room))
		report.Containers[sizes.Name] = d.Report
		for _, r := range resources.All {
			room[r] -= max(max(d.Report.Of(r).Need.Request, sizes.Desired[r].Request.Value())-sizes.Allocated[r].Request.Value(), 0)
		}
		// All pods' regular samples fall together, which wakes the daemon once.
		regular := c.policy.Period() - now.Sub(now.Truncate(c.policy.Period()))
		if c.brakeIsOn() && rewritesCgroups(pod) {
			d.Within = min(d.Within, policy.Rest(c.sample))
		}
		next, rest = soonest(next, min(d.Within, regular)), soonest(rest, policy.Rest(c.sample))
	}
	maps.DeleteFunc(s.containers, func(name string, c *container) bool {
		_, sized := report.Containers[name]
		if !sized {
			c.detach(ctx)
		}
		return !sized
	})
	s.opts.Metrics.Reported(pod.Pod, report)
	return soonest(next, s.publisher.publish(ctx, now, report, min(usageRefresh, s.window/6))), rest
}

// soonest takes zero for never.
func soonest(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

func (s *sizer) container(now time.Time, name string) *container {
	c := s.containers[name]
	if c == nil {
		c = &container{name: name, opts: s.opts, log: s.log.With("container", name), wake: s.wake, policy: policy.Container{Window: s.window}}
		s.containers[name] = c
		c.restore(now, s.publisher.published.Containers[name])
	}
	c.policy.Window = s.window
	return c
}
