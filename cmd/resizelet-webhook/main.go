// Command resizelet-webhook is resizelet's cluster side: admission webhooks that
// hold resizes to their queue's quota, choose the pods that a scale-down removes and
// start pods at their workload's kept size, and the Autosizer's controller.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/selfsigned"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

type options struct {
	kubeconfig, listen, namespace string
	serve                         []string
	cleanUp                       bool
	level                         slog.Level
	server                        server.Options
	webhooks                      []webhook
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	o, err := parse(os.Args[1:])
	if err == nil {
		err = run(ctx, o)
	}
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "resizelet-webhook:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o *options, err error) {
	o = &options{webhooks: allWebhooks()}
	flags := pflag.NewFlagSet("resizelet-webhook", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Print("Usage: resizelet-webhook [flags]\n\n", flags.FlagUsages()) }
	flags.StringSliceVar(&o.serve, "serve", nil, "webhooks to serve, of quota, downscale, autosize and keep (default: those whose RBAC is installed)")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "how to reach the apiserver (default: the pod's service account)")
	flags.StringVar(&o.namespace, "namespace", "resizelet-system", "namespace of the webhook's own objects; the same for all replicas")
	flags.StringVar(&o.listen, "listen", ":9443", "address for reviews, /healthz, /readyz and /metrics")
	flags.TextVar(&o.level, "log-level", slog.LevelInfo, "debug, info, warn or error")
	flags.BoolVar(&o.cleanUp, "clean-up", false, "serve nothing, but remove the Leases and pod annotations that the webhooks of --serve have left")
	o.server.AddFlags(flags)
	for _, h := range o.webhooks {
		h.options.AddFlags(flags)
	}
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; a flag is switched off as --flag=false", flags.Arg(0))
	}
	if len(o.serve) > 0 {
		if o.webhooks, err = named(o.webhooks, o.serve); err != nil {
			return nil, err
		}
	}
	if o.server.SelfSigned && len(o.webhooks) != 1 {
		return nil, errors.New("--tls-self-signed needs --serve with one webhook, whose Service the certificate names")
	}
	if o.cleanUp && len(o.serve) == 0 {
		return nil, errors.New("--clean-up needs --serve with the webhooks that have been removed")
	}
	return o, nil
}

func run(ctx context.Context, o *options) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.level}))
	// The libraries never get to debug, where they log the bodies of requests.
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: max(o.level, slog.LevelInfo)})))
	if o.cleanUp {
		return cleanUp(ctx, o, log)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s, err := server.New(o.server, registry, log)
	if err != nil {
		return err
	}
	api, err := connect(o.kubeconfig)
	if err != nil {
		return err
	}
	if len(o.serve) == 0 {
		if o.webhooks, err = permitted(ctx, o.webhooks, api); err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	for _, h := range o.webhooks {
		env := server.Environment{
			API: api, Namespace: o.namespace, Authenticated: o.server.ClientCAFile != "",
			Metrics: registry, Log: log.With("webhook", h.name),
		}
		hook, err := h.options.New(env)
		if err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		}
		s.Handle(h.path, hook)
		if o.server.SelfSigned {
			keeper, err := selfsigned.New(env, "resizelet-"+h.name, h.configuration)
			if err != nil {
				return fmt.Errorf("--tls-self-signed: %w", err)
			}
			s.UseIssuer(keeper)
		}
		server.BoolGauge(registry, prometheus.GaugeOpts{
			Name: "resizelet_webhook_ready", Help: "Whether this replica takes requests.", ConstLabels: prometheus.Labels{"webhook": h.name},
		}, func() bool { return s.Ready() == nil })
		log.Info("Serving", "webhook", h.name, "address", listener.Addr().String(), "path", h.path)
	}
	return s.Serve(ctx, listener)
}

func cleanUp(ctx context.Context, o *options, log *slog.Logger) error {
	api, err := connect(o.kubeconfig)
	if err != nil {
		return err
	}
	var errs []error
	for _, h := range o.webhooks {
		if l, ok := h.options.(leaver); ok {
			errs = append(errs, l.CleanUp(ctx, server.Environment{API: api, Namespace: o.namespace, Log: log.With("webhook", h.name)}))
		}
	}
	return errors.Join(errs...)
}

func connect(kubeconfig string) (api *rest.Config, err error) {
	if kubeconfig == "" {
		api, err = rest.InClusterConfig()
	} else {
		api, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", cmp.Or(kubeconfig, "the service account, since --kubeconfig is not given"), err)
	}
	// A call that waits in the client holds up a review. The apiserver's own fairness still applies.
	api.QPS = -1
	api.UserAgent = "resizelet-webhook"
	return api, nil
}
