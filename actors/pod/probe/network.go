package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// address works out where a handler points. With no host at all a dialer would
// reach the node itself, so that is an error.
func address(t Target, host string, port intstr.IntOrString) (string, error) {
	if host = cmp.Or(host, t.PodIP); host == "" {
		return "", errors.New("the pod has no IP address")
	}
	number := port.IntValue() // also reads a number written as a string
	if port.StrVal != "" {
		for _, declared := range t.Container.Ports {
			if declared.Name == port.StrVal {
				number = int(declared.ContainerPort)
			}
		}
	}
	if number < 1 || number > 65535 {
		return "", fmt.Errorf("port %q is neither a port number nor the name of a port of container %q", port.String(), t.Container.Name)
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), nil
}

// dial opens a connection that does not linger long once closed: a full node
// makes enough of them to crowd its ports and its connection tracking.
func dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			// The probe works without it.
			_ = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: 1})
		})
	}}
	return dialer.DialContext(ctx, network, addr)
}

// ourFault tells a daemon that has run out of sockets from a container that
// does not answer.
func ourFault(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// unverified is the API's rule for probes: no pod has a certificate for its IP.
func unverified() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

func askTCP(ctx context.Context, t Target, action *v1.TCPSocketAction) (answer, error) {
	addr, err := address(t, action.Host, action.Port)
	if err != nil {
		return answer{}, err
	}
	conn, err := dial(ctx, "tcp", addr)
	switch {
	case ourFault(err):
		return answer{}, err
	case err != nil:
		return unhealthy("%v", err), nil
	}
	_ = conn.Close() // the port has answered already
	return answer{healthy: true}, nil
}

func (p *Prober) askGRPC(ctx context.Context, t Target, action *v1.GRPCAction, timeout time.Duration) (answer, error) {
	addr, err := address(t, "", intstr.FromInt32(action.Port))
	if err != nil {
		return answer{}, err
	}
	security := insecure.NewCredentials()
	if ptr.Deref(action.Mode, v1.GRPCProbeModePlaintext) == v1.GRPCProbeModeTLS {
		security = credentials.NewTLS(unverified())
	}
	conn, err := grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(security),
		grpc.WithUserAgent("kube-probe/"+p.opts.Version),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return dial(ctx, "tcp", addr) }))
	if err != nil {
		return answer{}, err
	}
	defer func() { _ = conn.Close() }()
	reply, err := health.NewHealthClient(conn).Check(ctx,
		&health.HealthCheckRequest{Service: ptr.Deref(action.Service, "")},
		grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(outputLimit))
	switch {
	case status.Code(err) == codes.DeadlineExceeded:
		return unhealthy("timeout: no answer from %q within %s: %v", addr, timeout, err), nil
	case status.Code(err) == codes.Unimplemented:
		return unhealthy("the server at %q does not implement grpc.health.v1.Health", addr), nil
	case err != nil:
		return unhealthy("health check of %q: %s", addr, clip([]byte(err.Error()))), nil
	case reply.Status != health.HealthCheckResponse_SERVING:
		return unhealthy("service unhealthy (responded with %q)", reply.Status), nil
	}
	return answer{healthy: true}, nil
}
