package quota

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

// Reasons to leave a resize unchecked, besides the gaps that the cache finds.
const (
	missingCRD usagecache.GapKind = "missing_crd"
	unreadable usagecache.GapKind = "unreadable"
)

var uncheckedReasons = []usagecache.GapKind{usagecache.MissingGroup, usagecache.MissingQueue, usagecache.Cycle, missingCRD, unreadable}

// account finds where a pod is charged, or else what to answer. A gap lets the
// resize through, so it is believed only once the apiserver has confirmed it.
func (h *hook) account(ctx context.Context, pod *usagecache.Pod) (account usagecache.Account, instead *answer) {
	var gap, awaited *usagecache.Gap
	for h.view.await(ctx, func() bool {
		account, gap = h.view.cache.Account(pod.GroupName())
		return gap == nil || awaited == nil || *gap != *awaited
	}) {
		if gap == nil {
			return account, nil
		}
		if instead := h.confirm(ctx, pod.Namespace, gap); instead != nil {
			return account, instead
		}
		awaited = gap
	}
	return account, tryAgain(errBehind)
}

// confirm returns nil if what is missing exists, and has only to arrive.
func (h *hook) confirm(ctx context.Context, namespace string, gap *usagecache.Gap) *answer {
	if gap.Kind == usagecache.Cycle || len(validation.IsDNS1123Subdomain(gap.Name)) > 0 {
		return h.unchecked(gap.Kind, gap.String())
	}
	kind, client := queues, h.api.queues
	if gap.Kind == usagecache.MissingGroup {
		kind, client = groups, h.api.groups.Namespace(namespace)
	}
	found, err := client.Get(ctx, gap.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if !aboutAnObject(err) {
			return h.unchecked(missingCRD, fmt.Sprintf("the CRD %s.%s is not installed", kind, queueResource.Group))
		}
		return h.unchecked(gap.Kind, gap.String())
	} else if err != nil {
		return tryAgain(err)
	}
	if kind == groups {
		_, err = groupOf(found)
	} else {
		_, err = queueOf(found)
	}
	if err != nil {
		return h.unchecked(unreadable, err.Error())
	}
	return nil
}

// aboutAnObject tells the NotFound of an object from that of its whole resource.
func aboutAnObject(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && !apierrors.IsUnexpectedServerError(err) && failure.ErrStatus.Details != nil && failure.ErrStatus.Details.Name != ""
}

func (h *hook) unchecked(reason usagecache.GapKind, why string) *answer {
	h.metrics.unchecked.WithLabelValues(string(reason)).Inc()
	return &answer{unchecked, "the resize was not checked against a queue's quota: " + why}
}
