package loopcsi

import (
	"encoding/json"
	"log"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

// serveAttachments is external-attacher, for one VolumeAttachment at a time.
func (d *Driver) serveAttachments() {
	ctx := d.env.Ctx
	_ = cluster.Follow(ctx, d.env.Admin.StorageV1().VolumeAttachments(), "", func(a *storagev1.VolumeAttachment, deleted bool) bool {
		if a.Spec.Attacher != d.Name || a.Status.Attached && !deleted {
			return false
		}
		err := d.serve(a, deleted)
		for status.Code(err) == codes.Unavailable { // the driver stopped during the call; the next one waits for it
			err = d.serve(a, deleted)
		}
		if err != nil && ctx.Err() == nil {
			log.Printf("the attacher of %s, for %s: %v", d.Name, a.Name, err)
		}
		return false
	})
}

func (d *Driver) serve(a *storagev1.VolumeAttachment, deleted bool) error {
	handle, err := d.handleOf(a.Spec.Source)
	if err != nil {
		return err
	}
	if !deleted {
		return d.attach(a.Name, handle)
	}
	_, err = d.controller.ControllerUnpublishVolume(d.env.Ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: handle, NodeId: NodeID})
	return err
}

func (d *Driver) handleOf(source storagev1.VolumeAttachmentSource) (string, error) {
	spec := source.InlineVolumeSpec
	if spec == nil {
		pv, err := d.env.Admin.CoreV1().PersistentVolumes().Get(d.env.Ctx, *source.PersistentVolumeName, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		spec = &pv.Spec
	}
	return handleIn(spec), nil
}

// handleIn knows one in-tree kind, whose ID is its handle.
func handleIn(spec *v1.PersistentVolumeSpec) string {
	if spec.AWSElasticBlockStore != nil {
		return spec.AWSElasticBlockStore.VolumeID
	}
	return spec.CSI.VolumeHandle
}

func (d *Driver) attach(attachment, handle string) error {
	reply, err := d.controller.ControllerPublishVolume(d.env.Ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: handle, NodeId: NodeID, VolumeCapability: &csi.VolumeCapability{},
	})
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]storagev1.VolumeAttachmentStatus{"status": {Attached: true, AttachmentMetadata: reply.GetPublishContext()}})
	if err != nil {
		return err
	}
	d.attached.Store(handle, time.Now())
	_, err = d.env.Admin.StorageV1().VolumeAttachments().Patch(d.env.Ctx, attachment, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// AttachedAt is when the request was sent that last marked the volume as attached. There must have been one.
func (v *Volume) AttachedAt() time.Time {
	at, _ := v.Driver.attached.Load(v.Handle)
	return at.(time.Time)
}
