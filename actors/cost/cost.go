// Package cost asks pods what losing them would cost: on request, and on a
// period for those that want it published. It only looks at pods, through the
// pod cache, and runs no command but one from a pod's spec.
package cost

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/podcache"
)

const (
	reasonFailed  = "CostProbeFailed"
	reasonInvalid = "CostProbeInvalid"
	reasonIgnored = "CostProbeIgnored"
)

// Prober runs a handler for its output.
type Prober interface {
	Output(ctx context.Context, t probe.Target, h v1.ProbeHandler, timeout time.Duration, limit int) ([]byte, error)
}

type Options struct {
	PodCache *podcache.Cache
	Prober   Prober
	Pods     func(namespace string) Pods
	Recorder record.EventRecorder
	Log      *slog.Logger
}

// Meter measures costs. Its methods may be called at the same time.
type Meter struct {
	opts Options
	// running keeps each pod to one probe at a time, however many callers ask.
	running singleflight.Group
}

func New(opts Options) *Meter { return &Meter{opts: opts} }

// Read runs the probes of the named pods side by side.
func (m *Meter) Read(ctx context.Context, names []types.NamespacedName) costapi.Answer {
	answer := costapi.Answer{Pods: make([]costapi.Reading, len(names))}
	var reading sync.WaitGroup
	for i, name := range names {
		reading.Go(func() { answer.Pods[i] = m.read(ctx, name) })
	}
	reading.Wait()
	return answer
}

func (m *Meter) read(ctx context.Context, name types.NamespacedName) costapi.Reading {
	r := costapi.Reading{Namespace: name.Namespace, Name: name.Name, Error: "the pod is not on this node"}
	if pod, ok := m.opts.PodCache.ByName(name.Namespace, name.Name); ok {
		r.UID = pod.UID
		if cost, err := m.ask(ctx, pod); err != nil {
			r.Error = err.Error()
		} else {
			r.Cost, r.Error = &cost, ""
		}
	}
	r.Time = time.Now().UTC()
	return r
}

func (m *Meter) ask(ctx context.Context, pod *podcache.Pod) (int32, error) {
	s, err := probeOf(pod)
	if err != nil {
		return 0, err
	}
	if !pod.Containers[s.Container].Current.Running {
		return 0, fmt.Errorf("container %q is not running", s.Container)
	}
	cost, err := m.measure(ctx, pod, s)
	if err != nil {
		m.failed(pod, s, err)
	}
	return cost, err
}

// measure takes no longer than the probe's time-out allows.
func (m *Meter) measure(ctx context.Context, pod *podcache.Pod, s spec) (int32, error) {
	cost, err, _ := m.running.Do(string(pod.UID), func() (any, error) {
		target := probe.Target{
			Pod: pod.Pod, Container: podutil.FindContainer(pod.Pod, s.Container),
			ID: pod.Containers[s.Container].Current.ID, PodIP: pod.Status.PodIP,
		}
		// Others may be waiting on this run when its first caller hangs up.
		output, err := m.opts.Prober.Output(context.WithoutCancel(ctx), target, s.ProbeHandler, seconds(s.TimeoutSeconds), maxOutput)
		if err != nil {
			return int32(0), err
		}
		return parseCost(output)
	})
	return cost.(int32), err
}

func (m *Meter) failed(pod *podcache.Pod, s spec, err error) {
	m.warn(pod, s.Container, reasonFailed, "The cost probe gave no cost: "+err.Error())
}

func (m *Meter) warn(pod *podcache.Pod, container, reason, message string) {
	m.opts.Recorder.Event(podutil.Reference(pod.Pod, container), v1.EventTypeWarning, reason, strings.ToValidUTF8(message, "\uFFFD"))
}
