// Package nodeapi serves the node's HTTPS API, through which the apiserver
// reaches containers and monitoring reads their usage, and the plain health
// port. It owns the listeners and what is remembered about callers. It only
// looks at pods, through the pod cache, so no request can hold up a pod's actor.
package nodeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/podcache"
)

type Options struct {
	NodeName string
	// Config is the configuration at start, with its defaults filled in, and
	// InForce gives it with the changes that have applied since.
	Config  *kubeletconfig.KubeletConfiguration
	InForce func() *kubeletconfig.KubeletConfiguration
	// GetCertificate is asked at every handshake, so the certificate may rotate.
	GetCertificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// Anyone who can reach the port can cause a review, so these two should
	// not share a rate limiter with the lease or with pod status.
	Tokens TokenReviewer
	Access AccessReviewer

	Pods    *podcache.Cache
	Runtime Runtime
	Stats   Stats
	Costs   Costs
	Metrics Metrics
	// Health, if set, says what is wrong with the daemon. It must answer promptly.
	Health func(context.Context) error
	Log    *slog.Logger
}

type Server struct {
	opts   Options
	authn  *authenticator
	authz  *authorizer
	health *health
	ports  []port
}

type port struct {
	listener net.Listener
	handler  http.Handler
}

// Listen checks the settings and takes the ports, so that a mistake stops the
// daemon at its start. Nothing is answered until Run.
func Listen(opts Options) (*Server, error) {
	s, err := newServer(opts)
	if err != nil {
		return nil, err
	}
	config := opts.Config
	secure, err := tlsConfig(config, opts.GetCertificate)
	if err != nil {
		return nil, err
	}
	if ptr.Deref(config.EnableServer, true) {
		l, err := listen(config.Address, config.Port)
		if err != nil {
			return nil, fmt.Errorf("take the node API's port (settings address and port): %w", err)
		}
		s.ports = append(s.ports, port{tls.NewListener(l, secure), s.handler()})
	}
	if number := ptr.Deref(config.HealthzPort, 0); number != 0 {
		l, err := listen(config.HealthzBindAddress, number)
		if err != nil {
			for _, p := range s.ports {
				_ = p.listener.Close()
			}
			return nil, fmt.Errorf("take the health port (settings healthzBindAddress and healthzPort): %w", err)
		}
		mux := http.NewServeMux()
		for _, rt := range s.health.routes() {
			mux.Handle("GET "+rt.path, rt.serve)
		}
		s.ports = append(s.ports, port{l, mux})
	}
	return s, nil
}

func newServer(opts Options) (*Server, error) {
	authn, err := newAuthenticator(opts.Config.Authentication, opts.Tokens, opts.Log)
	if err != nil {
		return nil, err
	}
	authz, err := newAuthorizer(opts.Config.Authorization, opts.NodeName, opts.Access)
	if err != nil {
		return nil, err
	}
	return &Server{opts: opts, authn: authn, authz: authz, health: newHealth(opts.Health)}, nil
}

func listen(address string, number int32) (net.Listener, error) {
	return net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(int(number))))
}

// Run serves until ctx ends, and then returns nil. It does not wait for
// requests under way, since a followed log never ends.
func (s *Server) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range s.ports {
		server := &http.Server{
			Handler:           p.handler,
			BaseContext:       func(net.Listener) context.Context { return ctx },
			ReadHeaderTimeout: 30 * time.Second, // covers the handshake too
			IdleTimeout:       2 * time.Minute,  // outlasts a scrape interval
			// Port scans and TCP health checks fail handshakes all day.
			ErrorLog: slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelDebug),
		}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		group.Go(func() error {
			if err := server.Serve(p.listener); !errors.Is(err, http.ErrServerClosed) {
				return fmt.Errorf("serve on %s: %w", p.listener.Addr(), err)
			}
			return nil
		})
	}
	<-ctx.Done()
	return group.Wait()
}
