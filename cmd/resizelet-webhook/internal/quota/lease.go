package quota

import (
	"context"
	"crypto/sha256"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/ledger"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

// A root queue's ledger is an annotation of a Lease: that needs no CRD, and the
// right to write it is good for nothing else.
const (
	ledgerAnnotation = "resizelet.io/reservations"
	// originAnnotation is the UID of the Lease that the ledger was written to. A copy
	// restored from a backup has another, and its versions are not this cluster's.
	originAnnotation = "resizelet.io/origin"
)

func leaseName(root string) string {
	if name := "quota-" + root; len(name) <= validation.DNS1123SubdomainMaxLength {
		return name
	}
	return fmt.Sprintf("quota.%x", sha256.Sum256([]byte(root)))
}

// load reads a root queue's ledger. If there is none, the Lease is yet to be created.
func (r *reserver) load(ctx context.Context, root string) (*coordinationv1.Lease, *ledger.Ledger, error) {
	lease, err := r.api.leases.Get(ctx, leaseName(root), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: leaseName(root)}}, &ledger.Ledger{}, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("read the reservations: %w", err)
	}
	l, err := ledger.Parse(lease.Annotations[ledgerAnnotation])
	if err != nil {
		r.log.Warn("Starting a damaged ledger afresh", "lease", lease.Name, "err", err)
	}
	if lease.Annotations[originAnnotation] != string(lease.UID) {
		l.Seen = 0
	}
	return lease, &l, nil
}

// store writes a ledger, unless another replica has since it was loaded.
func (r *reserver) store(ctx context.Context, root usagecache.Queue, lease *coordinationv1.Lease, l *ledger.Ledger) error {
	text, err := l.Encode()
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, ledgerAnnotation, text)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, originAnnotation, string(lease.UID))
	if lease.ResourceVersion == "" {
		// The Lease goes with its queue.
		lease.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: queueResource.GroupVersion().String(), Kind: "Queue", Name: root.Name, UID: root.UID,
		}}
		_, err = r.api.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		_, err = r.api.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write the reservations: %w", err)
	}
	return nil
}

// checkAccess tries whether a ledger could be stored. Run by hand, with the right to, it makes the namespace.
func (r *reserver) checkAccess(ctx context.Context) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{GenerateName: "quota-"}}
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := r.api.leases.Create(ctx, lease, dryRun)
	if apierrors.IsNotFound(err) {
		namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.namespace}}
		if _, failure := r.api.core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); failure == nil {
			_, err = r.api.leases.Create(ctx, lease, dryRun)
		}
	}
	if err != nil {
		return fmt.Errorf("reservations cannot be written to --namespace=%s: %w", r.namespace, err)
	}
	return nil
}
