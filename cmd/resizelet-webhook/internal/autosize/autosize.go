// Package autosize is the Autosizer's controller, and the webhook that gives a new pod its
// first size. The decisions are in package decide. This one feeds it from watches, and
// carries out its writes while this replica is the leader.
package autosize

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	autoscalingv2 "k8s.io/client-go/kubernetes/typed/autoscaling/v2"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

const component = "resizelet-autosize"

type Options struct{ PodPerMinute, ClusterPerSecond uint16 }

func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.Uint16Var(&o.PodPerMinute, "autosize-pod-patches-per-minute", 30, "how often the Autosizer may patch one pod")
	flags.Uint16Var(&o.ClusterPerSecond, "autosize-patches-per-second", 100, "how often the Autosizer may patch pods in all")
}

type controller struct {
	api       clients
	namespace string
	metrics   *metrics
	log       *slog.Logger

	mu      sync.Mutex
	cluster *decide.Cluster
	changed *mailbox.Latest[struct{}]
	// listed is closed once every kind of object has been listed.
	listed   chan struct{}
	unlisted atomic.Pointer[error] // the last failure of a first list
}

// New makes the controller. It does nothing before it is run.
func (o *Options) New(env server.Environment) (server.Hook, error) {
	if o.PodPerMinute == 0 || o.ClusterPerSecond == 0 {
		return nil, errors.New("--autosize-pod-patches-per-minute and --autosize-patches-per-second must be at least 1")
	}
	api, err := newClients(env.API)
	if err != nil {
		return nil, fmt.Errorf("make the API clients: %w", err)
	}
	c := &controller{
		api: api, namespace: env.Namespace, log: env.Log, changed: mailbox.NewLatest[struct{}](), listed: make(chan struct{}),
		cluster: decide.NewCluster(decide.Limits{PodPerMinute: int(o.PodPerMinute), ClusterPerSecond: int(o.ClusterPerSecond)}),
	}
	c.metrics = newMetrics(env.Metrics, c)
	return c, nil
}

func (c *controller) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	if !c.startWatches(ctx, &running) {
		return nil
	}
	close(c.listed)
	// A patch outlasts the term. A slow apiserver ends terms, and giving up on its calls
	// would only lose their events and have them made again.
	begin := func(w *decide.Write) { running.Go(func() { c.write(ctx, w) }) }
	return c.campaign(ctx, func(term context.Context) {
		var writers sync.WaitGroup
		writers.Go(func() { c.writePods(term, begin) })
		writers.Go(func() { c.writeStatuses(term) })
		writers.Wait()
	})
}

// Ready holds for the replica that waits to lead too, since it answers reviews.
func (c *controller) Ready() error {
	select {
	case <-c.listed:
		return nil
	default:
	}
	if failure := c.unlisted.Load(); failure != nil {
		return *failure
	}
	return errors.New("the cluster has not been listed yet")
}

// with lends the cluster.
func (c *controller) with(use func(*decide.Cluster)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	use(c.cluster)
}

// change is with for what may bring a write.
func (c *controller) change(apply func(*decide.Cluster)) {
	c.with(apply)
	c.changed.Put(struct{}{})
}

type clients struct {
	core     corev1.CoreV1Interface
	leases   coordinationv1.LeasesGetter
	hpas     autoscalingv2.HorizontalPodAutoscalersGetter
	custom   dynamic.Interface
	metadata metadata.Interface
}

func newClients(config *rest.Config) (api clients, err error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	var errs [5]error
	api.core, errs[0] = corev1.NewForConfig(config)
	api.leases, errs[1] = coordinationv1.NewForConfig(config)
	api.hpas, errs[2] = autoscalingv2.NewForConfig(config)
	api.custom, errs[3] = dynamic.NewForConfig(config)
	api.metadata, errs[4] = metadata.NewForConfig(config)
	return api, errors.Join(errs[:]...)
}
