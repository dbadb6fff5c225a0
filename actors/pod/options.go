package pod

import (
	"context"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/metrics"
	stored "github.com/resizelet/resizelet/store/record"
)

// Options are what all of a node's pod actors share. Only Executor.Do may block.
type Options struct {
	Config    plan.Config
	Executor  Executor
	Allocator Allocator
	Status    Status
	Objects   Objects
	PodCache  *podcache.Cache
	Recorder  record.EventRecorder
	Observer  Observer // may be nil
	Log       *slog.Logger
}

// Observer keeps figures about the pods. Many actors call it at once.
type Observer interface {
	Resized(*v1.Pod, stored.ResizeEvent)
	Started(metrics.StartStage, time.Duration)
	DriftRepaired()
	Retired(*v1.Pod)
}

type Executor interface {
	Do(ctx context.Context, pod *v1.Pod, step op.Step, probed func(op.ProbeReport)) op.Outcome
}

// Allocator decides on requests, and calls reply with each decision.
type Allocator interface {
	Submit(uid types.UID, request ledger.Request, reply func(ledger.Decision))
}

// Status writes a pod's status to the API, and then removes the pod if told to.
type Status interface {
	Publish(uid types.UID, status *v1.PodStatus, remove bool)
}

// Objects keeps current the ConfigMaps and Secrets that a pod names.
type Objects interface {
	Acquire(pod *v1.Pod, changed func())
	Release(uid types.UID)
}
