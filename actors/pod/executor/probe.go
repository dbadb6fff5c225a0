package executor

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/cri"
)

func (j *job) target(t op.Target) probe.Target {
	return probe.Target{Pod: j.pod, Container: j.container(t.Container), ID: t.ID, PodIP: t.PodIP}
}

var probeResults = map[probe.Change]op.ProbeResult{
	probe.Started: op.Started, probe.Ready: op.Ready, probe.NotReady: op.NotReady,
	probe.StartupFailed: op.Unhealthy, probe.LivenessFailed: op.Unhealthy,
}

func (j *job) probe(ctx context.Context, s op.Probe, report func(op.ProbeReport)) error {
	t := j.target(s.Target)
	t.StartedAt, t.Started, t.Ready = s.Since, s.Started, s.Ready
	t.Warn = func(kind probe.Kind, reason, message string) {
		report(op.ProbeReport{Probe: string(kind), Warning: &op.Warning{Container: s.Container, Reason: reason, Message: message}})
	}
	j.Prober.Run(ctx, t, func(c probe.Change) { report(op.ProbeReport{Result: probeResults[c]}) })
	return nil
}

func (j *job) hooks(container string) v1.Lifecycle {
	if c := j.container(container); c != nil && c.Lifecycle != nil {
		return *c.Lifecycle
	}
	return v1.Lifecycle{}
}

func (j *job) hook(ctx context.Context, on op.Target, handler *v1.LifecycleHandler) error {
	if handler == nil {
		return nil
	}
	t := j.target(on)
	t.Warn = func(_ probe.Kind, reason, message string) { j.warn(on.Container, reason, message) }
	return j.Prober.Hook(ctx, t, handler)
}

func (j *job) preStop(ctx context.Context, s op.PreStop) error {
	ctx, cancel := context.WithTimeout(ctx, s.Grace)
	defer cancel()
	err := j.hook(ctx, s.Target, j.hooks(s.Container).PreStop)
	if errors.Is(err, cri.ErrUnknownOutcome) && ctx.Err() != nil {
		return errors.New(err.Error()) // the hook ran out of time; the runtime did not drop it
	}
	return err
}

func (j *job) resizeHook(ctx context.Context, s op.ResizeHook) error {
	handler := s.Hook.At(s.Size, resources.RequestsOf(j.View().Allocatable))
	return j.Prober.ResizeHook(ctx, j.target(s.Target), handler, op.Seconds(int64(s.Hook.TimeoutSeconds)))
}
