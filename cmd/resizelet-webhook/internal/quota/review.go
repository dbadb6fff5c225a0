package quota

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/ledger"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

var (
	podResource = metav1.GroupVersionResource{Version: "v1", Resource: "pods"}
	errChanged  = errors.New("the pod or its queues changed meanwhile")
)

func (h *hook) Review(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	if request.Operation != admissionv1.Update || request.Resource != podResource || request.SubResource != "resize" {
		return server.Allow(), nil
	}
	old, err := decodePod(request.OldObject.Raw)
	if err != nil {
		return nil, fmt.Errorf("decode oldObject: %w", err)
	}
	resized, err := decodePod(request.Object.Raw)
	if err != nil {
		return nil, fmt.Errorf("decode object: %w", err)
	}
	a := &answer{decision: exempt}
	var warnings []string
	if charge.Counts(old) {
		pod := usagecache.PodOf(old, h.options.Scheduler)
		a = h.decide(ctx, pod, charge.Spec(resized), request.DryRun != nil && *request.DryRun)
		if a.decision != unknownPod && a.decision != unchecked && a.decision != retry {
			warnings = h.warnings(pod, old.Labels)
		}
	}
	h.metrics.decisions.WithLabelValues(string(a.decision)).Inc()
	h.log.Debug("Reviewed a resize", "namespace", old.Namespace, "pod", old.Name, "decision", a.decision, "message", a.message)
	response := a.response()
	response.Warnings = append(response.Warnings, warnings...)
	return response, nil
}

// warnings waits for nothing, since it is asked about shrinks too.
func (h *hook) warnings(pod *usagecache.Pod, labels map[string]string) (warnings []string) {
	h.view.read(func() {
		if h.view.full() == nil {
			warnings = h.view.cache.Warnings(pod.GroupName(), labels)
		}
	})
	h.metrics.ignored.Add(float64(len(warnings)))
	return warnings
}

// decide reviews a pod's move to a new spec total. What needs no room passes on the
// request alone, so nothing that goes wrong here can hold up a shrink.
func (h *hook) decide(ctx context.Context, pod *usagecache.Pod, spec charge.Amount, dryRun bool) *answer {
	target := charge.Target(pod.Spec, spec)
	growth := target.Above(pod.Charge)
	queued := h.options.Validate && pod.Group != "" && !growth.IsZero()
	paced := h.options.MaxUpsizes > 0 && !spec.Above(pod.Spec).IsZero()
	if !queued && !paced {
		return &answer{decision: exempt}
	}
	pod, refusal := h.recognise(ctx, pod)
	if refusal == nil && paced {
		refusal = h.pace(pod, time.Now())
	}
	if refusal != nil {
		return refusal
	}
	if !queued {
		return &answer{decision: exempt}
	}
	account, instead := h.account(ctx, pod)
	if instead != nil {
		return instead
	}
	ceilings := slices.Collect(ledger.Ceilings(account, growth))
	if len(ceilings) == 0 {
		return &answer{decision: exempt}
	}
	if h.options.BlockBounded {
		return &answer{blocked, fmt.Sprintf("%s, and no pod may grow under a bound (--block-upsize-on-bounded-queues)", ceilings[0])}
	}
	return h.reserve(ctx, account.Root(), ledger.Request{Pod: pod, Target: target, DryRun: dryRun})
}

// recognise waits until the watch has got as far as the pod in a request, and
// returns the pod as the watch has it.
func (h *hook) recognise(ctx context.Context, reviewed *usagecache.Pod) (*usagecache.Pod, *answer) {
	var seen *usagecache.Pod
	var filling error
	if !h.view.await(ctx, func() bool {
		seen, filling = h.view.cache.Pod(reviewed.UID), h.view.full()
		return filling == nil && h.view.cache.Version() >= reviewed.Version
	}) {
		if filling != nil {
			return nil, tryAgain(filling)
		}
		return nil, tryAgain(errBehind)
	}
	switch {
	case seen != nil && seen.Generation > reviewed.Generation:
		return nil, tryAgain(errChanged)
	case seen != nil && seen.Generation == reviewed.Generation && seen.Name == reviewed.Name && seen.Spec == reviewed.Spec && seen.GroupName() == reviewed.GroupName():
		return seen, nil
	case h.authenticated:
		return reviewed, nil
	}
	return nil, &answer{unknownPod, "the request does not match a bound, unfinished pod that the webhook has seen"}
}

// pace counts the upsizes that the watch has shown. So every replica counts the
// same ones, and none that was refused, retried or a dry run.
func (h *hook) pace(pod *usagecache.Pod, now time.Time) *answer {
	recent, most := pod.Upsizes(now), int(h.options.MaxUpsizes)
	if len(recent) < most {
		return nil
	}
	wait := recent[len(recent)-most].Add(usagecache.UpsizeWindow).Sub(now).Truncate(time.Second) + time.Second
	return &answer{rateLimited, fmt.Sprintf("the pod has reached --max-upsizes-per-minute=%d, and may raise its requests again in %s", most, wait)}
}

func (h *hook) reserve(ctx context.Context, root usagecache.Queue, resize ledger.Request) *answer {
	decided, err := h.reserver.decide(ctx, root, resize)
	if err != nil {
		return tryAgain(err)
	}
	switch decided.Outcome {
	case ledger.Fits, ledger.Reserved:
		return &answer{decision: fits}
	case ledger.Outdated:
		return tryAgain(errChanged)
	case ledger.Full:
		return tryAgain(fmt.Errorf("too many resizes are under way under queue %q", root.Name))
	case ledger.Exceeds:
	}
	var reasons []string
	for _, excess := range decided.Excesses {
		reasons = append(reasons, excess.String())
	}
	return &answer{exceeds, strings.Join(reasons, "; ")}
}
