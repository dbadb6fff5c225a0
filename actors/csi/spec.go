package csi

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// Spec is one volume of one pod.
type Spec struct {
	Pod *v1.Pod
	// Volume is its name in the pod's spec.
	Volume string
	// Name is the PersistentVolume's, or an inline volume's own.
	Name   string
	Source *v1.CSIPersistentVolumeSource
	// Claim names the pod's PersistentVolumeClaim, if it has the volume through one.
	Claim string

	Inline, Block, ReadOnly bool
	AccessModes             []v1.PersistentVolumeAccessMode
	MountOptions            []string
	// Label is the SELinux context to mount it with, if its driver can.
	Label string
}

// InlineSpec describes a pod's volume whose source is csi.
func InlineSpec(pod *v1.Pod, vol *v1.Volume) Spec {
	inline := vol.CSI
	source := &v1.CSIPersistentVolumeSource{
		Driver: inline.Driver, VolumeHandle: hashedName(string(pod.UID) + vol.Name),
		FSType: ptr.Deref(inline.FSType, ""), VolumeAttributes: inline.VolumeAttributes,
	}
	if ref := inline.NodePublishSecretRef; ref != nil {
		source.NodePublishSecretRef = &v1.SecretReference{Namespace: pod.Namespace, Name: ref.Name}
	}
	return Spec{Pod: pod, Volume: vol.Name, Name: vol.Name, Source: source, Inline: true, ReadOnly: ptr.Deref(inline.ReadOnly, false)}
}

// hashedName is how Kubernetes names an inline volume and a VolumeAttachment.
func hashedName(of string) string { return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(of))) }

func attachmentName(id plan.VolumeID, node string) string {
	return hashedName(id.Handle + id.Driver + node)
}

// Key escapes the name as the kubelet does: that of a migrated volume may be a URI.
func (s Spec) Key() Key { return Key{Pod: s.Pod.UID, Name: strings.ReplaceAll(s.Name, "/", "~")} }

func (s Spec) volumeID() plan.VolumeID {
	return plan.VolumeID{Driver: s.Source.Driver, Handle: s.Source.VolumeHandle}
}

func (s Spec) request() plan.Request {
	r := plan.Request{
		Key: s.Key(), Volume: s.volumeID(), Inline: s.Inline, ReadOnly: s.ReadOnly, Exclusive: slices.Contains(s.AccessModes, v1.ReadWriteOncePod),
	}
	if s.Block {
		r.Device = r.Name
	} else {
		r.Label = s.Label
	}
	return r
}
