package autosize

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
)

const (
	statusPeriod = time.Second
	// sweepPeriod is for what in a status depends on the time alone.
	sweepPeriod       = 5 * time.Minute
	statusesPerSecond = 20
)

// writeStatuses keeps the Autosizers' statuses up to date until ctx ends.
func (c *controller) writeStatuses(ctx context.Context) {
	limiter := rate.NewLimiter(statusesPerSecond, 5*statusesPerSecond)
	var swept time.Time
	for backoff.Sleep(ctx, statusPeriod) {
		var dirty []types.NamespacedName
		c.with(func(cluster *decide.Cluster) {
			if time.Since(swept) > sweepPeriod {
				swept = time.Now()
				for _, a := range cluster.Autosizers() {
					cluster.MarkDirty(a)
				}
			}
			dirty = cluster.Dirty()
		})
		for _, key := range dirty {
			var old *api.Autosizer
			var status api.Status
			if c.with(func(cluster *decide.Cluster) { old, status = cluster.Status(time.Now(), key) }); old == nil {
				continue
			}
			if limiter.Wait(ctx) != nil {
				return
			}
			if c.writeStatus(ctx, old, status) {
				c.announceStatus(ctx, old, status)
			} else {
				c.with(func(cluster *decide.Cluster) { cluster.MarkDirty(old) })
			}
		}
	}
}

// writeStatus holds only for the version that the status was made from, so no history is lost.
func (c *controller) writeStatus(ctx context.Context, old *api.Autosizer, status api.Status) bool {
	next := *old
	next.Status = status
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&next)
	if err == nil {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_, err = c.api.custom.Resource(api.Resource).Namespace(old.Namespace).UpdateStatus(call,
			&unstructured.Unstructured{Object: object}, metav1.UpdateOptions{FieldManager: component})
	}
	result := resultOf(err)
	c.metrics.writes.WithLabelValues("autosizers/status", string(result)).Inc()
	if ctx.Err() == nil && (result == failed || result == refused) {
		c.log.Warn("Writing a status failed; retrying", "autosizer", old.Namespace+"/"+old.Name, "err", err)
	}
	return result == stored
}
