package dra

import (
	"context"
	"maps"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/plugins"
)

const (
	// longAbsence is how long a driver may be away, as in an upgrade, and keep its ResourceSlices.
	longAbsence = 30 * time.Second
	probePeriod = 5 * time.Second
)

// withdrawSlices deletes the node's ResourceSlices of each driver that stays away, or the
// scheduler would go on sending pods that cannot start. A driver publishes them again as
// it returns. A node without drivers lists them once, and is then idle.
func (m *Manager) withdrawSlices(ctx context.Context) {
	started := time.Now()
	if !backoff.Sleep(ctx, longAbsence) || !retries.Retry(ctx, func() bool { return m.noteSlices(ctx, started) }) {
		return
	}
	for failures := 0; ; {
		endpoints, arrival := m.drivers.current()
		for _, e := range endpoints {
			if conn, err := plugins.Dial(ctx, e.socket); err == nil {
				_ = conn.Close() // nothing was sent
				m.drivers.see(e.driver, time.Now())
			}
		}
		seen := m.drivers.lastSeen()
		failures++
		if m.withdrawAbsent(ctx, seen) {
			failures = 0
		}
		if len(seen) == 0 && len(endpoints) == 0 {
			select {
			case <-arrival:
			case <-ctx.Done():
			}
		}
		if !backoff.Sleep(ctx, probePeriod+retries.Delay(failures)) {
			return
		}
	}
}

// noteSlices finds the drivers that ran before the daemon started.
func (m *Manager) noteSlices(ctx context.Context, started time.Time) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := m.opts.API.ResourceSlices().List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(resourcev1.ResourceSliceSelectorNodeName, m.opts.NodeName).String(), ResourceVersion: "0",
	})
	if err != nil {
		m.opts.Log.Debug("Listing the node's ResourceSlices failed", "err", err)
		return apierrors.IsNotFound(err) // the cluster has DRA turned off
	}
	for i := range list.Items {
		m.drivers.see(list.Items[i].Spec.Driver, started)
	}
	return true
}

func (m *Manager) withdrawAbsent(ctx context.Context, seen map[string]time.Time) (ok bool) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for driver, at := range seen {
		if time.Since(at) < longAbsence {
			continue
		}
		selector := fields.Set{resourcev1.ResourceSliceSelectorNodeName: m.opts.NodeName, resourcev1.ResourceSliceSelectorDriver: driver}
		err := m.opts.API.ResourceSlices().DeleteCollection(call, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: selector.AsSelector().String()})
		if err != nil && !apierrors.IsNotFound(err) {
			m.opts.Log.Warn("Deleting the ResourceSlices of an absent DRA driver failed; retrying", "driver", driver, "err", err)
			return false
		}
		m.opts.Log.Info("Deleted the ResourceSlices of an absent DRA driver", "driver", driver)
		m.drivers.forget(driver, at)
	}
	return true
}

func (d *drivers) see(driver string, at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if at.After(d.seen[driver]) {
		d.seen[driver] = at
	}
}

func (d *drivers) lastSeen() map[string]time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.seen)
}

// forget spares a driver that has been seen since.
func (d *drivers) forget(driver string, seen time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.seen[driver].Equal(seen) {
		delete(d.seen, driver)
	}
}
