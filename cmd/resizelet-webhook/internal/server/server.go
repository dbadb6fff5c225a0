package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/resizelet/resizelet/actors/certfile"
)

type Options struct {
	CertFile, KeyFile string
	SelfSigned        bool
	ClientCAFile      string
	ClientNames       []string
}

func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.CertFile, "tls-cert-file", "", "serving certificate, in PEM; read again when it changes")
	flags.StringVar(&o.KeyFile, "tls-private-key-file", "", "key of the serving certificate")
	flags.BoolVar(&o.SelfSigned, "tls-self-signed", false, "make and renew the certificate, in the Secret resizelet-WEBHOOK-tls and the webhook configuration's caBundle")
	flags.StringVar(&o.ClientCAFile, "client-ca-file", "", "take reviews only from clients with a certificate of this authority")
	flags.StringSliceVar(&o.ClientNames, "client-names", nil, "with --client-ca-file, the only common names to accept")
}

// Server serves hooks, health checks and metrics on one HTTPS port.
type Server struct {
	options     Options
	registry    *prometheus.Registry
	log         *slog.Logger
	certificate func() *tls.Certificate
	served      atomic.Pointer[x509.Certificate] // at the last handshake, so that no review reads a file
	clientCAs   *certfile.CABundle               // nil if anyone may call
	durations   *prometheus.HistogramVec
	routes      *http.ServeMux
	http        *http.Server
	workers     []Worker
}

// New checks the options and loads the certificates.
func New(options Options, registry *prometheus.Registry, log *slog.Logger) (*Server, error) {
	if options.SelfSigned && options.CertFile+options.KeyFile != "" {
		return nil, errors.New("--tls-self-signed excludes --tls-cert-file and --tls-private-key-file")
	}
	if !options.SelfSigned && (options.CertFile == "" || options.KeyFile == "") {
		return nil, errors.New("--tls-cert-file and --tls-private-key-file are required, or else --tls-self-signed")
	}
	if len(options.ClientNames) > 0 && options.ClientCAFile == "" {
		return nil, errors.New("--client-names needs --client-ca-file")
	}
	s := &Server{options: options, registry: registry, log: log, routes: http.NewServeMux()}
	secure, err := s.loadCertificates()
	if err != nil {
		return nil, err
	}
	s.durations = promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "resizelet_webhook_review_duration_seconds",
		Help:    "Time to answer an admission review.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
	}, []string{"path", "outcome"})
	s.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	s.routes.HandleFunc("GET /readyz", s.readyz)
	s.routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	s.http = &http.Server{
		Handler: s.routes, TLSConfig: secure, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelInfo),
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: maxTimeout, WriteTimeout: 2 * maxTimeout,
		// Longer than the apiserver's 90 s, so that it never sends on a connection that is closing.
		IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	return s, nil
}

// Handle serves a hook at a path. It must be called before Serve.
func (s *Server) Handle(path string, hook Hook) {
	s.workers = append(s.workers, hook)
	s.routes.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		result := s.review(hook, w, r)
		s.durations.WithLabelValues(path, string(result)).Observe(time.Since(began).Seconds())
	})
}

// Ready says why the server should get no requests yet, or is nil.
func (s *Server) Ready() error {
	for _, worker := range s.workers {
		if err := worker.Ready(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) readyz(w http.ResponseWriter, _ *http.Request) {
	if err := s.Ready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

// Serve runs the hooks and answers requests until ctx ends or a hook fails. The
// reviews under way are finished before the hooks stop.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	hooksCtx, stopHooks := context.WithCancel(context.WithoutCancel(ctx))
	defer stopHooks()
	group, ctx := errgroup.WithContext(ctx)
	for _, worker := range s.workers {
		group.Go(func() error { return worker.Run(hooksCtx) })
	}
	group.Go(func() error {
		if err := s.http.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
		}
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		defer stopHooks()
		draining, cancel := context.WithTimeout(hooksCtx, maxTimeout)
		defer cancel()
		return s.http.Shutdown(draining)
	})
	return group.Wait()
}
