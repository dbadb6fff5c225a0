package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const usualParallel = 3

// resizeAll resizes every pod that the command line stands for. It checks them
// all before it patches any.
func (c *client) resizeAll(ctx context.Context, o *options, out printer) (int, error) {
	pods, err := c.selectPods(ctx, o)
	if err != nil {
		return exitFailed, err
	}
	b := batch{out: out, parallel: o.parallel, named: map[string]bool{}}
	for i := range pods {
		ch, err := planChange(&pods[i], o.container, o.sizeFlags)
		if err != nil {
			return exitFailed, fmt.Errorf("pod/%s: %w (nothing was changed)", pods[i].Name, err)
		}
		b.changes = append(b.changes, ch)
	}
	for _, t := range o.targets {
		if t.kind == kindPod {
			b.named[t.name] = true
		}
	}
	status := b.run(ctx, func(ch *change) answer { return c.resize(ctx, o, ch) })
	for _, t := range o.targets {
		if t.kind != kindPod {
			out.line("The template of %s is unchanged: pods made from now on start at its size.", t)
		}
	}
	if o.selector != "" {
		out.line("Templates are unchanged: pods made from now on start at their template's size.")
	}
	return status, nil
}

func (c *client) selectPods(ctx context.Context, o *options) (pods []v1.Pod, err error) {
	if o.selector != "" {
		if pods, err = c.activePods(ctx, o.selector); err == nil && len(pods) == 0 {
			err = fmt.Errorf("no running pod in namespace %s matches %s", c.namespace, o.selector)
		}
		return pods, err
	}
	seen := map[types.UID]bool{}
	for _, t := range o.targets {
		found, err := c.find(ctx, t)
		if err != nil {
			return nil, err
		}
		for _, pod := range found {
			if !seen[pod.UID] {
				seen[pod.UID] = true
				pods = append(pods, pod)
			}
		}
	}
	return pods, nil
}

// batch takes changes a few at a time, and starts none after the first refusal.
type batch struct {
	out      printer
	changes  []*change
	parallel int
	named    map[string]bool // pods asked for by name; the others may come and go
}

type result struct {
	answer
	change *change
	took   time.Duration
}

func (b batch) width() int {
	switch {
	case b.parallel > 0:
		return b.parallel
	case slices.ContainsFunc(b.changes, (*change).restarts):
		return 1
	}
	return usualParallel
}

// run returns the exit status of the first refusal.
func (b batch) run(ctx context.Context, resize func(*change) answer) int {
	results, width := make(chan result), b.width()
	status, started, ended, good := exitOK, 0, 0, 0
	for {
		for ; status == exitOK && ctx.Err() == nil && started < len(b.changes) && started-ended < width; started++ {
			go func(ch *change) {
				start := time.Now()
				results <- result{resize(ch), ch, since(start)}
			}(b.changes[started])
		}
		if ended == started {
			break
		}
		r := <-results
		ended++
		if r.outcome == timedOut && ctx.Err() != nil {
			r.outcome = waiting // the user gave up, not the clock
		}
		b.report(r, ended)
		switch {
		case r.outcome.exitStatus() == exitOK:
			good++
		case r.outcome == gone && !b.named[r.change.pod.Name]:
		case status == exitOK:
			status = r.outcome.exitStatus()
		}
	}
	if len(b.changes) > 1 && good < len(b.changes) {
		b.out.line("Of %d pods: %d succeeded, %d did not, %d not tried.", len(b.changes), good, started-good, len(b.changes)-started)
	}
	return status
}

func (b batch) report(r result, nth int) {
	progress := ""
	if len(b.changes) > 1 {
		progress = fmt.Sprintf("[%d/%d] ", nth, len(b.changes))
	}
	b.out.result(progress, target{kindPod, r.change.pod.Name}, r.answer, r.took, r.change.String())
	if r.outcome == deferred {
		b.out.line("  The new size stays in the pod's spec, and the node applies it once there is room.")
	}
}
