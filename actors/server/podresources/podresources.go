// Package podresources serves the kubelet's pod-resources API, from which GPU exporters
// and network plugins learn which container has which device, CPUs and memory.
package podresources

import (
	"context"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/podcache"
)

// syncPatience is how long the first callers wait for the apiserver's pods. They are then
// told of those that the store has.
const syncPatience = 5 * time.Second

var listenRetries = backoff.Exponential{First: time.Second, Max: time.Minute}

type Options struct {
	Listen func() (net.Listener, error)
	Pods   *podcache.Cache
	// Synced closes once every pod of a consistent list is in Pods.
	Synced   <-chan struct{}
	Assigner *topology.Assigner
	// Devices returns what the device plugins list. If it is nil, there are none.
	Devices func() map[v1.ResourceName][]topology.Device
	Claims  func(types.UID, *v1.Container) []*api.DynamicResource
	Log     *slog.Logger
}

// Serve answers until ctx ends. A socket that cannot be made is no reason to keep a node down.
func Serve(ctx context.Context, opts Options) {
	listenRetries.Retry(ctx, func() bool {
		if err := serve(ctx, opts); err != nil && ctx.Err() == nil {
			opts.Log.Error("Serving the pod-resources API failed; retrying", "err", err)
		}
		return ctx.Err() != nil
	})
}

func serve(ctx context.Context, opts Options) error {
	listener, err := opts.Listen()
	if err != nil {
		return err
	}
	select {
	case <-opts.Synced:
	case <-time.After(syncPatience):
	case <-ctx.Done():
	}
	server := grpc.NewServer()
	defer server.Stop()
	defer context.AfterFunc(ctx, server.Stop)()
	service := api.PodResourcesLister_ServiceDesc
	server.RegisterService(&service, &lister{Options: opts})
	// Older exporters call v1alpha1, whose messages have a subset of v1's fields.
	older := service
	older.ServiceName = "v1alpha1.PodResourcesLister"
	server.RegisterService(&older, &lister{Options: opts})
	return server.Serve(listener)
}
