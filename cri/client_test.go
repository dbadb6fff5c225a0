package cri

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// What containerd can be made to do is tested against it, in test/e2e/runtime.

// bareRuntime has no events, and answers no update.
type bareRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	updating chan struct{}
}

func (bareRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "bare"}, nil
}

func (b bareRuntime) UpdateContainerResources(ctx context.Context, _ *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	close(b.updating)
	<-ctx.Done()
	return nil, ctx.Err()
}

func connect(t *testing.T, runtime bareRuntime, o Options) (*Client, *grpc.Server) {
	socket := filepath.Join(t.TempDir(), "a #%?.sock") // not a URL's path
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	runtimeapi.RegisterRuntimeServiceServer(server, runtime)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	o.Endpoint, o.Log = "unix://"+socket, slog.New(slog.DiscardHandler)
	client, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client, server
}

func TestEndpointMustBeASocket(t *testing.T) {
	for _, o := range []Options{{}, {Endpoint: "tcp://127.0.0.1:1"}, {Endpoint: "/run/a.sock", ImageEndpoint: "b.sock"}} {
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), "want a socket") {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestRuntimeThatDiesInMidCallLeavesTheOutcomeUnknown(t *testing.T) {
	runtime := bareRuntime{updating: make(chan struct{})}
	var observed string
	client, server := connect(t, runtime, Options{Observe: func(method string, _ time.Duration, _ error) { observed = method }})
	go func() {
		<-runtime.updating
		server.Stop()
	}()
	if err := client.UpdateContainerResources(t.Context(), "id", nil); !errors.Is(err, ErrUnknownOutcome) || errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v, want ErrUnknownOutcome", err)
	}
	if observed != "UpdateContainerResources" {
		t.Errorf("the observer heard of %q", observed)
	}
}

func TestEachSubscriptionStartsWithAResync(t *testing.T) {
	client, _ := connect(t, bareRuntime{}, Options{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// One subscription accounts for two at the most.
	resyncs := 0
	client.Watch(ctx, func(e Event) {
		if e.Kind != Resync {
			t.Errorf("got %v", e)
		}
		if resyncs++; resyncs > 3 {
			cancel()
		}
	})
	if resyncs <= 3 {
		t.Errorf("there were %d", resyncs)
	}
}

func TestWholeSeconds(t *testing.T) {
	for d, want := range map[time.Duration]time.Duration{-time.Second: 0, 0: 0, 1: time.Second, time.Second: time.Second} {
		if got := wholeSeconds(d); got != want {
			t.Errorf("%s gave %s, want %s", d, got, want)
		}
	}
	if got := wholeSeconds(math.MaxInt64); got+time.Hour <= 0 {
		t.Errorf("the longest time gave %s, which a sum overflows", got)
	}
}
