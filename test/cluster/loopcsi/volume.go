package loopcsi

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

// Size is that of a new volume. XFS takes little less.
const Size = "320Mi"

// Volume is one of a driver's volumes, with its PersistentVolume.
type Volume struct {
	Driver        *Driver
	Handle, Claim string
	PV            *v1.PersistentVolume

	env *cluster.Env // the claim's
}

// NewDisk makes a volume that the API knows nothing of, and returns its handle.
func (d *Driver) NewDisk(name string) string {
	ctx, cancel := context.WithTimeout(d.env.Ctx, cluster.Patience())
	defer cancel()
	size := resource.MustParse(Size)
	reply, err := d.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: "vol-" + name, VolumeCapabilities: []*csi.VolumeCapability{{}}, CapacityRange: &csi.CapacityRange{RequiredBytes: size.Value()},
	})
	d.env.Must(err)
	return reply.GetVolume().GetVolumeId()
}

// Provision makes a volume, and a PersistentVolume that is kept for a claim in e's namespace.
func (d *Driver) Provision(e *cluster.Env, claim string, edits ...func(*v1.PersistentVolumeSpec)) *Volume {
	name := e.Namespace + "-" + claim
	v := &Volume{Driver: d, Handle: d.NewDisk(name), Claim: claim, env: e}
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{
		PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: d.Name, VolumeHandle: v.Handle, FSType: "xfs"}},
		Capacity:               v1.ResourceList{v1.ResourceStorage: resource.MustParse(Size)},
		AccessModes:            []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
		StorageClassName:       d.Name,
		ClaimRef:               &v1.ObjectReference{Namespace: e.Namespace, Name: claim},
	}}
	for _, edit := range edits {
		edit(&pv.Spec)
	}
	var err error
	v.PV, err = e.Admin.CoreV1().PersistentVolumes().Create(e.Ctx, pv, metav1.CreateOptions{})
	e.Must(err)
	return v
}

// Raw is an edit for a raw block volume.
func Raw(spec *v1.PersistentVolumeSpec) { spec.VolumeMode = new(v1.PersistentVolumeBlock) }

// Claim is Provision, and then creates the claim and waits until it is bound.
func (d *Driver) Claim(e *cluster.Env, claim string, edits ...func(*v1.PersistentVolumeSpec)) *Volume {
	v := d.Provision(e, claim, edits...)
	Bind(e, v.PV)
	return v
}

// ClaimSpec is a claim that fits a PersistentVolume.
func ClaimSpec(pv *v1.PersistentVolume) v1.PersistentVolumeClaimSpec {
	return v1.PersistentVolumeClaimSpec{
		AccessModes: pv.Spec.AccessModes, VolumeMode: pv.Spec.VolumeMode, StorageClassName: &pv.Spec.StorageClassName,
		Resources: v1.VolumeResourceRequirements{Requests: pv.Spec.Capacity},
	}
}

// WaitAvailable comes before a claim is made. One that the controller sees before its volume waits for the next round, in 15 s.
func WaitAvailable(e *cluster.Env, pv *v1.PersistentVolume) {
	e.Eventually("volume "+pv.Name+" to be available", func() error {
		now, err := e.Admin.CoreV1().PersistentVolumes().Get(e.Ctx, pv.Name, metav1.GetOptions{})
		if err == nil && now.Status.Phase != v1.VolumeAvailable {
			err = fmt.Errorf("it is %s", now.Status.Phase)
		}
		return err
	})
}

// Bind creates the claim that a PersistentVolume of any kind is kept for, and waits until it is bound.
func Bind(e *cluster.Env, pv *v1.PersistentVolume) {
	claim := &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: pv.Spec.ClaimRef.Name}, Spec: ClaimSpec(pv)}
	WaitAvailable(e, pv)
	_, err := e.Admin.CoreV1().PersistentVolumeClaims(e.Namespace).Create(e.Ctx, claim, metav1.CreateOptions{})
	e.Must(err)
	WaitClaim(e, claim.Name, "to be bound", func(c *v1.PersistentVolumeClaim) bool { return c.Status.Phase == v1.ClaimBound })
}

// WaitClaim returns the first version of a claim, from now on, for which done is true.
func WaitClaim(e *cluster.Env, name, what string, done func(*v1.PersistentVolumeClaim) bool) *v1.PersistentVolumeClaim {
	ctx, cancel := context.WithTimeout(e.Ctx, cluster.Patience())
	defer cancel()
	last := &v1.PersistentVolumeClaim{}
	err := cluster.Follow(ctx, e.Admin.CoreV1().PersistentVolumeClaims(e.Namespace), "metadata.name="+name, func(c *v1.PersistentVolumeClaim, _ bool) bool {
		last = c
		return done(c)
	})
	if err != nil {
		e.Must(fmt.Errorf("waiting for claim %s %s: %w; its status: %s", name, what, err, &last.Status))
	}
	return last
}

// Source is how a pod names the volume.
func (v *Volume) Source() v1.VolumeSource {
	return v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: v.Claim}}
}

// Request raises the claim's request, as a user does.
func (v *Volume) Request(size string) {
	v.patchClaim(fmt.Sprintf(`{"spec": {"resources": {"requests": {"storage": %q}}}}`, size))
}

// Expand is Request, and then external-resizer's part, for tests that do without that large program.
func (v *Volume) Expand(size string) {
	v.Request(size)
	v.patchClaim(fmt.Sprintf(`{"status": {"allocatedResources": {"storage": %q}, "allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"},
		"conditions": [{"type": "Resizing", "status": "True"}]}}`, size), "status")
	bytes := resource.MustParse(size)
	_, err := v.Driver.controller.ControllerExpandVolume(v.env.Ctx, &csi.ControllerExpandVolumeRequest{VolumeId: v.Handle, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes.Value()}})
	v.env.Must(err)
	_, err = v.env.Admin.CoreV1().PersistentVolumes().Patch(v.env.Ctx, v.PV.Name, types.MergePatchType, fmt.Appendf(nil, `{"spec": {"capacity": {"storage": %q}}}`, size), metav1.PatchOptions{})
	v.env.Must(err)
	v.patchClaim(`{"status": {"allocatedResourceStatuses": {"storage": "NodeResizePending"},
		"conditions": [{"type": "Resizing", "status": "True"}, {"type": "FileSystemResizePending", "status": "True"}]}}`, "status")
}

func (v *Volume) patchClaim(patch string, subresource ...string) {
	_, err := v.env.Admin.CoreV1().PersistentVolumeClaims(v.env.Namespace).Patch(v.env.Ctx, v.Claim, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	v.env.Must(err)
}

// WaitExpanded waits until the claim has the size, and no mark of an expansion.
func (v *Volume) WaitExpanded(size string) {
	WaitClaim(v.env, v.Claim, "to have "+size, func(c *v1.PersistentVolumeClaim) bool {
		return c.Status.Capacity.Storage().Equal(resource.MustParse(size)) && len(c.Status.Conditions)+len(c.Status.AllocatedResourceStatuses) == 0
	})
}
