package objects

import (
	"bytes"
	"context"
	"encoding/pem"
	"fmt"
	"slices"

	certificates "k8s.io/api/certificates/v1beta1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

const certificateBlock = "CERTIFICATE"

func trustBundleRef(p *v1.ClusterTrustBundleProjection) ref {
	if p.Name != nil {
		return ref{kind: trustBundles, name: *p.Name}
	}
	return ref{kind: signerBundles, name: ptr.Deref(p.SignerName, "")}
}

// TrustAnchors returns the certificates of the ClusterTrustBundles that an acquired pod's
// projection selects, each once, in PEM. Their order means nothing.
func (c *Cache) TrustAnchors(ctx context.Context, p *v1.ClusterTrustBundleProjection) ([]byte, error) {
	r := trustBundleRef(p)
	bundles, err := readWatched[*certificates.ClusterTrustBundle](ctx, c, r)
	if err != nil {
		return nil, err
	}
	missing := fmt.Errorf("ClusterTrustBundle %q not found", r.name)
	if p.Name == nil {
		selector, err := metav1.LabelSelectorAsSelector(p.LabelSelector) // none selects nothing
		if err != nil {
			return nil, fmt.Errorf("labelSelector: %w", err)
		}
		bundles = slices.DeleteFunc(bundles, func(b *certificates.ClusterTrustBundle) bool { return !selector.Matches(labels.Set(b.Labels)) })
		missing = fmt.Errorf("no ClusterTrustBundle of the signer %q matches the labelSelector", r.name)
	}
	if len(bundles) == 0 && !ptr.Deref(p.Optional, false) {
		return nil, missing
	}
	var anchors [][]byte
	for _, b := range bundles {
		anchors = append(anchors, pemBlocks([]byte(b.Spec.TrustBundle), certificateBlock)...)
	}
	slices.SortFunc(anchors, bytes.Compare)
	return slices.Concat(slices.CompactFunc(anchors, bytes.Equal)...), nil
}

// pemBlocks returns the blocks of one type, without headers or the text between them,
// which not every program can read.
func pemBlocks(text []byte, kind string) (blocks [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			blocks = append(blocks, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: block.Bytes}))
		}
	}
	return blocks
}

// readWatched returns all that the watch of an acquired pod's reference has.
func readWatched[T metav1.Object](ctx context.Context, c *Cache, r ref) ([]T, error) {
	c.mu.Lock()
	object := c.watched[r]
	c.mu.Unlock()
	if object == nil {
		return nil, fmt.Errorf("no pod of the node refers to %s", r)
	}
	found, err := read[T](ctx, object.watchCache)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", r, err)
	}
	return found, nil
}
