package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	apiTimeout = 10 * time.Second
	// writeGap spaces writes, so that a fight with another writer stays slow.
	writeGap   = 200 * time.Millisecond
	maxBackoff = 7 * time.Second
)

var writeRetries = backoff.Exponential{First: writeGap, Max: maxBackoff}

// writer is the state of the writes to the Node, of which one is in flight.
type writer struct {
	busy bool
	// exists says that the Node last seen is believed to be there still.
	exists bool
	// relabelled says that the labels of this run of the daemon have been set.
	relabelled bool
	// sent is the difference that the last write was to close. futile is one that
	// a write left open, as when an older apiserver drops a field: it is no
	// reason to write again.
	sent, futile string

	failures  int // in a row
	notBefore time.Time
	reportAt  time.Time
}

// outcome is the result of one write.
type outcome struct {
	base *v1.Node // what the write started from; nil for a registration
	node *v1.Node
	// created says that the write made the Node, and did not just find it.
	created bool
	err     error
}

// nextCheck is when the passing of time alone may call for a write.
func (w *writer) nextCheck(now time.Time) (time.Time, bool) {
	if w.notBefore.After(now) {
		return w.notBefore, !w.busy
	}
	return w.reportAt, !w.busy && w.reportAt.After(now)
}

// nextWrite returns the write to start now, if any.
func (a *Actor) nextWrite(now time.Time) func(context.Context) outcome {
	w := &a.writer
	// To write before the runtime has been asked would turn a healthy node
	// NotReady each time the daemon restarts.
	if w.busy || now.Before(w.notBefore) || !a.facts.runtime.Checked {
		return nil
	}
	if !w.exists {
		w.busy, w.sent = true, ""
		// A deleted Node stays so until the daemon restarts. One that came back by
		// itself would have lost its cordon, on a machine about to be switched off.
		node, create := a.facts.newNode(now), a.opts.Register && a.seen == nil
		return func(ctx context.Context) outcome { return a.register(ctx, node, create) }
	}
	base, desired := a.seen, a.facts.desired(a.seen, now)
	if !w.relabelled {
		a.facts.relabel(desired)
	}
	gap := difference(base, desired)
	if w.relabelled && now.Before(w.reportAt) && (gap == "" || gap == w.futile) {
		return nil
	}
	a.facts.heartbeat(desired, now)
	w.busy, w.sent = true, gap
	return func(ctx context.Context) outcome { return a.patch(ctx, base, desired) }
}

// register finds the Node, or else may create it.
func (a *Actor) register(ctx context.Context, node *v1.Node, create bool) outcome {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	found, err := a.nodes.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && create {
		created, err := a.nodes.Create(ctx, node, metav1.CreateOptions{})
		return outcome{node: created, created: true, err: err}
	}
	return outcome{node: found, err: err}
}

// patch asks for no warning about the fields that an older apiserver drops.
func (a *Actor) patch(ctx context.Context, base, desired *v1.Node) outcome {
	patch, err := statusPatch(base, desired)
	if err != nil {
		return outcome{base: base, err: err}
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	node, err := a.nodes.Patch(ctx, base.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore}, "status")
	return outcome{base: base, node: node, err: err}
}

func (a *Actor) finishWrite(out outcome, now time.Time) {
	w := &a.writer
	w.busy = false
	if out.err != nil {
		w.failures++
		delay := writeRetries.Delay(w.failures)
		w.notBefore = now.Add(delay)
		if apierrors.IsNotFound(out.err) || apierrors.IsConflict(out.err) {
			w.exists = false // read it afresh, without counting on the watch
		}
		a.opts.Log.Warn("Cannot write the Node", "node", a.opts.Name, "retryIn", delay, "err", out.err)
		return
	}
	w.failures = 0
	if !older(out.node, a.seen) || a.seen == out.base || !w.exists {
		a.see(out.node)
	}
	if out.base == nil && !out.created {
		return
	}
	if out.created {
		a.opts.Log.Info("Registered the Node", "node", a.opts.Name)
		out.base = &v1.Node{}
	}
	a.announce(out.base, out.node)
	w.relabelled = true
	if w.sent != "" && w.sent == difference(out.node, a.facts.desired(out.node, now)) {
		w.futile = w.sent
	}
	// The jitter keeps nodes that started together from reporting together.
	w.notBefore, w.reportAt = now.Add(writeGap), now.Add(wait.Jitter(a.opts.ReportPeriod, 0.04))
}

// observe takes in what the watch saw, which may be older than a write's answer.
func (a *Actor) observe(node *v1.Node) {
	switch {
	case node == nil:
		a.opts.Log.Warn("The Node was deleted; restart resizelet to register it again", "node", a.opts.Name)
		a.writer.exists = false
	case !older(node, a.seen):
		a.see(node)
	}
}

func older(node, than *v1.Node) bool {
	if than == nil {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, than.ResourceVersion)
	return err == nil && order < 0
}

func (a *Actor) see(node *v1.Node) {
	old := a.seen
	if old == nil {
		old = &v1.Node{}
	}
	trimmed := *node
	trimmed.ManagedFields = nil
	a.seen, a.writer.exists = &trimmed, true

	if node.UID != old.UID {
		a.writer.relabelled = false // one that was made again by hand may have no labels
		a.publish()                 // the lease takes its owner from the View
		a.lease.start()
	}
	if cidrs := strings.Join(node.Spec.PodCIDRs, ","); cidrs != "" && cidrs != strings.Join(old.Spec.PodCIDRs, ",") {
		a.podCIDRs.Put(cidrs)
	}
	switch {
	case node.Spec.Unschedulable == old.Spec.Unschedulable:
	case node.Spec.Unschedulable:
		a.announceState("NodeNotSchedulable")
	default:
		a.announceState("NodeSchedulable")
	}
}

// announce records an event for each change of state that a write made.
func (a *Actor) announce(before, after *v1.Node) {
	for _, kind := range a.facts.ownConditions() {
		was, is := condition(before, kind), condition(after, kind)
		if is.Status != was.Status && is.Reason != "" {
			a.announceState("Node" + strings.TrimPrefix(is.Reason, "Kubelet"))
		}
	}
	if was, is := before.Status.NodeInfo.BootID, after.Status.NodeInfo.BootID; was != "" && was != is {
		a.event(v1.EventTypeWarning, "Rebooted", fmt.Sprintf("Node %s has been rebooted, boot id: %s", a.opts.Name, is))
	}
}

func (a *Actor) announceState(state string) {
	a.event(v1.EventTypeNormal, state, fmt.Sprintf("Node %s status is now: %s", a.opts.Name, state))
}
