package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const callTimeout = 10 * time.Second

// A socket exists a moment before anything listens on it, so the first tries are not logged.
const quietTries = 2

var registerRetries = backoff.Exponential{First: 20 * time.Millisecond, Max: 30 * time.Second}

// serve keeps the plugin at a socket registered until present ends.
func (r *Registry) serve(daemon, present context.Context, path string) {
	log := r.opts.Log.With("socket", path)
	var deregister func()
	var logged string
	tries := 0
	registerRetries.Retry(present, func() bool {
		var err error
		deregister, err = r.register(present, path)
		if tries++; err != nil && (tries > quietTries || deregister != nil) && err.Error() != logged && present.Err() == nil {
			logged = err.Error()
			log.Warn("Registering a plugin failed; retrying", "err", err)
		}
		return deregister != nil
	})
	if deregister == nil {
		return
	}
	<-present.Done()
	if daemon.Err() == nil {
		log.Info("A plugin's socket has gone")
		deregister()
	}
}

// register returns a function if the handler has taken the plugin, even beside an error.
func (r *Registry) register(ctx context.Context, path string) (deregister func(), err error) {
	conn, err := Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	client := registration.NewRegistrationClient(conn)
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	info, err := client.GetInfo(call, &registration.InfoRequest{})
	if err != nil {
		return nil, fmt.Errorf("GetInfo: %w", err)
	}
	if handler := r.opts.Handlers[info.GetType()]; handler == nil {
		err = fmt.Errorf("resizelet does not support plugins of type %.64q", info.GetType())
	} else {
		endpoint := strings.TrimPrefix(cmp.Or(info.GetEndpoint(), path), "unix://")
		deregister, err = handler(ctx, Plugin{Name: info.GetName(), Endpoint: endpoint, Versions: info.GetSupportedVersions()})
	}
	status := &registration.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		status.Error = err.Error()
	} else {
		r.opts.Log.Info("Registered a plugin", "type", info.GetType(), "name", info.GetName(), "socket", path)
	}
	call, cancel = context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, notifyErr := client.NotifyRegistrationStatus(call, status); notifyErr != nil && err == nil {
		err = fmt.Errorf("NotifyRegistrationStatus: %w", notifyErr)
	}
	return deregister, err
}

// Dial connects to a plugin's socket, once. If it fails, the plugin has been asked
// nothing. A connection that is kept instead would back off for minutes while a plugin restarts.
func Dial(ctx context.Context, socket string) (*Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	unused := make(chan net.Conn, 1)
	unused <- raw
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case raw := <-unused:
				return raw, nil
			default:
				return nil, errors.New("the plugin has closed the connection")
			}
		}))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return &Conn{conn, raw}, nil
}

// Conn is a gRPC connection to a plugin.
type Conn struct {
	*grpc.ClientConn
	raw net.Conn
}

func (c *Conn) Close() error {
	defer func() { _ = c.raw.Close() }() // gRPC has it only once a call has been made
	return c.ClientConn.Close()
}
