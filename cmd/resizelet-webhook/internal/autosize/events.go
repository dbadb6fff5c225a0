package autosize

import (
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
)

// startEvents sends events in the background, until stop is called.
func (c *controller) startEvents() (stop func()) {
	// By default the eleventh change of a pod would be merged with others, and the 26th
	// dropped. The limit on patches already bounds their number.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		MaxEvents: math.MaxInt, MaxIntervalInSeconds: 1, BurstSize: 200, QPS: 2,
	}))
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: c.api.core.Events("")})
	c.events = broadcaster.NewRecorder(runtime.NewScheme(), v1.EventSource{Component: component})
	return broadcaster.Shutdown
}

func (c *controller) announce(pod *decide.Pod, resize decide.Resize, refusals []decide.Refusal) {
	about := &v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	for _, refusal := range refusals {
		c.events.Eventf(about, v1.EventTypeWarning, "AutosizeRefused", "Cannot change %s: %s", refusal.Resize[0], refusal.Reason)
	}
	for _, change := range resize {
		c.metrics.changes.WithLabelValues(change.Resource.String(), string(change.Cause)).Inc()
		c.events.Event(about, v1.EventTypeNormal, "Autosized", change.Explain())
		c.log.Debug("Resized a pod", "pod", pod.String(), "change", change.String(), "cause", change.Cause)
	}
}

// announceStatus tells of each trouble that is new, or has a new reason.
func (c *controller) announceStatus(old *api.Autosizer, status api.Status) {
	about := &v1.ObjectReference{APIVersion: old.APIVersion, Kind: old.Kind, Namespace: old.Namespace, Name: old.Name, UID: old.UID}
	for _, condition := range status.Conditions {
		before := meta.FindStatusCondition(old.Status.Conditions, condition.Type)
		if slices.Contains([]string{api.Blocked, api.LeftAlone}, condition.Type) && (before == nil || before.Reason != condition.Reason) {
			c.events.Event(about, v1.EventTypeWarning, condition.Type, condition.Message)
		}
	}
}
