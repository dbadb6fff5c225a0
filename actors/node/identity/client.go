// Package identity owns the node's credentials: the one that it shows the
// apiserver and the one that its HTTPS API serves. The files are the kubelet's,
// so either agent can carry on with the other's.
//
// Nothing here waits for the apiserver before the daemon starts, since on a
// control-plane node the daemon is what starts the apiserver.
package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	certificates "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes" //nolint:depguard // the library takes this interface, and gets only the typed clients that it calls
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/certificate"
	"k8s.io/client-go/util/connrotation"
)

// ClientOptions says who the node is to the apiserver.
type ClientOptions struct {
	NodeName   string
	Kubeconfig string
	// BootstrapKubeconfig, if set, has credentials that may ask for a client
	// certificate. They are used while Kubeconfig has no valid one.
	BootstrapKubeconfig string
	// CertDir keeps the certificates that the cluster issues.
	CertDir string
	// Rotate renews the client certificate before it expires.
	Rotate bool
	// RenewalErrors, if set, counts the requests for a certificate that fail.
	RenewalErrors certificate.Counter

	// QPS and Burst limit each client that is made from Config.
	QPS, Burst  int32
	ContentType string
}

// Client is the node's way to the apiserver.
type Client struct {
	opts        ClientOptions
	log         *slog.Logger
	config      *rest.Config
	dialer      *connrotation.Dialer
	fixedExpiry time.Time // of the certificate in a kubeconfig that is used as it stands

	// The rest is unset where the kubeconfig is used as it stands.
	manager certificate.Manager
	store   *notingStore
	joined  chan struct{} // closed once there is a certificate
}

// NewClient reads the node's credentials, and sends nothing.
func NewClient(opts ClientOptions, log *slog.Logger) (*Client, error) {
	dialer := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	c := &Client{opts: opts, log: log, dialer: connrotation.NewDialer(dialer.DialContext)}

	config, err := loadKubeconfig(opts.Kubeconfig)
	if err == nil && opts.BootstrapKubeconfig != "" {
		err = checkCertificate(config, time.Now())
	}
	switch {
	case err != nil && opts.BootstrapKubeconfig == "":
		return nil, err
	case err != nil:
		log.Info("Joining the cluster with the bootstrap kubeconfig", "because", err)
		err = c.join(err)
	case opts.Rotate:
		err = c.manage(config, config)
	default:
		err = c.useAsItStands(config)
	}
	if err != nil {
		return nil, err
	}
	c.config.QPS, c.config.Burst = float32(opts.QPS), int(opts.Burst)
	c.config.ContentType = opts.ContentType
	c.config.AcceptContentTypes = opts.ContentType + "," + runtime.ContentTypeJSON
	return c, nil
}

// Config returns a configuration for typed clients. While the node is joining,
// their requests wait for its certificate, or until their context ends.
func (c *Client) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Reconnect closes every connection to the apiserver.
func (c *Client) Reconnect() { c.dialer.CloseAll() }

// Run obtains and renews the client certificate until ctx ends.
func (c *Client) Run(ctx context.Context) {
	if c.manager != nil {
		defer c.manager.Stop()
		if c.opts.Rotate || c.store.newest.Load() == nil {
			c.manager.Start()
		}
		if !c.opts.Rotate {
			select {
			case <-ctx.Done():
			case <-c.joined:
				c.manager.Stop()
			}
		}
	}
	<-ctx.Done()
}

func (c *Client) useAsItStands(config *rest.Config) error {
	config.Dial, c.fixedExpiry = c.dialer.DialContext, expiryIn(config)
	transport, err := rest.TransportFor(config)
	if err != nil {
		return fmt.Errorf("use the kubeconfig %s: %w", c.opts.Kubeconfig, err)
	}
	return c.sendThrough(transport, config)
}

// sendThrough gives every typed client the one transport, and so the one
// connection. Left to itself, client-go opens one for each that has a dialer.
func (c *Client) sendThrough(transport http.RoundTripper, cluster *rest.Config) error {
	server, _, err := rest.DefaultServerUrlFor(cluster)
	if err != nil {
		return fmt.Errorf("read the apiserver's address: %w", err)
	}
	c.config = &rest.Config{Host: server.String(), Transport: transport}
	return nil
}

