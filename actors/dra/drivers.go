package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/resizelet/resizelet/actors/plugins"
)

const (
	callTimeout = 45 * time.Second
	// registrationPatience spares a pod a warning when its driver is only moments behind, as at the daemon's start.
	registrationPatience = 2 * time.Second
)

// services are the versions of the API, the best first. Their messages are the same.
var services = []string{drapb.DRAPluginService, "v1beta1.DRAPlugin"}

// endpoint is one copy of a driver. There are two during a rolling update.
type endpoint struct{ driver, socket, service string }

// drivers is which drivers have registered.
type drivers struct {
	mu        sync.Mutex
	endpoints []*endpoint // the oldest first
	// seen is when each driver that may have ResourceSlices was last known to run.
	seen    map[string]time.Time
	arrival chan struct{} // closed and replaced at each registration
}

func newDrivers() *drivers {
	return &drivers{seen: map[string]time.Time{}, arrival: make(chan struct{})}
}

// Register takes in a driver, and wakes the pods that have been waiting for it.
func (m *Manager) Register(_ context.Context, plugin plugins.Plugin) (deregister func(), err error) {
	if problems := validation.IsDNS1123Subdomain(strings.ToLower(plugin.Name)); len(problems) > 0 {
		return nil, fmt.Errorf("the driver's name %.64q: %s", plugin.Name, problems[0])
	}
	best := slices.IndexFunc(services, func(s string) bool { return slices.Contains(plugin.Versions, s) })
	if best < 0 {
		return nil, fmt.Errorf("the driver offers %.64q, and resizelet needs one of %q", plugin.Versions, services)
	}
	deregister = m.drivers.add(&endpoint{plugin.Name, plugin.Endpoint, services[best]})
	for _, c := range m.claims.all() {
		if _, needed := c.DriverState[plugin.Name]; needed && !m.prepared(c) {
			for uid := range c.PodUIDs {
				m.opts.Changed(uid)
			}
		}
	}
	return deregister, nil
}

func (d *drivers) add(e *endpoint) (remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.endpoints, d.seen[e.driver] = append(d.endpoints, e), time.Now()
	close(d.arrival)
	d.arrival = make(chan struct{})
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.endpoints = slices.DeleteFunc(slices.Clone(d.endpoints), func(other *endpoint) bool { return other == e })
	}
}

func (d *drivers) current() (_ []*endpoint, arrival <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.endpoints, d.arrival
}

// connection is to a driver that has been asked nothing yet.
type connection struct {
	*plugins.Conn
	service string
}

// connect reaches the newest copy of a driver that listens: one that was killed leaves
// its sockets behind.
func (d *drivers) connect(ctx context.Context, driver string) (connection, error) {
	timeout := time.After(registrationPatience)
	for {
		endpoints, arrival := d.current()
		absence := errors.New("it has not registered")
		for _, e := range slices.Backward(endpoints) {
			if e.driver != driver {
				continue
			}
			conn, err := plugins.Dial(ctx, e.socket)
			if err == nil {
				return connection{conn, e.service}, nil
			}
			absence = err
		}
		select {
		case <-arrival:
		case <-timeout:
			return connection{}, fmt.Errorf("waiting for the driver: %w", absence)
		case <-ctx.Done():
			return connection{}, ctx.Err()
		}
	}
}

type (
	request interface{ GetClaims() []*drapb.Claim }
	// answer is what a driver says of one claim.
	answer interface{ GetError() string }
)

// call asks a driver about one claim. Once sent it is not cancelled with ctx: the driver
// would carry on, and the next call about the claim could overtake it.
func call[A answer](ctx context.Context, conn connection, method string, c claim, request request, response interface{ GetClaims() map[string]A }) (A, error) {
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	err := conn.Invoke(ctx, "/k8s.io.kubelet.pkg.apis.dra."+conn.service+"/"+method, request, response)
	result, answered := response.GetClaims()[string(c.ClaimUID)]
	switch {
	case err != nil:
		return result, fmt.Errorf("%s: %w", method, err)
	case !answered:
		return result, fmt.Errorf("%s: its answer leaves the claim out", method)
	case result.GetError() != "":
		return result, fmt.Errorf("%s: %.1024s", method, result.GetError())
	}
	return result, nil
}

func (c claim) message() []*drapb.Claim {
	return []*drapb.Claim{{Namespace: c.Namespace, Name: c.ClaimName, Uid: string(c.ClaimUID)}}
}

func (d *drivers) prepare(ctx context.Context, driver string, c claim) (state driverState, err error) {
	conn, err := d.connect(ctx, driver)
	if err != nil {
		return state, err
	}
	result, err := call[*drapb.NodePrepareResourceResponse](ctx, conn, "NodePrepareResources", c,
		&drapb.NodePrepareResourcesRequest{Claims: c.message()}, &drapb.NodePrepareResourcesResponse{})
	for _, device := range result.GetDevices() {
		state.Devices = append(state.Devices, preparedDevice{
			PoolName: device.GetPoolName(), DeviceName: device.GetDeviceName(), ShareID: device.ShareId,
			RequestNames: device.GetRequestNames(), CDIDeviceIDs: device.GetCdiDeviceIds(),
		})
	}
	return state, err
}

func (d *drivers) unprepare(ctx context.Context, driver string, c claim) error {
	conn, err := d.connect(ctx, driver)
	if err != nil {
		return err
	}
	_, err = call[*drapb.NodeUnprepareResourceResponse](ctx, conn, "NodeUnprepareResources", c,
		&drapb.NodeUnprepareResourcesRequest{Claims: c.message()}, &drapb.NodeUnprepareResourcesResponse{})
	return err
}
