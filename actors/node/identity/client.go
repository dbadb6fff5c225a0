// Package identity owns the node's credentials: the one that it shows the
// apiserver and the one that its HTTPS API serves. The files are the kubelet's,
// so either agent can carry on with the other's.
//
// Nothing here waits for the apiserver before the daemon starts, since on a
// control-plane node the daemon is what starts the apiserver.
package identity

import (
	"cmp"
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
	"k8s.io/client-go/rest"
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
	RenewalErrors Counter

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
	store  *store
	joined chan struct{} // closed once there is a certificate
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
	if c.store != nil {
		r := renewer{
			store: c.store, template: requestFor(c.opts.NodeName), api: c.requester, failures: c.opts.RenewalErrors,
			signer: certificates.KubeAPIServerClientKubeletSignerName, usage: certificates.UsageClientAuth,
		}
		if c.opts.Rotate {
			r.run(ctx)
		} else if c.store.valid() == nil {
			r.obtain(ctx)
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
	return writeKubeconfig(c.opts.Kubeconfig, bootstrap, c.store.currentPath())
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
		if c.store.valid() != nil {
			join()
		}
	})
	if err != nil {
		return err
	}
	if seed != nil && c.store.newest.Load() == nil {
		cert, key, err := clientPEM(seed)
		if err == nil && cert != nil {
			err = c.store.save(cert, key)
		}
		if err != nil {
			return err
		}
	}
	if c.store.valid() != nil {
		join()
	}
	return c.connect(cluster)
}

// requester has the credentials with which to ask for a certificate. A kubeconfig is read at
// each try, so that a node whose certificate or token has expired recovers once it is given a new one.
func (c *Client) requester() (*rest.Config, error) {
	if c.store.valid() != nil {
		return c.Config(), nil
	}
	return loadKubeconfig(cmp.Or(c.opts.BootstrapKubeconfig, c.opts.Kubeconfig))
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
