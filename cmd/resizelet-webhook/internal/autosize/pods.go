package autosize

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

const (
	// callTimeout outlasts the apiserver's own, which covers the webhooks that it calls.
	callTimeout = 40 * time.Second
	maxReason   = 400
)

// writePods begins each write when its turn comes, until ctx ends.
func (c *controller) writePods(ctx context.Context, begin func(*decide.Write)) {
	for ctx.Err() == nil {
		var w *decide.Write
		var wake time.Time
		if c.with(func(cluster *decide.Cluster) { w, wake = cluster.Next(time.Now()) }); w != nil {
			begin(w)
			continue
		}
		var due <-chan time.Time
		if !wake.IsZero() {
			due = time.After(time.Until(wake))
		}
		select {
		case <-ctx.Done():
		case <-c.changed.C():
		case <-due:
		}
	}
}

func (c *controller) write(ctx context.Context, w *decide.Write) {
	c.metrics.waits.WithLabelValues(w.Priority.String()).Observe(time.Since(w.Due).Seconds())
	var outcome decide.Outcome
	if len(w.Attempts) == 0 {
		result, _ := c.patch(ctx, w.Pod, "status", types.MergePatchType, annotationsPatch(w))
		outcome.Failed = result != stored
	}
	for _, resize := range w.Attempts {
		result, reason := c.patch(ctx, w.Pod, "resize", types.JSONPatchType, resizePatch(w.Pod, resize))
		if result != refused {
			outcome.Failed = result != stored
			break
		}
		outcome.Refusals = append(outcome.Refusals, reason)
	}
	var resize decide.Resize
	var refusals []decide.Refusal
	c.change(func(cluster *decide.Cluster) { resize, refusals = cluster.Done(time.Now(), w, outcome) })
	c.announce(ctx, w.Pod, resize, refusals)
}

// resizePatch holds only for the spec that the node reported on. The resource version
// would not do: a node writes the status most often just when a container must grow.
func resizePatch(pod *decide.Pod, resize decide.Resize) []byte {
	patch := server.Test("/metadata/uid", string(pod.UID))
	if pod.Generation != 0 { // a pod from before Kubernetes 1.33 has none until its spec changes
		patch = append(patch, server.Test("/metadata/generation", pod.Generation)...)
	}
	return slices.Concat(patch, server.Resize(pod.Sizes, resize.Onto(pod))).Encode()
}

// annotationsPatch is for pods/status, the right to which cannot change a pod's images.
func annotationsPatch(w *decide.Write) []byte {
	type metadata struct {
		UID         types.UID          `json:"uid"`
		Annotations map[string]*string `json:"annotations"`
	}
	m := metadata{w.Pod.UID, map[string]*string{}}
	for key, value := range w.Annotations.ByKey() {
		if m.Annotations[key] = nil; value != "" {
			m.Annotations[key] = &value
		}
	}
	text, _ := json.Marshal(map[string]metadata{"metadata": m}) // this type always encodes
	return text
}

type result string

const (
	stored  result = "stored"
	stale   result = "stale" // the object has changed or gone
	refused result = "refused"
	failed  result = "failed"
)

var results = []result{stored, stale, refused, failed}

func (c *controller) patch(ctx context.Context, pod *decide.Pod, subresource string, kind types.PatchType, patch []byte) (_ result, reason string) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.api.core.Pods(pod.Namespace).Patch(call, pod.Name, kind, patch, metav1.PatchOptions{FieldManager: component}, subresource)
	result := resultOf(err)
	c.metrics.writes.WithLabelValues("pods/"+subresource, string(result)).Inc()
	if ctx.Err() == nil && (result == failed || result == refused && subresource != "resize") {
		c.log.Warn("Patching a pod failed; retrying", "pod", pod.String(), "subresource", subresource, "err", err)
	}
	if result == refused {
		reason = strings.ToValidUTF8(err.Error()[:min(len(err.Error()), maxReason)], "")
	}
	return result, reason
}

func resultOf(err error) result {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return stored
	case !answered:
		return failed
	}
	status := answer.Status()
	// A webhook may refuse with any code.
	if strings.HasPrefix(status.Message, "admission webhook ") {
		return refused
	}
	switch status.Code {
	case http.StatusNotFound, http.StatusConflict:
		return stale
	case http.StatusUnprocessableEntity:
		if status.Details == nil || len(status.Details.Causes) == 0 {
			return stale // a test in the patch has failed
		}
		return refused
	case http.StatusBadRequest, http.StatusForbidden:
		return refused
	case http.StatusInternalServerError:
		if strings.Contains(status.Message, "failed calling webhook") {
			return refused
		}
	}
	return failed
}
