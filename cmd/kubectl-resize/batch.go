package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
)

const usualParallel = 3

// resizeAll resizes every pod that the command line stands for. It checks them
// all before it patches any.
func (c *client) resizeAll(ctx context.Context, o *options, out *output) (int, error) {
	found, err := c.find(ctx, o)
	if err != nil {
		return exitFailed, err
	}
	if o.keep {
		return c.resizeAndKeep(ctx, o, found, out)
	}
	for _, w := range found.workloads {
		if len(w.pods) == 0 {
			return exitFailed, fmt.Errorf("%s has no running pods", w.target)
		}
	}
	changes, err := c.plan(ctx, o, found.pods)
	if err != nil {
		return exitFailed, fmt.Errorf("%w (nothing was changed)", err)
	}
	status, err := c.applyAll(ctx, o, changes, out)
	if err != nil || o.undo {
		return status, err
	}
	for _, w := range found.workloads {
		if kept, _ := w.kept(); len(kept) > 0 { // status shows an annotation that cannot be read
			out.note("Pods of %s made from now on start at its kept size: %s.", w.target, spellKept(kept))
		} else {
			out.note("The template of %s is unchanged: pods made from now on start at its size.", w.target)
		}
	}
	if o.selector != "" {
		out.note("Templates are unchanged: pods made from now on start at their template's size.")
	}
	return status, nil
}

func (c *client) plan(ctx context.Context, o *options, pods []v1.Pod) (changes []*change, err error) {
	for i := range pods {
		ch, err := planChange(&pods[i], o)
		if err == nil {
			ch.claims, err = c.planClaims(ctx, ch.pod, o.storage)
		}
		if err != nil {
			return nil, fmt.Errorf("pod/%s: %w", pods[i].Name, err)
		}
		changes = append(changes, ch)
	}
	return changes, nil
}

func (c *client) applyAll(ctx context.Context, o *options, changes []*change, out *output) (int, error) {
	b := batch{
		out: out, changes: changes, parallel: o.parallel, named: map[string]bool{},
		admit: func(context.Context, *change) *answer { return nil },
		apply: func(ctx context.Context, ch *change) answer { return c.apply(ctx, o, ch) },
	}
	for _, t := range o.targets {
		if t.kind == kindPod {
			b.named[t.name] = true
		}
	}
	if b.restarts() {
		slices.SortStableFunc(b.changes, func(x, y *change) int { return restartOrder(x.pod, y.pod) })
		if err := c.respectBudgets(ctx, o, &b); err != nil {
			return exitFailed, err
		}
	}
	return b.run(ctx), nil
}

// batch takes changes in order, a few at a time, and starts none after the first refusal.
type batch struct {
	out      *output
	changes  []*change
	parallel int
	named    map[string]bool // pods asked for by name; the others may come and go
	// admit waits until a change may begin, or says why it may not.
	admit func(context.Context, *change) *answer
	apply func(context.Context, *change) answer
}

func (b batch) restarts() bool { return slices.ContainsFunc(b.changes, (*change).restarts) }

func (b batch) width() int {
	switch {
	case b.parallel > 0:
		return b.parallel
	case b.restarts():
		return 1
	}
	return usualParallel
}

// run returns the exit status of the first refusal.
func (b batch) run(ctx context.Context) int {
	starting, stop := context.WithCancel(ctx)
	defer stop()
	results, slots := make(chan result), make(chan struct{}, b.width())
	go b.start(ctx, starting, slots, results)

	status, good, tried := exitOK, 0, map[*change]bool{}
	for r := range results {
		tried[r.change] = true
		if r.outcome == timedOut && ctx.Err() != nil {
			r.outcome = waiting // the user gave up, not the clock
		}
		progress := ""
		if len(b.changes) > 1 {
			progress = fmt.Sprintf("[%d/%d] ", len(tried), len(b.changes))
		}
		b.out.result(progress, r)
		switch {
		case r.outcome.exitStatus() == exitOK:
			good++
		case b.stopsAt(r) && status == exitOK:
			status = r.outcome.exitStatus()
			stop()
		}
		<-slots
	}
	for _, ch := range b.changes {
		if !tried[ch] {
			b.out.document.NotTried = append(b.out.document.NotTried, ch.pod.Name)
		}
	}
	if len(b.changes) > 1 && good < len(b.changes) {
		b.out.line("Of %d pods: %d succeeded, %d did not, %d not tried.", len(b.changes), good, len(tried)-good, len(b.changes)-len(tried))
	}
	return status
}

func (b batch) stopsAt(r result) bool {
	return r.outcome.exitStatus() != exitOK && (r.outcome != gone || b.named[r.target.name])
}

// start begins each change once it has a slot, until starting ends. Changes under way go on until ctx ends.
func (b batch) start(ctx, starting context.Context, slots chan<- struct{}, results chan<- result) {
	var running sync.WaitGroup
	defer close(results)
	defer running.Wait()
	for _, ch := range b.changes {
		slots <- struct{}{}
		r := result{target: target{kindPod, ch.pod.Name}, what: ch.String(), change: ch}
		refusal := b.admit(starting, ch)
		switch {
		case starting.Err() != nil:
			return
		case refusal != nil:
			r.answer = *refusal
			if results <- r; b.stopsAt(r) {
				return
			}
		default:
			running.Go(func() {
				start := time.Now()
				r.answer = b.apply(ctx, ch)
				r.took = since(start)
				results <- r
			})
		}
	}
}
