package topology_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/resizelet/resizelet/test/cluster"
)

// draDriver is a DRA driver on the real library. Each device is /dev/zero, under the name of its request in /dev/claimed.
type draDriver struct {
	kubeletplugin.DRAPlugin // for the health service, which is off
	rig                     rig
	name                    string
	options                 []kubeletplugin.Option
	helper                  *kubeletplugin.Helper

	mu        sync.Mutex
	listeners []*net.UnixListener
	prepared  map[types.UID]string // the claims' names
	prepares  map[string]int       // calls begun, by claim
	refusal   error
	held      chan struct{} // if not nil, a prepare does its work and then waits for it
}

// newDRADriver makes a DeviceClass of the driver's name, and starts it. The Node must exist.
func (r rig) newDRADriver(name string, options ...kubeletplugin.Option) *draDriver {
	version, err := r.CRI.Version(r.Ctx, &runtimeapi.VersionRequest{})
	r.Must(err)
	if strings.HasPrefix(strings.TrimPrefix(version.GetRuntimeVersion(), "v"), "1.") {
		r.t.Skip("containerd has CDI on by default only from 2.0")
	}
	d := &draDriver{rig: r, name: name + ".test", options: options, prepared: map[types.UID]string{}, prepares: map[string]int{}}
	r.Apply(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: %[1]s},
		spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}]}}`, d.name))
	r.Must(os.MkdirAll(cdiDir, 0o755))
	r.Must(os.MkdirAll(filepath.Join(kubeletplugin.KubeletPluginsDir, d.name), 0o750))
	d.start()
	r.t.Cleanup(func() { d.helper.Stop() })
	return d
}

func (d *draDriver) start() {
	listen := func(_ context.Context, path string) (net.Listener, error) {
		_ = os.Remove(path) // it is there only after a kill
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		d.locked(func() { d.listeners = append(d.listeners, l) })
		return l, err
	}
	var err error
	d.helper, err = kubeletplugin.Start(d.rig.Ctx, d, append(d.options, kubeletplugin.DriverName(d.name), kubeletplugin.NodeName(cluster.NodeName),
		kubeletplugin.KubeClient(d.rig.Admin), kubeletplugin.HealthService(false), kubeletplugin.PluginListener(listen), kubeletplugin.RegistrarListener(listen))...)
	d.rig.Must(err)
	var devices []resourcev1.Device
	for i := range 8 {
		devices = append(devices, resourcev1.Device{Name: fmt.Sprint("device-", i)})
	}
	d.rig.Must(d.helper.PublishResources(d.rig.Ctx, resourceslice.DriverResources{
		Pools: map[string]resourceslice.Pool{cluster.NodeName: {Slices: []resourceslice.Slice{{Devices: devices}}}},
	}))
	d.waitSlices(1)
}

// kill leaves the sockets behind.
func (d *draDriver) kill() {
	d.locked(func() {
		for _, l := range d.listeners {
			l.SetUnlinkOnClose(false)
		}
	})
	d.helper.Stop()
}

func (d *draDriver) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// hold keeps the answers to prepares back until release is called.
func (d *draDriver) hold() (release func()) {
	held := make(chan struct{})
	d.locked(func() { d.held = held })
	release = sync.OnceFunc(func() { close(held) })
	d.rig.t.Cleanup(release)
	return release
}

func (d *draDriver) specFile(claim types.UID) string {
	return filepath.Join(cdiDir, d.name+"-"+string(claim)+".json")
}

func (d *draDriver) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	var held chan struct{}
	d.locked(func() {
		for _, claim := range claims {
			d.prepares[claim.Name]++
			results[claim.UID] = d.prepare(claim)
		}
		held = d.held
	})
	if held != nil {
		<-held
	}
	return results, nil
}

func (d *draDriver) prepare(claim *resourcev1.ResourceClaim) (result kubeletplugin.PrepareResult) {
	if d.refusal != nil {
		return kubeletplugin.PrepareResult{Err: d.refusal}
	}
	var specs []string
	for _, given := range claim.Status.Allocation.Devices.Results {
		if given.Driver != d.name {
			continue
		}
		id := string(claim.UID) + "-" + given.Device
		specs = append(specs, fmt.Sprintf(`{"name": %q, "containerEdits": {"deviceNodes": [{"path": "/dev/claimed/%s", "hostPath": "/dev/zero"}]}}`, id, given.Request))
		result.Devices = append(result.Devices, kubeletplugin.Device{
			Requests: []string{given.Request}, PoolName: given.Pool, DeviceName: given.Device, CDIDeviceIDs: []string{d.name + "/device=" + id},
		})
	}
	d.prepared[claim.UID] = claim.Name
	spec := fmt.Sprintf(`{"cdiVersion": "0.6.0", "kind": "%s/device", "devices": [%s]}`, d.name, strings.Join(specs, ","))
	file := d.specFile(claim.UID)
	result.Err = errors.Join(os.WriteFile(file+".new", []byte(spec), 0o644), os.Rename(file+".new", file))
	return result
}

func (d *draDriver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	d.locked(func() {
		for _, claim := range claims {
			results[claim.UID] = d.forget(claim.UID)
		}
	})
	return results, nil
}

func (d *draDriver) forget(claim types.UID) error {
	delete(d.prepared, claim)
	return os.RemoveAll(d.specFile(claim))
}

func (d *draDriver) HandleError(_ context.Context, err error, message string) {
	fmt.Fprintf(os.Stderr, "%s: %s: %v\n", d.name, message, err)
}

// check compares the prepared claims. One from a template is known by its pod's name.
func (d *draDriver) check(want ...string) error {
	var got []string
	d.locked(func() { got = slices.Sorted(maps.Values(d.prepared)) })
	if !slices.EqualFunc(got, slices.Sorted(slices.Values(want)), strings.HasPrefix) {
		return fmt.Errorf("%s has prepared %q, want %q", d.name, got, want)
	}
	return nil
}

func (d *draDriver) wantPrepared(claims ...string) {
	d.rig.t.Helper()
	d.rig.Must(d.check(claims...))
}

func (d *draDriver) waitPrepared(claims ...string) {
	d.rig.t.Helper()
	d.rig.Eventually("the prepared claims", func() error { return d.check(claims...) })
}

func (d *draDriver) wantPrepares(claim string, want int) {
	d.rig.t.Helper()
	var got int
	if d.locked(func() { got = d.prepares[claim] }); got != want {
		d.rig.t.Errorf("%s was asked %d times to prepare %s, want %d", d.name, got, claim, want)
	}
}

func (d *draDriver) slices() []resourcev1.ResourceSlice {
	list, err := d.rig.Admin.ResourceV1().ResourceSlices().List(d.rig.Ctx, metav1.ListOptions{FieldSelector: "spec.driver=" + d.name})
	d.rig.Must(err)
	return list.Items
}

func (d *draDriver) waitSlices(want int) {
	d.rig.t.Helper()
	d.rig.Eventually("the ResourceSlices of "+d.name, func() error {
		if got := len(d.slices()); got != want {
			return fmt.Errorf("there are %d, want %d", got, want)
		}
		return nil
	})
}

// request asks for one of the driver's devices.
func (d *draDriver) request(name string) string {
	return fmt.Sprintf("{name: %s, exactly: {deviceClassName: %s}}", name, d.name)
}

func (r rig) claim(name string, requests ...string) v1.PodResourceClaim {
	r.Apply(fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s}, spec: {devices: {requests: [%s]}}}", name, strings.Join(requests, ",")))
	return v1.PodResourceClaim{Name: name, ResourceClaimName: &name}
}

func (r rig) claimTemplate(name string, requests ...string) v1.PodResourceClaim {
	r.Apply(fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: %s}, spec: {spec: {devices: {requests: [%s]}}}}", name, strings.Join(requests, ",")))
	return v1.PodResourceClaim{Name: name, ResourceClaimTemplateName: &name}
}

// claimingPod is left to the scheduler, which allocates its claims. Its container exits once /tmp/exit exists.
func claimingPod(name, size string, claims ...v1.PodResourceClaim) *v1.Pod {
	p := cluster.Pod(name, cluster.Container(app, "trap exit TERM; until [ -e /tmp/exit ]; do sleep 0.2; done", size))
	p.Spec.NodeName, p.Spec.ResourceClaims = "", claims
	for _, c := range claims {
		p.Spec.Containers[0].Resources.Claims = append(p.Spec.Containers[0].Resources.Claims, v1.ResourceClaim{Name: c.Name})
	}
	return p
}

// wantClaimed reads from each of a container's claimed devices.
func (r rig) wantClaimed(pod *v1.Pod, container string, requests ...string) {
	r.t.Helper()
	got := r.Exec(pod, container, `for d in /dev/claimed/*; do if [ -c $d ] && head -c1 $d >/dev/null; then basename $d; fi; done`)
	if !slices.Equal(strings.Fields(got), requests) {
		r.t.Errorf("%s of %s has the devices %q, want %q", container, pod.Name, got, requests)
	}
}

func (r rig) exit(pod *v1.Pod) {
	_, _ = r.TryExec(pod, app, "mkdir -p /tmp; touch /tmp/exit") // the exit may cut it short
}

func (r rig) waitRestarted(pod *v1.Pod) *v1.Pod {
	r.t.Helper()
	return r.Wait(pod, "a new container", func(p *v1.Pod) bool {
		now := cluster.Status(p, app)
		return now.State.Running != nil && now.ContainerID != cluster.Status(pod, app).ContainerID
	})
}