// join points the kubeconfig at the certificate that is to come.
func (c *Client) join(because error) error {
	bootstrap, err := loadKubeconfig(c.opts.BootstrapKubeconfig)
	if err != nil {
		return fmt.Errorf("the node has no credentials: %w; %w", because, err)
	}
	if err := c.manage(bootstrap, nil); err != nil {
		return err
	}
	return writeKubeconfig(c.opts.Kubeconfig, bootstrap, c.store.CurrentPath())
}

// manage makes the configuration that reaches cluster's server with the newest
// certificate in CertDir. If there is none, that of seed is put there.
func (c *Client) manage(cluster, seed *rest.Config) error {
	c.joined = make(chan struct{})
	join := sync.OnceFunc(func() { close(c.joined) })
	var err error
	c.store, err = openStore("kubelet-client", c.opts.CertDir, "", "", c.log, func() {
		// A connection keeps the certificate that it was opened with.
		c.Reconnect()
		join()
	})
	if err != nil {
		return err
	}
	config := certificate.Config{
		Template:         requestFor(c.opts.NodeName),
		SignerName:       certificates.KubeAPIServerClientKubeletSignerName,
		GetUsages:        certificate.DefaultKubeletClientGetUsages,
		CertificateStore: c.store,

		CertificateRenewFailure: c.opts.RenewalErrors,
		ClientsetFn: func(current *tls.Certificate) (kubernetes.Interface, error) {
			if current != nil {
				return requestClient(c.Config())
			}
			return c.clientWithoutCertificate()
		},
	}
	if seed != nil {
		if config.BootstrapCertificatePEM, config.BootstrapKeyPEM, err = clientPEM(seed); err != nil {
			return err
		}
	}
	if c.manager, err = certificate.NewManager(&config); err != nil {
		return fmt.Errorf("load the client certificate in %s: %w", c.opts.CertDir, err)
	}
	if current := c.manager.Current(); current != nil {
		c.store.newest.Store(current)
		join()
	}
	return c.connect(cluster)
}

// clientWithoutCertificate reads its kubeconfig at each try, so that a node
// whose certificate or token has expired recovers once it is given a new one.
func (c *Client) clientWithoutCertificate() (kubernetes.Interface, error) {
	path := c.opts.BootstrapKubeconfig
	if path == "" {
		path = c.opts.Kubeconfig
	}
	config, err := loadKubeconfig(path)
	if err != nil {
		return nil, err
	}
	return requestClient(config)
}

func (c *Client) connect(cluster *rest.Config) error {
	tlsConfig, err := rest.TLSConfigFor(rest.AnonymousClientConfig(cluster))
	if err != nil {
		return fmt.Errorf("read the cluster's certificate authority: %w", err)
	}
	if tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	tlsConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return c.store.newest.Load(), nil
	}
	transport := utilnet.SetTransportDefaults(&http.Transport{
		Proxy:               cluster.Proxy,
		DialContext:         c.dialer.DialContext,
		TLSClientConfig:     tlsConfig,
		MaxIdleConnsPerHost: 25,
	})
	return c.sendThrough(afterJoining{joined: c.joined, next: transport}, cluster)
}

// afterJoining holds requests until the node has a certificate. Refused ones
// would put their senders into back-off, and so delay the node's first pods.
type afterJoining struct {
	joined <-chan struct{}
	next   http.RoundTripper
}

var errNotJoined = errors.New("the node is still waiting for its client certificate")

func (a afterJoining) RoundTrip(req *http.Request) (*http.Response, error) {
	select {
	case <-a.joined:
		return a.next.RoundTrip(req)
	default:
	}
	select {
	case <-a.joined:
		return a.next.RoundTrip(req)
	case <-req.Context().Done():
		if req.Body != nil {
			_ = req.Body.Close() // it was never read
		}
		return nil, fmt.Errorf("%w: %w", errNotJoined, req.Context().Err())
	}
}

// WrappedRoundTripper lets client-go find the transport beneath.
func (a afterJoining) WrappedRoundTripper() http.RoundTripper { return a.next }
