package parity

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/deviceplugin"
)

const (
	// draName is that of the DRA driver.
	draName = "dra.resizelet.test"
	// claimName is what a pod calls its claim, and the claim its request.
	claimName = "device"
)

// draDriver gives each claim the device plugin's CDI device. A claim has its run's name.
type draDriver struct {
	kubeletplugin.DRAPlugin // for the health service, which is off

	refused, prepared sync.Map // sets of names
}

func startDRADriver(e *cluster.Env) *draDriver {
	d := &draDriver{}
	e.Must(errors.Join(os.MkdirAll(filepath.Join(kubeletplugin.KubeletPluginsDir, draName), 0o750), os.MkdirAll(kubeletplugin.KubeletRegistryDir, 0o750)))
	_, err := kubeletplugin.Start(e.Ctx, d, kubeletplugin.DriverName(draName), kubeletplugin.NodeName(cluster.NodeName),
		kubeletplugin.KubeClient(e.Admin), kubeletplugin.HealthService(false))
	e.Must(err)
	return d
}

func (d *draDriver) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		if _, refused := d.refused.Load(claim.Name); refused {
			results[claim.UID] = kubeletplugin.PrepareResult{Err: errors.New("the test has made this call fail")}
			continue
		}
		d.prepared.Store(claim.Name, true)
		given := claim.Status.Allocation.Devices.Results[0]
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: []kubeletplugin.Device{
			{Requests: []string{claimName}, PoolName: given.Pool, DeviceName: given.Device, CDIDeviceIDs: []string{deviceplugin.CDIDevice}},
		}}
	}
	return results, nil
}

func (d *draDriver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		d.prepared.Delete(claim.Name)
		results[claim.UID] = nil
	}
	return results, nil
}

func (*draDriver) HandleError(_ context.Context, err error, message string) {
	log.Printf("the DRA driver: %s: %v", message, err)
}

// allocateClaim makes the pod's claim, and reserves a device for it.
func (r *run) allocateClaim(pod *v1.Pod) {
	if r.scenario.Fault == prepareFails {
		r.dra.refused.Store(r.name, true)
	}
	claims := r.Admin.ResourceV1().ResourceClaims(r.Namespace)
	claim, err := claims.Create(r.Ctx, &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Name: r.name},
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
			{Name: claimName, Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: draName}},
		}}},
	}, metav1.CreateOptions{})
	r.Must(err)
	claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
		Results: []resourcev1.DeviceRequestAllocationResult{{Request: claimName, Driver: draName, Pool: cluster.NodeName, Device: r.name}},
	}}
	_, err = claims.UpdateStatus(r.Ctx, claim, metav1.UpdateOptions{})
	r.Must(err)
}
