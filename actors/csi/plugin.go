package csi

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/plugins"
)

// callTimeout is the kubelet's, which drivers count on.
const callTimeout = 2 * time.Minute

// plugin is one registration of a driver. Only its limit changes.
type plugin struct {
	name, endpoint string
	info           *csipb.NodeGetInfoResponse
	capabilities
	limit atomic.Int64 // of attached volumes; 0 for none
}

type capabilities []csipb.NodeServiceCapability_RPC_Type

// Can reports whether the driver has a capability.
func (c capabilities) Can(capability csipb.NodeServiceCapability_RPC_Type) bool {
	return slices.Contains(c, capability)
}

func (p *plugin) call(ctx context.Context, call func(context.Context, csipb.NodeClient) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := plugins.Dial(ctx, p.endpoint)
	if err != nil {
		return fmt.Errorf("the driver cannot be reached: %w", err)
	}
	defer func() { _ = conn.Close() }()
	return call(ctx, csipb.NewNodeClient(conn))
}

func (p *plugin) describe(ctx context.Context, node csipb.NodeClient) (err error) {
	if p.info, err = node.NodeGetInfo(ctx, &csipb.NodeGetInfoRequest{}); err != nil {
		return fmt.Errorf("NodeGetInfo: %w", err)
	}
	if p.info.GetNodeId() == "" {
		return errors.New("NodeGetInfo: the node's ID is empty")
	}
	p.limit.Store(p.info.GetMaxVolumesPerNode())
	answer, err := node.NodeGetCapabilities(ctx, &csipb.NodeGetCapabilitiesRequest{})
	if err != nil {
		return fmt.Errorf("NodeGetCapabilities: %w", err)
	}
	for _, c := range answer.GetCapabilities() {
		p.capabilities = append(p.capabilities, c.GetRpc().GetType())
	}
	return nil
}

// registered is the drivers whose sockets are there, oldest first.
type registered struct {
	mu  sync.Mutex
	all []*plugin
}

// newest returns nil if the driver is not registered.
func (r *registered) newest(name string) *plugin {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range slices.Backward(r.all) {
		if p.name == name {
			return p
		}
	}
	return nil
}

func (r *registered) names() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.all {
		names = append(names, p.name)
	}
	return names
}

func (r *registered) add(p *plugin) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, p)
}

func (r *registered) remove(p *plugin) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = slices.DeleteFunc(r.all, func(q *plugin) bool { return q == p })
}

// Register is the plugins.Handler for CSI drivers. A driver serves volumes at once, and
// hears that it is registered when the CSINode has it, so an apiserver that is away
// delays no unmount and does not make the driver's registrar exit.
func (a *Actor) Register(ctx context.Context, found plugins.Plugin) (deregister func(), err error) {
	if err := checkDriverName(found.Name); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(found.Versions, isVersion1) {
		return nil, fmt.Errorf("the driver %s has the CSI versions %.100q, and none is 1.x", found.Name, strings.Join(found.Versions, ", "))
	}
	p := &plugin{name: found.Name, endpoint: found.Endpoint}
	if err := p.call(ctx, p.describe); err != nil {
		return nil, err
	}
	a.plugins.add(p)
	a.pluginsChanged(p.name)
	deregister = func() {
		a.plugins.remove(p)
		a.pluginsChanged(p.name)
		a.inbox.Put(messageKey{topic: csiNodeTopic, volume: plan.VolumeID{Driver: p.name}}, func(time.Time) {
			a.spawn(func(ctx context.Context) { a.csiNode.update(ctx, p.name) })
		})
	}
	if err := a.csiNode.publish(ctx, p.name); err != nil {
		deregister()
		return nil, err
	}
	return deregister, nil
}

func (a *Actor) pluginsChanged(name string) {
	a.inbox.Put(messageKey{topic: pluginTopic, volume: plan.VolumeID{Driver: name}}, func(time.Time) {
		p := a.plugins.newest(name)
		if p == nil {
			delete(a.serving, name)
			a.state.Deregister(name)
			return
		}
		a.watchDrivers()
		a.serving[name] = p
		a.state.Register(name, plan.Plugin{Expands: p.Can(csipb.NodeServiceCapability_RPC_EXPAND_VOLUME)})
	})
}

// checkDriverName has the API's rule, which also keeps the name fit for a directory.
func checkDriverName(name string) error {
	if len(name) > 63 || len(validation.IsDNS1123Subdomain(strings.ToLower(name))) > 0 {
		return fmt.Errorf("%.100q is not a CSI driver's name, which is a domain name of at most 63 characters", name)
	}
	return nil
}

func isVersion1(text string) bool {
	v, err := version.ParseGeneric(text)
	return err == nil && v.Major() == 1
}

// IsDriver reports whether a pod may be a CSI driver's, as it mounts the directory in
// which drivers register, or the root dir. No volume can be unstaged once its driver has stopped.
func IsDriver(pod *v1.Pod, layout paths.Layout) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		if v.HostPath == nil {
			return false
		}
		path := filepath.Clean(v.HostPath.Path)
		return path == filepath.Clean(layout.Root) || strings.HasPrefix(path+"/", layout.PluginRegistry()+"/")
	})
}
