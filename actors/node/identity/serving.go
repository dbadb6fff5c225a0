package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	certificates "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/certfile"
	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/mailbox"
)

// rereadPeriod bounds how long a replaced pair goes unnoticed while no one connects.
const rereadPeriod = time.Minute

// ServingOptions says where the HTTPS API's certificate comes from: from the
// cluster if Request is set, else from the two files if they are given, else
// from a self-signed pair in CertDir.
type ServingOptions struct {
	NodeName          string
	CertDir           string
	CertFile, KeyFile string
	Request           bool
	// RenewalErrors, if set, counts the requests that fail.
	RenewalErrors Counter
	// OnChange, if set, is called by Run when the certificate may be another. It must not block.
	OnChange func()
}

// Serving holds the certificate of the node's HTTPS API.
type Serving struct {
	opts      ServingOptions
	log       *slog.Logger
	addresses *mailbox.Latest[[]v1.NodeAddress]
	changed   *mailbox.Latest[struct{}]

	files *certfile.KeyPair // or else:
	store *store
	api   *rest.Config
}

// NewServing loads or makes the certificate, or prepares to ask api for it. It
// sends nothing.
func NewServing(opts ServingOptions, api *rest.Config, log *slog.Logger) (*Serving, error) {
	s := &Serving{opts: opts, log: log, api: api, addresses: mailbox.NewLatest[[]v1.NodeAddress](), changed: mailbox.NewLatest[struct{}]()}
	var err error
	switch {
	case opts.Request:
		s.store, err = openStore("kubelet-server", opts.CertDir, opts.CertFile, opts.KeyFile, log, s.noteChange)
	case opts.CertFile != "":
		s.files, err = openFilePair(opts.CertFile, opts.KeyFile, log)
	default:
		s.files, err = openSelfSigned(opts.CertDir, opts.NodeName, log)
	}
	if err != nil {
		return nil, err
	}
	if s.files != nil {
		s.files.OnChange = func(bool) { s.noteChange() }
	}
	return s, nil
}

func (s *Serving) noteChange() { s.changed.Put(struct{}{}) }

// GetCertificate suits tls.Config.
func (s *Serving) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if s.files != nil {
		return s.files.Get(), nil
	}
	if cert := s.store.newest.Load(); cert != nil {
		return cert, nil
	}
	return nil, errors.New("the node has no serving certificate yet: approve its CertificateSigningRequest")
}

// Fingerprint identifies the key that is served; empty if there is none.
func (s *Serving) Fingerprint() string {
	cert, err := s.GetCertificate(nil)
	if err != nil {
		return ""
	}
	return costapi.Fingerprint(cert.Leaf)
}

// SetAddresses says which addresses a requested certificate must cover. It
// never blocks, and may be told the same ones again.
func (s *Serving) SetAddresses(addresses []v1.NodeAddress) { s.addresses.Put(addresses) }

// Run requests and renews the certificate, if that is wanted, and reports its changes, until ctx ends.
func (s *Serving) Run(ctx context.Context) {
	var requested *x509.CertificateRequest
	stop := func() {}
	var reread <-chan time.Time
	if s.files != nil {
		reread = time.Tick(rereadPeriod)
	}
	for {
		select {
		case <-ctx.Done():
			stop()
			return
		case <-reread:
			s.files.Get()
		case <-s.changed.C():
			if s.opts.OnChange != nil {
				s.opts.OnChange()
			}
		case addresses := <-s.addresses.C():
			request := servingRequest(s.opts.NodeName, addresses)
			if !s.opts.Request || request == nil || reflect.DeepEqual(request, requested) {
				continue
			}
			stop()
			requested, stop = request, s.keepRenewing(ctx, request)
		}
	}
}

func (s *Serving) keepRenewing(ctx context.Context, request *x509.CertificateRequest) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		renewer{
			store: s.store, template: request, signer: certificates.KubeletServingSignerName, usage: certificates.UsageServerAuth,
			api: func() (*rest.Config, error) { return s.api, nil }, failures: s.opts.RenewalErrors,
		}.run(ctx)
	})
	return func() {
		cancel()
		renewing.Wait()
	}
}

// servingRequest is nil while the node has no IP address.
func servingRequest(nodeName string, addresses []v1.NodeAddress) *x509.CertificateRequest {
	var names []string
	for _, a := range addresses {
		names = append(names, a.Address)
	}
	slices.Sort(names)
	request := requestFor(nodeName)
	for _, name := range slices.Compact(names) {
		if ip, err := netip.ParseAddr(name); err == nil {
			request.IPAddresses = append(request.IPAddresses, net.IP(ip.AsSlice()))
		} else if name != "" {
			request.DNSNames = append(request.DNSNames, name)
		}
	}
	if len(request.IPAddresses) == 0 {
		return nil
	}
	return request
}
