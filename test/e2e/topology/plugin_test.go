package topology_test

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

// deviceNode is outside every container's allowed devices, and to open it does nothing.
const deviceNode = "/dev/loop-control"

// devicePlugin does on request what no real one at hand does: it has a preference, wants
// PreStartContainer, names a CDI device, falls ill and hangs.
type devicePlugin struct {
	api.UnimplementedDevicePluginServer
	resource string
	stop     func()

	mu     sync.Mutex
	health map[string]string
	hangs  bool
	calls  []string
}

func (r rig) newDevicePlugin(resource string, ids ...string) *devicePlugin {
	p := &devicePlugin{resource: resource, health: map[string]string{}, stop: func() {}}
	for _, id := range ids {
		p.health[id] = api.Healthy
	}
	r.t.Cleanup(func() { p.stop() })
	p.start(r.Ctx)
	return p
}

func (p *devicePlugin) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *devicePlugin) called() (calls []string) {
	p.set(func() { calls = slices.Clone(p.calls) })
	return calls
}

// start serves and registers, and does both again whenever an agent has removed the socket.
func (p *devicePlugin) start(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	p.stop = func() { cancel(); running.Wait() }
	socket := filepath.Join(api.DevicePluginPath, filepath.Base(p.resource)+".sock")
	running.Go(func() {
		for backoff.Sleep(ctx, 100*time.Millisecond) {
			_ = p.serve(ctx, socket) // no agent is there yet
		}
	})
}

func (p *devicePlugin) serve(ctx context.Context, socket string) error {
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

func (*devicePlugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{PreStartRequired: true, GetPreferredAllocationAvailable: true}, nil
}

func (p *devicePlugin) ListAndWatch(_ *api.Empty, stream grpc.ServerStreamingServer[api.ListAndWatchResponse]) error {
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
func (*devicePlugin) GetPreferredAllocation(_ context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	asked := request.GetContainerRequests()[0]
	ids := slices.Sorted(slices.Values(asked.GetAvailableDeviceIDs()))
	return &api.PreferredAllocationResponse{ContainerResponses: []*api.ContainerPreferredAllocationResponse{{DeviceIDs: ids[len(ids)-int(asked.GetAllocationSize()):]}}}, nil
}

func (p *devicePlugin) note(ctx context.Context, method string, ids []string) string {
	list, hangs := strings.Join(slices.Sorted(slices.Values(ids)), ","), false
	if p.set(func() { p.calls, hangs = append(p.calls, method+" "+list), p.hangs }); hangs {
		<-ctx.Done()
	}
	return list
}

func (p *devicePlugin) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.ContainerAllocateResponse{
		Envs:    map[string]string{"DEVICES": p.note(ctx, "Allocate", request.GetContainerRequests()[0].GetDevicesIds())},
		Devices: []*api.DeviceSpec{{ContainerPath: "/dev/gpu", HostPath: deviceNode, Permissions: "rw"}},
		Mounts:  []*api.Mount{{ContainerPath: "/driver", HostPath: cdiDir, ReadOnly: true}},
	}
	response.CdiDevices = []*api.CDIDevice{{Name: "vendor.test/gpu=all"}}
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{response}}, nil
}

func (p *devicePlugin) PreStartContainer(ctx context.Context, request *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	p.note(ctx, "PreStart", request.GetDevicesIds())
	return &api.PreStartContainerResponse{}, nil
}
