// Package cri is the node's client of containerd 1.6 to 2.x: thin typed calls,
// errors sorted into a few classes at the edge, and one stream of events
// whichever way the release offers them.
package cri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// The labels by which either agent finds a pod's sandboxes and containers.
const (
	LabelPodName       = "io.kubernetes.pod.name"
	LabelPodNamespace  = "io.kubernetes.pod.namespace"
	LabelPodUID        = "io.kubernetes.pod.uid"
	LabelContainerName = "io.kubernetes.container.name"
)

const (
	defaultTimeout = 2 * time.Minute
	maxMessageSize = 16 << 20 // containerd's own limit

	// While one container's update hangs, containerd lists no container of any pod.
	longestUpdate = 15 * time.Second
)

// The runtime is on this machine and restarts in well under a second.
var reconnects = backoff.Exponential{First: 25 * time.Millisecond, Max: 500 * time.Millisecond}

type Options struct {
	Endpoint      string        // unix:///path, or the bare path
	ImageEndpoint string        // Endpoint if empty
	Timeout       time.Duration // of an ordinary call; two minutes if zero
	// Observe, if set, is told of each finished call, from the caller's goroutine.
	Observe func(method string, took time.Duration, err error)
	Log     *slog.Logger
}

// Client talks to one runtime. It is safe for concurrent use.
type Client struct {
	conn, imageConn *grpc.ClientConn
	runtime         runtimeapi.RuntimeServiceClient
	images          runtimeapi.ImageServiceClient
	timeout         time.Duration
	observe         func(string, time.Duration, error)
	log             *slog.Logger
}

// New returns a client that connects at its first call, and again whenever it
// has to. While the runtime is down, calls fail at once with ErrUnreachable.
func New(o Options) (*Client, error) {
	c := &Client{timeout: cmp.Or(o.Timeout, defaultTimeout), observe: o.Observe, log: cmp.Or(o.Log, slog.Default())}
	var err error
	if c.conn, err = c.dial(o.Endpoint); err != nil {
		return nil, err
	}
	c.imageConn = c.conn
	if o.ImageEndpoint != "" && o.ImageEndpoint != o.Endpoint {
		if c.imageConn, err = c.dial(o.ImageEndpoint); err != nil {
			return nil, errors.Join(err, c.conn.Close())
		}
	}
	c.runtime = runtimeapi.NewRuntimeServiceClient(c.conn)
	c.images = runtimeapi.NewImageServiceClient(c.imageConn)
	return c, nil
}

// Close ends the connection and every call in flight.
func (c *Client) Close() error {
	if c.imageConn != c.conn {
		return errors.Join(c.conn.Close(), c.imageConn.Close())
	}
	return c.conn.Close()
}

func (c *Client) dial(endpoint string) (*grpc.ClientConn, error) {
	socket := strings.TrimPrefix(endpoint, "unix://")
	if !path.IsAbs(socket) {
		return nil, fmt.Errorf("runtime endpoint %q: want a socket such as unix:///run/containerd/containerd.sock", endpoint)
	}
	// The path goes to the dialer directly, since gRPC would read it as a URL.
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: reconnects.First, Multiplier: 1.5, MaxDelay: reconnects.Max},
			MinConnectTimeout: 10 * time.Second,
		}),
		grpc.WithUnaryInterceptor(c.intercept),
	)
}

// within is a call option that replaces the client's time-out. Zero lifts it.
type within struct {
	grpc.EmptyCallOption
	timeout time.Duration
}

// intercept gives every call its time-out, its error class and its observer.
func (c *Client) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	timeout := c.timeout
	for _, o := range opts {
		if w, ok := o.(within); ok {
			timeout = w.timeout
		}
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var server peer.Peer // stays empty unless the request reached a connection
	began := time.Now()
	err := invoke(ctx, method, req, reply, conn, append(opts, grpc.Peer(&server))...)
	err = classify(ctx, path.Base(method), err, server.Addr != nil)
	if c.observe != nil {
		c.observe(path.Base(method), time.Since(began), err)
	}
	return err
}
