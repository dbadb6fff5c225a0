// Package deviceplugin is a device plugin that does on request what no real one at hand does:
// it has a preference, wants PreStartContainer, names a CDI device, falls ill and hangs.
package deviceplugin

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// DeviceNode is outside every container's allowed devices, and to open it does nothing.
	DeviceNode = "/dev/loop-control"
	// CDIDir is where the runtime looks for CDI devices.
	CDIDir = "/var/run/cdi"
	// CDIDevice is what WriteCDISpec defines. It sets BY_CDI.
	CDIDevice = cdiKind + "=all"

	cdiKind = "vendor.test/gpu"
)

// Plugin gives a container DeviceNode as /dev/gpu, CDIDir as /driver, and the variables DEVICES and BY_CDI.
type Plugin struct {
	api.UnimplementedDevicePluginServer
	// Stop returns once the plugin has gone.
	Stop     func()
	resource string

	mu     sync.Mutex
	health map[string]string
	hangs  bool
	calls  []string
}

// New returns a plugin with healthy devices, which is yet to be started.
func New(resource string, ids ...string) *Plugin {
	p := &Plugin{resource: resource, health: map[string]string{}, Stop: func() {}}
	p.SetHealth(api.Healthy, ids...)
	return p
}

// WriteCDISpec defines the CDI device that every Plugin names.
func WriteCDISpec() error {
	const spec = `{"cdiVersion": "0.5.0", "kind": "` + cdiKind + `", "devices": [{"name": "all", "containerEdits": {"env": ["BY_CDI=yes"]}}]}`
	return errors.Join(os.MkdirAll(CDIDir, 0o755), os.WriteFile(CDIDir+"/gpu.json", []byte(spec), 0o644))
}

func (p *Plugin) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// SetHealth changes what the plugin lists.
func (p *Plugin) SetHealth(health string, ids ...string) {
	p.set(func() {
		for _, id := range ids {
			p.health[id] = health
		}
	})
}

// Hang leaves Allocate and PreStartContainer unanswered from now on.
func (p *Plugin) Hang() { p.set(func() { p.hangs = true }) }

// Calls are those of Allocate and PreStartContainer so far, each with its devices.
func (p *Plugin) Calls() (calls []string) {
	p.set(func() { calls = slices.Clone(p.calls) })
	return calls
}

// Start serves and registers, and does both again whenever an agent has removed the socket.
func (p *Plugin) Start(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	p.Stop = func() { cancel(); running.Wait() }
	socket := filepath.Join(api.DevicePluginPath, filepath.Base(p.resource)+".sock")
	running.Go(func() {
		for backoff.Sleep(ctx, 100*time.Millisecond) {
			_ = p.serve(ctx, socket) // no agent is there yet
		}
	})
}

func (p *Plugin) serve(ctx context.Context, socket string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	api.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }()
	defer func() { server.Stop(); _ = listener.Close() }()
	conn, err := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	_, err = api.NewRegistrationClient(conn).Register(ctx, &api.RegisterRequest{Version: api.Version, Endpoint: filepath.Base(socket), ResourceName: p.resource})
	for err = errors.Join(err, conn.Close()); err == nil && backoff.Sleep(ctx, 100*time.Millisecond); {
		_, err = os.Stat(socket)
	}
	return err
}

func (*Plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{PreStartRequired: true, GetPreferredAllocationAvailable: true}, nil
}

func (p *Plugin) ListAndWatch(_ *api.Empty, stream grpc.ServerStreamingServer[api.ListAndWatchResponse]) error {
	var sent map[string]string
	for ok := true; ok; ok = backoff.Sleep(stream.Context(), 100*time.Millisecond) {
		var now map[string]string
		if p.set(func() { now = maps.Clone(p.health) }); maps.Equal(now, sent) {
			continue
		}
		list := &api.ListAndWatchResponse{}
		for id, health := range now {
			list.Devices = append(list.Devices, &api.Device{ID: id, Health: health})
		}
		if err := stream.Send(list); err != nil {
			return err
		}
		sent = now
	}
	return nil
}

// GetPreferredAllocation prefers the last in the alphabet.
func (*Plugin) GetPreferredAllocation(_ context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	asked := request.GetContainerRequests()[0]
	ids := slices.Sorted(slices.Values(asked.GetAvailableDeviceIDs()))
	return &api.PreferredAllocationResponse{ContainerResponses: []*api.ContainerPreferredAllocationResponse{{DeviceIDs: ids[len(ids)-int(asked.GetAllocationSize()):]}}}, nil
}

func (p *Plugin) note(ctx context.Context, method string, ids []string) string {
	list, hangs := strings.Join(slices.Sorted(slices.Values(ids)), ","), false
	if p.set(func() { p.calls, hangs = append(p.calls, method+" "+list), p.hangs }); hangs {
		<-ctx.Done()
	}
	return list
}

func (p *Plugin) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.ContainerAllocateResponse{
		Envs:    map[string]string{"DEVICES": p.note(ctx, "Allocate", request.GetContainerRequests()[0].GetDevicesIds())},
		Devices: []*api.DeviceSpec{{ContainerPath: "/dev/gpu", HostPath: DeviceNode, Permissions: "rw"}},
		Mounts:  []*api.Mount{{ContainerPath: "/driver", HostPath: CDIDir, ReadOnly: true}},
	}
	response.CdiDevices = []*api.CDIDevice{{Name: CDIDevice}}
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{response}}, nil
}

func (p *Plugin) PreStartContainer(ctx context.Context, request *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	p.note(ctx, "PreStart", request.GetDevicesIds())
	return &api.PreStartContainerResponse{}, nil
}
