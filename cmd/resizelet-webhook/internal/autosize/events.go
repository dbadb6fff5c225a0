package autosize

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
)

const eventTimeout = 10 * time.Second

// record writes an event, also while the replica stops. client-go's recorder would merge
// a pod's changes from the eleventh, and drop some when many pods change at once. The
// limits on patches already bound their number.
func (c *controller) record(ctx context.Context, about v1.ObjectReference, kind, reason, message string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), eventTimeout)
	defer cancel()
	now := metav1.Now()
	_, err := c.api.core.Events(about.Namespace).Create(ctx, &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: about.Name + "-", Namespace: about.Namespace},
		InvolvedObject: about, Type: kind, Reason: reason, Message: message,
		Source: v1.EventSource{Component: component}, ReportingController: component, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if c.metrics.writes.WithLabelValues("events", string(resultOf(err))).Inc(); err != nil {
		c.log.Warn("Writing an event failed", "about", about.Namespace+"/"+about.Name, "message", message, "err", err)
	}
}

func (c *controller) announce(ctx context.Context, pod *decide.Pod, resize decide.Resize, refusals []decide.Refusal) {
	about := v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	for _, refusal := range refusals {
		c.record(ctx, about, v1.EventTypeWarning, "AutosizeRefused", fmt.Sprintf("Cannot change %s: %s", refusal.Resize[0], refusal.Reason))
	}
	for _, change := range resize {
		c.metrics.changes.WithLabelValues(change.Resource.String(), string(change.Cause)).Inc()
		c.record(ctx, about, v1.EventTypeNormal, "Autosized", change.Explain())
		c.log.Debug("Resized a pod", "pod", pod.String(), "change", change.String(), "cause", change.Cause)
	}
}

// announceStatus tells of each trouble that is new, or has a new reason.
func (c *controller) announceStatus(ctx context.Context, old *api.Autosizer, status api.Status) {
	about := v1.ObjectReference{APIVersion: old.APIVersion, Kind: old.Kind, Namespace: old.Namespace, Name: old.Name, UID: old.UID}
	for _, condition := range status.Conditions {
		before := meta.FindStatusCondition(old.Status.Conditions, condition.Type)
		if slices.Contains([]string{api.Blocked, api.LeftAlone}, condition.Type) && (before == nil || before.Reason != condition.Reason) {
			c.record(ctx, about, v1.EventTypeWarning, condition.Type, condition.Message)
		}
	}
}
