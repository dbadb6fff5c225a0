// Package quota is the webhook that holds a pod's resize to the bounds of its KAI
// Scheduler queues. The decisions are in the packages beneath it, which do no I/O.
// This one feeds them from watches, and shares reservations with other replicas.
package quota

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	schedulingv1 "k8s.io/client-go/kubernetes/typed/scheduling/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// Path is where the webhook is served.
const Path = "/validate--v1-pod-resize"

type Options struct {
	Validate, BlockBounded bool
	Scheduler              string
	MaxUpsizes             uint16
	ReservationTTL         time.Duration
}

func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.Validate, "validate-pod-resize-quota", true, "hold resizes to the bounds of their queues")
	flags.BoolVar(&o.BlockBounded, "block-upsize-on-bounded-queues", false, "refuse all growth under a finite bound, whether or not it fits")
	flags.StringVar(&o.Scheduler, "scheduler-name", "kai-scheduler", "schedulerName of the pods that queues apply to")
	flags.Uint16Var(&o.MaxUpsizes, "max-upsizes-per-minute", 0, "how often a bound pod of any scheduler may raise its requests (0 is no limit)")
	// The apiserver gives up on an update after 34 s.
	flags.DurationVar(&o.ReservationTTL, "reservation-ttl", 40*time.Second, "how long an admitted resize holds its room if it is never stored")
}

type hook struct {
	options       Options
	authenticated bool
	api           clients
	view          *view
	reserver      *reserver
	loops         []func(context.Context)
	metrics       *metrics
	log           *slog.Logger
}

// New makes the webhook. It does nothing before it is run.
func (o *Options) New(env server.Environment) (server.Hook, error) {
	if o.ReservationTTL < time.Second {
		return nil, fmt.Errorf("--reservation-ttl is %s, and must be at least 1s", o.ReservationTTL)
	}
	if o.Scheduler == "" {
		return nil, errors.New("--scheduler-name is empty")
	}
	api, err := newClients(env.API, env.Namespace)
	if err != nil {
		return nil, fmt.Errorf("make the API clients: %w", err)
	}
	h := &hook{options: *o, authenticated: env.Authenticated, api: api, view: newView(), log: env.Log}
	h.metrics = newMetrics(env.Metrics, h.view)
	h.loops = h.watches()
	if o.Validate && !o.BlockBounded {
		h.reserver = newReserver(h, env.Namespace)
		h.loops = append(h.loops, h.reserver.run)
	}
	return h, nil
}

func (h *hook) Run(ctx context.Context) error {
	var running sync.WaitGroup
	for _, loop := range h.loops {
		running.Go(func() { loop(ctx) })
	}
	running.Wait()
	return nil
}

func (h *hook) Ready() (err error) {
	if h.view.read(func() { err = h.view.full() }); err == nil && h.reserver != nil {
		return h.reserver.ready()
	}
	return err
}

type clients struct {
	core    corev1.CoreV1Interface
	classes schedulingv1.PriorityClassInterface
	leases  coordinationv1.LeaseInterface
	queues  dynamic.ResourceInterface
	groups  dynamic.NamespaceableResourceInterface
}

func newClients(config *rest.Config, namespace string) (clients, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	core, errCore := corev1.NewForConfig(config)
	scheduling, errScheduling := schedulingv1.NewForConfig(config)
	coordination, errCoordination := coordinationv1.NewForConfig(config)
	custom, errCustom := dynamic.NewForConfig(config)
	if err := errors.Join(errCore, errScheduling, errCoordination, errCustom); err != nil {
		return clients{}, err
	}
	return clients{
		core: core, classes: scheduling.PriorityClasses(), leases: coordination.Leases(namespace),
		queues: custom.Resource(queueResource), groups: custom.Resource(groupResource),
	}, nil
}
