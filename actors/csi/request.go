package csi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/source/objects"
)

// contextPrefix begins the keys that Kubernetes adds to a volume's context.
const contextPrefix = "csi.storage.k8s.io/"

func (j *job) stageRequest(ctx context.Context) (_ *csipb.NodeStageVolumeRequest, err error) {
	r := &csipb.NodeStageVolumeRequest{
		VolumeId: j.Volume.Handle, StagingTargetPath: j.stagingPath(), VolumeCapability: j.capability(), VolumeContext: j.spec.Source.VolumeAttributes,
	}
	if r.StagingTargetPath == "" {
		return r, nil
	}
	if err := j.checkMode(); err != nil {
		return nil, err
	}
	if r.PublishContext, err = j.publishContext(ctx); err != nil {
		return nil, err
	}
	r.Secrets, err = j.secrets(ctx, j.spec.Source.NodeStageSecretRef)
	return r, err
}

func (j *job) publishRequest(ctx context.Context) (_ *csipb.NodePublishVolumeRequest, err error) {
	if err := j.checkMode(); err != nil {
		return nil, err
	}
	r := &csipb.NodePublishVolumeRequest{
		VolumeId: j.Volume.Handle, StagingTargetPath: j.stagingPath(), TargetPath: j.target(),
		VolumeCapability: j.capability(), Readonly: j.spec.ReadOnly, VolumeContext: j.volumeContext(),
	}
	if r.PublishContext, err = j.publishContext(ctx); err != nil {
		return nil, err
	}
	if r.Secrets, err = j.secrets(ctx, j.spec.Source.NodePublishSecretRef); err != nil || len(j.driver.TokenRequests) == 0 {
		return r, err
	}
	carrier := r.VolumeContext
	if ptr.Deref(j.driver.ServiceAccountTokenInSecrets, false) {
		carrier = r.Secrets
	}
	carrier[contextPrefix+"serviceAccount.tokens"], err = j.tokens(ctx)
	return r, err
}

// checkMode keeps pods from a driver that has not offered inline volumes, whose
// attributes are the pod's author's to choose.
func (j *job) checkMode() error {
	modes := j.driver.VolumeLifecycleModes
	if len(modes) == 0 {
		modes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
	if !slices.Contains(modes, j.mode()) {
		return fmt.Errorf("no CSIDriver %s has %s in its volumeLifecycleModes", j.Volume.Driver, j.mode())
	}
	return nil
}

// publishContext is what the driver's controller said when it attached the volume.
func (j *job) publishContext(ctx context.Context) (map[string]string, error) {
	if j.spec.Inline || !attaches(j.driver) {
		return nil, nil
	}
	name := attachmentName(j.Volume, j.opts.NodeName)
	attachment, err := objects.Get(ctx, j.opts.API.VolumeAttachments().Get, name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading VolumeAttachment %s: %w", name, err)
	case attachment.DeletionTimestamp != nil:
		return nil, fmt.Errorf("VolumeAttachment %s is being deleted", name)
	case !attachment.Status.Attached:
		return nil, fmt.Errorf("VolumeAttachment %s is not attached", name)
	}
	return attachment.Status.AttachmentMetadata, nil
}

func (j *job) volumeContext() map[string]string {
	attributes, pod := map[string]string{}, j.spec.Pod
	maps.Copy(attributes, j.spec.Source.VolumeAttributes)
	if ptr.Deref(j.driver.PodInfoOnMount, false) {
		attributes[contextPrefix+"pod.name"] = pod.Name
		attributes[contextPrefix+"pod.namespace"] = pod.Namespace
		attributes[contextPrefix+"pod.uid"] = string(pod.UID)
		attributes[contextPrefix+"serviceAccount.name"] = pod.Spec.ServiceAccountName
		attributes[contextPrefix+"ephemeral"] = strconv.FormatBool(j.spec.Inline)
	}
	return attributes
}

func (j *job) capability() *csipb.VolumeCapability {
	c := &csipb.VolumeCapability{AccessMode: &csipb.VolumeCapability_AccessMode{Mode: j.accessMode()}}
	if j.block() {
		c.AccessType = &csipb.VolumeCapability_Block{Block: &csipb.VolumeCapability_BlockVolume{}}
		return c
	}
	mount := &csipb.VolumeCapability_MountVolume{FsType: j.spec.Source.FSType, MountFlags: j.spec.MountOptions}
	if j.Label != "" {
		mount.MountFlags = append(slices.Clone(mount.MountFlags), `context="`+j.Label+`"`)
	}
	if sc := j.spec.Pod.Spec.SecurityContext; sc != nil && sc.FSGroup != nil && j.plugin.Can(csipb.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP) {
		mount.VolumeMountGroup = strconv.FormatInt(*sc.FSGroup, 10)
	}
	c.AccessType = &csipb.VolumeCapability_Mount{Mount: mount}
	return c
}

// accessMode goes by the first of a volume's modes, as the kubelet does.
func (j *job) accessMode() csipb.VolumeCapability_AccessMode_Mode {
	mode := v1.ReadWriteOnce
	if len(j.spec.AccessModes) > 0 {
		mode = j.spec.AccessModes[0]
	}
	switch {
	case mode == v1.ReadOnlyMany:
		return csipb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case mode == v1.ReadWriteMany:
		return csipb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case !j.plugin.Can(csipb.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER):
		return csipb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	case mode == v1.ReadWriteOncePod:
		return csipb.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	}
	return csipb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
}

// needsGroup follows the driver's fsGroupPolicy.
func (j *job) needsGroup() bool {
	s := j.spec
	if s.Block || s.ReadOnly || j.plugin.Can(csipb.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP) {
		return false
	}
	switch ptr.Deref(j.driver.FSGroupPolicy, "") {
	case storagev1.FileFSGroupPolicy:
		return true
	case storagev1.NoneFSGroupPolicy:
		return false
	}
	return s.Source.FSType != "" && (s.Inline || slices.Contains(s.AccessModes, v1.ReadWriteOnce) || slices.Contains(s.AccessModes, v1.ReadWriteOncePod))
}
