package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	certificates "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	certutil "k8s.io/client-go/util/cert"

	"github.com/resizelet/resizelet/actors/apiclient"
)

func TestRenewalTime(t *testing.T) {
	issued, ip := time.Unix(1e9, 0), net.ParseIP("10.0.0.1")
	cert := &tls.Certificate{Leaf: &x509.Certificate{
		Subject: requestFor("a").Subject, DNSNames: []string{"a", "b"}, IPAddresses: []net.IP{ip.To4()},
		NotBefore: issued, NotAfter: issued.Add(10 * time.Hour),
	}}
	for name, c := range map[string]struct {
		change func(*x509.CertificateRequest)
		want   time.Time
	}{
		"fewer names":     {func(r *x509.CertificateRequest) { r.DNSNames, r.IPAddresses = []string{"a"}, []net.IP{ip} }, issued.Add(8 * time.Hour)},
		"another node":    {change: func(r *x509.CertificateRequest) { r.Subject.CommonName += "2" }},
		"another group":   {change: func(r *x509.CertificateRequest) { r.Subject.Organization = []string{"other"} }},
		"another name":    {change: func(r *x509.CertificateRequest) { r.DNSNames = []string{"a", "c"} }},
		"another address": {change: func(r *x509.CertificateRequest) { r.IPAddresses = []net.IP{net.IPv6loopback} }},
	} {
		wanted := requestFor("a")
		c.change(wanted)
		if got := renewalTime(cert, wanted, 0.8); !got.Equal(c.want) {
			t.Errorf("%s: due at %s, want %s", name, got, c.want)
		}
	}
}

// oneRequest lists a pending request, and then shows its event.
type oneRequest struct {
	apiclient.CertificateSigningRequestInterface
	event watch.Event
}

func (oneRequest) List(context.Context, metav1.ListOptions) (*certificates.CertificateSigningRequestList, error) {
	return &certificates.CertificateSigningRequestList{Items: make([]certificates.CertificateSigningRequest, 1)}, nil
}

func (o oneRequest) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	events := watch.NewRaceFreeFake()
	events.Action(o.event.Type, o.event.Object)
	return events, nil
}

func TestARequestThatGetsNoCertificateIsGivenUp(t *testing.T) {
	for _, c := range []struct {
		event     watch.EventType
		condition certificates.RequestConditionType
		want      string
		after     time.Duration
	}{
		{watch.Modified, certificates.CertificateDenied, "Denied: Why", 0},
		{watch.Modified, certificates.CertificateFailed, "Failed: Why", 0},
		{watch.Deleted, certificates.CertificateApproved, "deleted", 0},
		{watch.Modified, certificates.CertificateApproved, "no certificate", approvalTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			request, began := &certificates.CertificateSigningRequest{}, time.Now()
			request.Status.Conditions = []certificates.CertificateSigningRequestCondition{{Type: c.condition, Reason: "Why"}}
			_, err := renewer{store: &store{log: quiet}}.await(t.Context(), oneRequest{event: watch.Event{Type: c.event, Object: request}}, "csr")
			if err == nil || !strings.Contains(err.Error(), c.want) || time.Since(began) != c.after {
				t.Errorf("got %v after %s, want %q after %s", err, time.Since(began), c.want, c.after)
			}
		})
	}
}

func TestStoreKeepsItsCertificateUnlessTheNewOneIsWhole(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "pki")
	open := func() *store {
		s, err := openStore("kubelet-client", dir, "", "", quiet, func() {})
		must(t, err)
		return s
	}
	cert, key, err := certutil.GenerateSelfSignedCertKey("a", nil, nil)
	must(t, err)
	other, _, err := certutil.GenerateSelfSignedCertKey("b", nil, nil)
	must(t, err)
	s := open()
	must(t, s.save(cert, key))
	if err := s.save(other, key); err == nil {
		t.Error("a certificate was saved with another's key")
	}
	if got := open().valid(); got == nil || !got.Leaf.Equal(s.valid().Leaf) {
		t.Error("the store opens with another certificate")
	}
	info, err := os.Stat(s.currentPath())
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the key's file has the mode %s", info.Mode())
	}
}
