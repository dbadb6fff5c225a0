package downscale

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

type hook struct {
	opts  Options
	core  coreclient.CoreV1Interface
	apps  appsclient.AppsV1Interface
	nodes *nodes
	watch *watch
	// attempts maps an attemptKey to its attempt.
	attempts *cache.LRUExpireCache

	events *events
	delays *prometheus.HistogramVec
	log    *slog.Logger
}

// Run follows the pods' marks and takes off those that are spent.
func (h *hook) Run(ctx context.Context) error {
	defer h.events.start(h.core)()
	var running sync.WaitGroup
	running.Go(func() { h.watch.run(ctx, h.log) })
	running.Go(func() { h.sweepUntil(ctx) })
	running.Wait()
	return nil
}

// Ready waits for the first list of pods.
func (h *hook) Ready() error {
	if version, _ := h.watch.progress(); version == "" {
		return errors.New("the pods have not been listed yet")
	}
	return nil
}

// Review lets every request through, a scale-down once its victims are marked.
func (h *hook) Review(ctx context.Context, review *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	r, err := decode(review)
	if err != nil {
		return nil, err
	}
	// With no replicas left there is nothing to choose.
	if r.to >= r.from || r.to <= 0 || ptr.Deref(review.DryRun, false) {
		return server.Allow(), nil
	}
	begun := time.Now()
	ctx, cancel := context.WithTimeout(ctx, h.opts.Deadline)
	defer cancel()
	o := h.steer(ctx, r)
	h.report(r, o, time.Since(begun))
	return server.Allow(o.warnings()...), nil
}

// request is a change of a ReplicaSet's replicas.
type request struct {
	// old is the metadata of the version that is being changed.
	old      metav1.ObjectMeta
	from, to int32
	// updated is nil for a change through the scale subresource.
	updated *appsv1.ReplicaSet
}

// decode returns the zero request for anything but an update of a ReplicaSet.
func decode(review *admissionv1.AdmissionRequest) (request, error) {
	if review.Operation != admissionv1.Update || review.Resource.Group != appsv1.GroupName || review.Resource.Resource != "replicasets" {
		return request{}, nil
	}
	switch review.SubResource {
	case "":
		old, updated, err := versions[appsv1.ReplicaSet](review)
		return request{old.ObjectMeta, replicasOf(&old), replicasOf(&updated), &updated}, err
	case "scale":
		old, updated, err := versions[autoscalingv1.Scale](review)
		return request{old.ObjectMeta, old.Spec.Replicas, updated.Spec.Replicas, nil}, err
	}
	return request{}, nil
}

func versions[T any](review *admissionv1.AdmissionRequest) (old, updated T, err error) {
	if err := json.Unmarshal(review.OldObject.Raw, &old); err != nil {
		return old, updated, fmt.Errorf("decode oldObject: %w", err)
	}
	if err := json.Unmarshal(review.Object.Raw, &updated); err != nil {
		return old, updated, fmt.Errorf("decode object: %w", err)
	}
	return old, updated, nil
}

func replicasOf(set *appsv1.ReplicaSet) int32 { return ptr.Deref(set.Spec.Replicas, 1) }
