package selfsigned

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
)

const (
	// settle is the time for a caBundle to reach every apiserver.
	settle = 5 * time.Second
	// overlap is the time for a Secret to reach every replica. So long after a
	// certificate was made, neither it nor those that it replaces leave the caBundle.
	overlap = time.Hour
)

// renewal decides what one replica writes. Replicas need no leader: each may offer a
// candidate, the first to store its own wins, and the others' are dropped after the overlap.
type renewal struct {
	service
	candidate *pair
	// trustedSince is since when every webhook has been seen to trust the candidate.
	trustedSince time.Time
}

// step is at most one write. It holds only for the versions that it was planned on.
type step struct {
	bundle []byte
	store  *pair
	// wait, if not zero, is when to plan again though nothing has changed.
	wait time.Duration
}

// plan takes the Secret's certificate, if there is one, and each webhook's caBundle.
func (r *renewal) plan(now time.Time, current *pair, bundles [][]byte) (step, error) {
	young := func(c *x509.Certificate) bool { return now.Sub(c.NotBefore) < overlap }
	trusted := union(bundles)
	if current != nil && !young(current.Leaf) {
		trusted = slices.DeleteFunc(trusted, func(c *x509.Certificate) bool { return !young(c) && !c.Equal(current.Leaf) })
	}
	switch {
	case current != nil && !r.due(current.Leaf, now):
		r.candidate = nil
	case r.candidate == nil || now.Sub(r.candidate.Leaf.NotBefore) > overlap/2:
		// An old candidate, once stored, would leave the replicas too little of the overlap.
		if r.candidate != nil {
			trusted = slices.DeleteFunc(trusted, r.candidate.Leaf.Equal)
		}
		r.trustedSince = time.Time{}
		var err error
		if r.candidate, err = r.issue(now); err != nil {
			return step{}, err
		}
	}
	for _, p := range []*pair{current, r.candidate} {
		if p != nil && !slices.ContainsFunc(trusted, p.Leaf.Equal) {
			trusted = append(trusted, p.Leaf)
		}
	}
	bundle, err := cert.EncodeCertificates(trusted...)
	if err != nil {
		return step{}, err
	}
	if slices.ContainsFunc(bundles, func(b []byte) bool { return !bytes.Equal(b, bundle) }) {
		r.trustedSince = time.Time{}
		return step{bundle: bundle}, nil
	}
	if r.candidate == nil {
		return step{}, nil
	}
	if r.trustedSince.IsZero() {
		r.trustedSince = now
	}
	if left := r.trustedSince.Add(settle).Sub(now); left > 0 {
		return step{wait: left}, nil
	}
	return step{store: r.candidate}, nil
}

// union has each certificate of the bundles once, in their order.
func union(bundles [][]byte) (all []*x509.Certificate) {
	for _, bundle := range bundles {
		certificates, _ := cert.ParseCertsPEM(bundle) // what cannot be read vouches for no one
		for _, c := range certificates {
			if !slices.ContainsFunc(all, c.Equal) {
				all = append(all, c)
			}
		}
	}
	return all
}

// trusts is whether every bundle has a certificate.
func trusts(bundles [][]byte, c *x509.Certificate) bool {
	return !slices.ContainsFunc(bundles, func(bundle []byte) bool { return !slices.ContainsFunc(union([][]byte{bundle}), c.Equal) })
}
