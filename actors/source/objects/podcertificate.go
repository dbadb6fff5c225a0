package objects

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	certificates "k8s.io/api/certificates/v1beta1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// signerTime is how long a signer may take before the pod's owner hears of it.
	signerTime = 10 * time.Second
	// A request is made anew once it has been missing, or refused, at these ages.
	lostAfter, refusedAfter = time.Minute, 5 * time.Minute
	// leastCertificateUse keeps a node whose clock is ahead from asking without end.
	leastCertificateUse = time.Minute

	keyBlock = "PRIVATE KEY"
)

// ErrPending means that a certificate has just been asked for, and nothing is wrong yet.
var ErrPending = errors.New("the signer has not answered yet")

// Slot names one podCertificate projection of a pod.
type Slot struct {
	Volume string
	Source int
}

// Credential is a private key and its certificate chain, in PEM.
type Credential struct {
	Key, Chain []byte
	Due        time.Time // when to ask again
}

// ParseCredential reads what a volume holds. The time at which its signer wanted it
// replaced is not there, so it is due halfway through its life.
func ParseCredential(text []byte) Credential {
	c := Credential{Key: slices.Concat(pemBlocks(text, keyBlock)...), Chain: slices.Concat(pemBlocks(text, certificateBlock)...)}
	if block, _ := pem.Decode(c.Chain); block != nil {
		if leaf, err := x509.ParseCertificate(block.Bytes); err == nil {
			c.Due = leaf.NotBefore.Add(leaf.NotAfter.Sub(leaf.NotBefore) / 2)
		}
	}
	return c
}

// issuance is where a Slot stands. Keys are only ever here and in the volume's tmpfs.
type issuance struct {
	current Credential

	request string // the name of the PodCertificateRequest that is open, if any
	key     []byte // which that is for
	asked   time.Time
}

func certificateRequestsRef(pod *v1.Pod) ref {
	return ref{certificateRequests, pod.Namespace, pod.Name}
}

// PodCertificate returns a credential that is not due yet, for a projection of an acquired pod.
// inUse is the one that the pod has: while that is fresh it is the answer, so a restarted
// daemon asks for nothing. It does not wait for the signer, whose answer counts as a change
// to the pod's objects. Due is valid beside ErrPending too. Calls about one Slot must not overlap.
func (c *Cache) PodCertificate(ctx context.Context, pod *v1.Pod, slot Slot, p *v1.PodCertificateProjection, inUse Credential) (Credential, error) {
	i := &issuance{current: inUse}
	c.mu.Lock()
	if h := c.pods[pod.UID]; h != nil {
		i = cmp.Or(h.issuances[slot], i)
		h.issuances[slot] = i
	}
	c.mu.Unlock()
	if time.Now().Before(i.current.Due) {
		return i.current, nil
	}

	// The watch has begun before any request is made, so it misses no answer.
	requests, err := readWatched[*certificates.PodCertificateRequest](ctx, c, certificateRequestsRef(pod))
	if err != nil {
		return Credential{}, err
	}
	at := slices.IndexFunc(requests, func(r *certificates.PodCertificateRequest) bool { return r.Name == i.request })
	if at < 0 && time.Since(i.asked) > lostAfter {
		i.request = ""
	} else if at >= 0 {
		if issued, err := i.take(requests[at]); issued || err != nil {
			return i.current, err
		}
	}
	if i.request == "" {
		if err := c.requestCertificate(ctx, pod, p, i); err != nil {
			return Credential{}, fmt.Errorf("requesting a certificate from the signer %q: %w", p.SignerName, err)
		}
	}
	if due := i.asked.Add(signerTime); time.Now().Before(due) {
		return Credential{Due: due}, ErrPending
	}
	return Credential{}, fmt.Errorf("the signer %q has not answered PodCertificateRequest %s", p.SignerName, i.request)
}

// take acts on the signer's answer to the open request, if there is one.
func (i *issuance) take(r *certificates.PodCertificateRequest) (issued bool, err error) {
	for _, condition := range r.Status.Conditions {
		switch condition.Type {
		case certificates.PodCertificateRequestConditionTypeIssued:
			current := ParseCredential([]byte(r.Status.CertificateChain))
			if at := r.Status.BeginRefreshAt; at != nil {
				current.Due = at.Time
			}
			current.Key, current.Due = i.key, time.Now().Add(max(time.Until(current.Due), leastCertificateUse))
			*i = issuance{current: current}
			return true, nil
		case certificates.PodCertificateRequestConditionTypeDenied, certificates.PodCertificateRequestConditionTypeFailed:
			if time.Since(i.asked) < refusedAfter {
				return false, fmt.Errorf("PodCertificateRequest %s: %s by the signer %q: %s: %s", r.Name, condition.Type, r.Spec.SignerName, condition.Reason, condition.Message)
			}
			i.request = ""
		}
	}
	return false, nil
}

func (c *Cache) requestCertificate(ctx context.Context, pod *v1.Pod, p *v1.PodCertificateProjection, i *issuance) error {
	account, err := Get(ctx, c.opts.API.ServiceAccounts(pod.Namespace).Get, cmp.Or(pod.Spec.ServiceAccountName, "default"))
	if err != nil {
		return err
	}
	key, err := newKey(p.KeyType)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	var made *certificates.PodCertificateRequest
	for _, prove := range proofs {
		r := &certificates.PodCertificateRequest{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: pod.Namespace, GenerateName: "req-",
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
			},
			Spec: certificates.PodCertificateRequestSpec{
				SignerName: p.SignerName, MaxExpirationSeconds: p.MaxExpirationSeconds, UnverifiedUserAnnotations: p.UserAnnotations,
				PodName: pod.Name, PodUID: pod.UID, ServiceAccountName: account.Name, ServiceAccountUID: account.UID,
				NodeName: types.NodeName(c.opts.NodeName), NodeUID: c.opts.NodeUID(),
			},
		}
		if err := prove(key, &r.Spec); err != nil {
			return err
		}
		// The apiserver's admission looks the pod up in a cache that lags, and then fails with any code.
		lagging := func(err error) bool { return !apierrors.IsInvalid(err) }
		made, err = request(ctx, lagging, func(ctx context.Context) (*certificates.PodCertificateRequest, error) {
			return c.opts.Certificates.create(ctx, r)
		})
		if !apierrors.IsInvalid(err) {
			break
		}
	}
	if err == nil {
		i.request, i.key, i.asked = made.Name, pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der}), time.Now()
	}
	return err
}
