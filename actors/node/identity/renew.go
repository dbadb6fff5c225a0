package identity

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	certificates "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

const (
	// approvalTimeout is how long a request waits for its certificate before another is made.
	approvalTimeout = 15 * time.Minute
	// clockCheck bounds a sleep, since certificates age by the wall clock, which can jump.
	clockCheck = 10 * time.Minute
)

var renewalRetry = backoff.Exponential{First: 2 * time.Second, Max: 32 * time.Second}

// Counter counts failures. A Prometheus counter is one.
type Counter interface{ Inc() }

// requestFor names the node as the Node authorizer and the signers expect.
func requestFor(nodeName string) *x509.CertificateRequest {
	return &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "system:node:" + nodeName, Organization: []string{"system:nodes"}},
	}
}

// renewer keeps a certificate in its store by making CertificateSigningRequests.
type renewer struct {
	store    *store
	template *x509.CertificateRequest
	signer   string
	usage    certificates.KeyUsage
	api      func() (*rest.Config, error) // asked at each try
	failures Counter                      // may be nil
}

func (r renewer) run(ctx context.Context) {
	share := func() float64 { return 0.7 + 0.2*rand.Float64() } // nodes that joined together do not renew together
	for due := renewalTime(r.store.newest.Load(), r.template, share()); ; {
		for time.Now().Before(due) {
			if !backoff.Sleep(ctx, min(time.Until(due), clockCheck)) {
				return
			}
		}
		if !r.obtain(ctx) {
			return
		}
		// What the signer gave stands, even with other names, or it would be asked without end.
		due = renewalTime(r.store.newest.Load(), &x509.CertificateRequest{}, share())
		if !backoff.Sleep(ctx, renewalRetry.First) {
			return
		}
	}
}

// renewalTime is when share of cert's life is over, or the zero time if it lacks a name that is wanted.
func renewalTime(cert *tls.Certificate, wanted *x509.CertificateRequest, share float64) time.Time {
	if cert == nil {
		return time.Time{}
	}
	leaf := cert.Leaf
	if name := wanted.Subject.CommonName; name != "" && name != leaf.Subject.CommonName ||
		slices.ContainsFunc(wanted.Subject.Organization, func(group string) bool { return !slices.Contains(leaf.Subject.Organization, group) }) ||
		slices.ContainsFunc(wanted.DNSNames, func(name string) bool { return !slices.Contains(leaf.DNSNames, name) }) ||
		slices.ContainsFunc(wanted.IPAddresses, func(ip net.IP) bool { return !slices.ContainsFunc(leaf.IPAddresses, ip.Equal) }) {
		return time.Time{}
	}
	return leaf.NotBefore.Add(time.Duration(share * float64(leaf.NotAfter.Sub(leaf.NotBefore))))
}

// obtain tries until a new certificate is saved. It returns false if ctx ends first.
func (r renewer) obtain(ctx context.Context) bool {
	for failures := 0; backoff.Sleep(ctx, wait.Jitter(renewalRetry.Delay(failures), 0.1)); failures++ {
		err := r.request(ctx)
		if err == nil {
			return true
		}
		if ctx.Err() == nil {
			r.store.log.Warn("Requesting a certificate failed; retrying", "signer", r.signer, "err", err)
			if r.failures != nil {
				r.failures.Inc()
			}
		}
	}
	return false
}

func (r renewer) request(ctx context.Context) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	if err != nil {
		return err
	}
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	requestPEM, requestErr := certutil.MakeCSRFromTemplate(key, r.template)
	config, err := r.api()
	if err := errors.Join(keyErr, requestErr, err); err != nil {
		return err
	}
	client, err := apiclient.New(config)
	if err != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, listwatch.ListTimeout)
	defer cancel()
	request, err := client.CertificateSigningRequests().Create(call, &certificates.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certificates.CertificateSigningRequestSpec{
			Request: requestPEM, SignerName: r.signer, Usages: []certificates.KeyUsage{certificates.UsageDigitalSignature, r.usage},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	certPEM, err := r.await(ctx, client.CertificateSigningRequests(), request.Name)
	if err != nil {
		return fmt.Errorf("the CertificateSigningRequest %s: %w", request.Name, err)
	}
	return r.store.save(certPEM, keyPEM)
}

// await watches a request until it has its certificate, or never will.
func (r renewer) await(ctx context.Context, requests apiclient.CertificateSigningRequestInterface, name string) (certPEM []byte, err error) {
	type request = *certificates.CertificateSigningRequest
	ctx, cancel := context.WithTimeout(ctx, approvalTimeout)
	defer cancel()
	err = fmt.Errorf("no certificate within %s: has it been approved?", approvalTimeout)
	end := func(cert []byte, why error) {
		if ctx.Err() == nil {
			certPEM, err = cert, why
			cancel()
		}
	}
	deleted := func(request) { end(nil, errors.New("deleted before it was signed")) }
	update := func(now request) {
		for _, c := range now.Status.Conditions {
			if c.Type == certificates.CertificateDenied || c.Type == certificates.CertificateFailed {
				end(nil, fmt.Errorf("%s: %s: %s", c.Type, c.Reason, c.Message))
			}
		}
		if len(now.Status.Certificate) > 0 {
			end(now.Status.Certificate, nil)
		}
	}
	listwatch.Run(ctx, requests, listwatch.Options[request, request]{
		Name: "CertificateSigningRequest " + name, FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String(),
		Delay: renewalRetry.Delay, Log: r.store.log, Reduce: listwatch.Whole[request], Update: update, Delete: deleted,
		Replace: func(all []request, _ string) {
			if len(all) == 0 {
				deleted(nil)
			} else {
				update(all[0])
			}
		},
	})
	return certPEM, err
}
