package devices

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/plugins"
)

const (
	// callTimeout is the API's for PreStartContainer. The kubelet gives the other calls none.
	callTimeout = api.KubeletPreStartContainerRPCTimeoutInSecs * time.Second
	// connectTimeout is how long a plugin that has registered may take to serve.
	connectTimeout = 10 * time.Second
)

var connectRetries = backoff.Exponential{First: 50 * time.Millisecond, Max: time.Second}

// plugin is one registration.
type plugin struct {
	resource v1.ResourceName
	socket   string
	stop     context.CancelFunc
}

// call makes requests over a connection of their own, after asking what the plugin offers.
func (p *plugin) call(ctx context.Context, method string, request func(context.Context, api.DevicePluginClient, *api.DevicePluginOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := plugins.Dial(ctx, p.socket)
	if err == nil {
		defer func() { _ = conn.Close() }()
		client := api.NewDevicePluginClient(conn)
		var options *api.DevicePluginOptions
		if options, err = client.GetDevicePluginOptions(ctx, &api.Empty{}); err == nil {
			err = request(ctx, client, options)
		}
	}
	if err != nil {
		return fmt.Errorf("%s of the device plugin for %s: %w", method, p.resource, err)
	}
	return nil
}

// follow passes on each list of devices, until the plugin or ctx ends.
func (p *plugin) follow(ctx context.Context, log *slog.Logger, listed func(listing)) {
	log = log.With("resource", string(p.resource))
	connecting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var conn *plugins.Conn
	err := context.Canceled
	connectRetries.Retry(connecting, func() bool {
		conn, err = plugins.Dial(connecting, p.socket)
		return err == nil
	})
	if err == nil {
		defer func() { _ = conn.Close() }()
		log.Info("Registered a device plugin", "socket", p.socket)
		err = watch(ctx, api.NewDevicePluginClient(conn), listed)
	}
	if ctx.Err() == nil {
		log.Warn("A device plugin has gone; its devices are not given out until it registers again", "err", err)
	}
}

// listing is what a plugin has last said.
type listing struct {
	devices []topology.Device
	// skipsPreStart is false too while the plugin has not said.
	skipsPreStart bool
}

func watch(ctx context.Context, client api.DevicePluginClient, listed func(listing)) error {
	options, err := client.GetDevicePluginOptions(ctx, &api.Empty{})
	if err != nil {
		return err
	}
	stream, err := client.ListAndWatch(ctx, &api.Empty{})
	for err == nil {
		var list *api.ListAndWatchResponse
		if list, err = stream.Recv(); err == nil {
			listed(listing{devicesOf(list), !options.GetPreStartRequired()})
		}
	}
	return err
}

// devicesOf sorts a list by ID, and takes a device that is listed twice once.
func devicesOf(list *api.ListAndWatchResponse) (all []topology.Device) {
	for _, d := range list.GetDevices() {
		device := topology.Device{ID: d.GetID(), Healthy: d.GetHealth() == api.Healthy}
		for _, node := range d.GetTopology().GetNodes() {
			if node.GetID() >= 0 {
				device.Nodes = append(device.Nodes, int(node.GetID()))
			}
		}
		all = append(all, device)
	}
	slices.SortStableFunc(all, func(a, b topology.Device) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(all, func(a, b topology.Device) bool { return a.ID == b.ID })
}
