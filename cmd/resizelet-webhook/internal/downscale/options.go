// Package downscale chooses which pods a ReplicaSet loses when its replicas fall.
// While the change waits for admission it ranks the pods, and gives the victims
// the lowest deletion costs there are. It refuses nothing.
//
// All that matters beyond one request is written on the pods, in marks, so any
// replica can carry on or clean up after any other.
package downscale

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/cache"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// Options are the webhook's flags.
type Options struct {
	Deadline, Settle, MarkLife time.Duration

	NodeTokenFile, NodeCAFile string
	NodeInsecure              bool
}

// AddFlags declares the flags, with their defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.Deadline, "downscale-deadline", 6*time.Second, "longest that a scale-down is held up")
	flags.DurationVar(&o.Settle, "downscale-settle", 100*time.Millisecond, "wait for the ReplicaSet controller's cache, once the marks show on a watch")
	flags.DurationVar(&o.MarkLife, "downscale-mark-lifetime", 30*time.Second, "how long a mark lasts if its scale-down is never done")
	flags.StringVar(&o.NodeTokenFile, "node-token-file", "", "token for nodes' cost probes (default: the kubeconfig's client certificate)")
	flags.StringVar(&o.NodeCAFile, "node-ca-file", "", "the only authority for nodes' serving certificates (default: the apiserver's, or the key that a Node publishes)")
	flags.BoolVar(&o.NodeInsecure, "node-insecure-skip-tls-verify", false, "do not check nodes' serving certificates")
}

func (o *Options) check() error {
	switch {
	case o.Deadline <= 0:
		return errors.New("--downscale-deadline must be above 0")
	case o.Settle < 0 || o.Settle > o.Deadline/2:
		return errors.New("--downscale-settle must be from 0 to half of --downscale-deadline")
	case o.MarkLife < 2*o.Deadline || o.MarkLife > maxMarkLife:
		return fmt.Errorf("--downscale-mark-lifetime must be from twice --downscale-deadline to %s", maxMarkLife)
	case o.NodeInsecure && o.NodeCAFile != "":
		return errors.New("--node-ca-file and --node-insecure-skip-tls-verify exclude each other")
	}
	return nil
}

// New returns the webhook.
func (o *Options) New(env server.Environment) (server.Hook, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	core, coreErr := coreclient.NewForConfig(env.API)
	apps, appsErr := appsclient.NewForConfig(env.API)
	meta, metaErr := metadata.NewForConfig(env.API)
	if err := errors.Join(coreErr, appsErr, metaErr); err != nil {
		return nil, fmt.Errorf("make the API clients: %w", err)
	}
	nodes, err := newNodes(*o, env.API, core.Nodes())
	if err != nil {
		return nil, err
	}
	h := &hook{
		opts: *o, core: core, apps: apps, nodes: nodes, watch: newWatch(meta), log: env.Log,
		attempts: cache.NewLRUExpireCache(rememberedAttempts), events: newEvents(),
		delays: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "resizelet_webhook_downscale_seconds", Help: "How long scale-downs were held up, by how far they were steered.",
			Buckets: []float64{.05, .1, .25, .5, 1, 2.5, 5, 10},
		}, []string{"result"}),
	}
	return h, env.Metrics.Register(h.delays)
}
