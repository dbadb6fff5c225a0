package devices

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/plugins"
)

var listenRetries = backoff.Exponential{First: time.Second, Max: time.Minute}

// serve takes registrations. A plugin registers again when it sees its socket go or the
// node's made anew, so all sockets are removed first.
func (m *Manager) serve(ctx context.Context) {
	server := grpc.NewServer()
	api.RegisterRegistrationServer(server, registration{m: m})
	defer context.AfterFunc(ctx, server.Stop)()
	files, _ := os.ReadDir(m.opts.Dir) // New has made it
	for _, file := range files {
		if file.Type() == fs.ModeSocket {
			_ = os.Remove(filepath.Join(m.opts.Dir, file.Name())) // its plugin may have been quicker
		}
	}
	listenRetries.Retry(ctx, func() bool {
		listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(m.opts.Dir, filepath.Base(api.KubeletSocket)))
		if err == nil {
			err = server.Serve(listener)
		}
		if err != nil && ctx.Err() == nil {
			m.opts.Log.Error("Serving device plugins failed; retrying", "err", err)
		}
		return err == nil
	})
}

type registration struct {
	api.UnimplementedRegistrationServer
	m *Manager
}

func (r registration) Register(ctx context.Context, request *api.RegisterRequest) (*api.Empty, error) {
	err := fmt.Errorf("the endpoint %.128q is not in %s", request.GetEndpoint(), r.m.opts.Dir)
	if filepath.IsLocal(request.GetEndpoint()) {
		_, err = r.m.Register(ctx, plugins.Plugin{
			Name: request.GetResourceName(), Endpoint: filepath.Join(r.m.opts.Dir, request.GetEndpoint()), Versions: []string{request.GetVersion()},
		})
	}
	if err != nil {
		r.m.opts.Log.Warn("Refused a device plugin", "err", err)
	}
	return &api.Empty{}, err
}

// Register is the plugins.Handler for device plugins. One leaves by ending its list.
func (m *Manager) Register(_ context.Context, p plugins.Plugin) (deregister func(), err error) {
	switch {
	case !slices.Contains(p.Versions, api.Version):
		return nil, errors.New("the plugin does not speak version " + api.Version)
	case !IsExtended(v1.ResourceName(p.Name)) || len(validation.IsQualifiedName(p.Name)) > 0:
		return nil, fmt.Errorf("%.128q is not the name of an extended resource, such as example.com/gpu", p.Name)
	}
	m.plugins.Put(v1.ResourceName(p.Name), &plugin{resource: v1.ResourceName(p.Name), socket: p.Endpoint})
	return func() {}, nil
}

// IsExtended reports whether a resource is outside Kubernetes' own domain.
func IsExtended(name v1.ResourceName) bool {
	domain, _, qualified := strings.Cut(string(name), "/")
	return qualified && !strings.HasSuffix(domain, "kubernetes.io") && !strings.HasPrefix(domain, v1.DefaultResourceRequestsPrefix)
}
