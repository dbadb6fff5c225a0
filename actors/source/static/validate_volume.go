package static

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

func (c *checker) volume(at *field.Path, v *v1.VolumeSource) {
	exactlyOne(c, at, *v, "kind of volume")
	c.noReference(v.ConfigMap != nil, at.Child("configMap"))
	c.noReference(v.Secret != nil, at.Child("secret"))
	c.noReference(v.PersistentVolumeClaim != nil, at.Child("persistentVolumeClaim"))
	c.noReference(v.Ephemeral != nil, at.Child("ephemeral"))
	c.noReference(v.CSI != nil, at.Child("csi"))
	switch {
	case v.Projected != nil:
		c.mode(at.Child("projected", "defaultMode"), v.Projected.DefaultMode)
		for i, source := range v.Projected.Sources {
			source.DownwardAPI = nil
			c.noReference(source != v1.VolumeProjection{}, at.Child("projected", "sources").Index(i))
		}
	case v.DownwardAPI != nil:
		c.mode(at.Child("downwardAPI", "defaultMode"), v.DownwardAPI.DefaultMode)
	case v.EmptyDir != nil:
		c.forbid(v.EmptyDir.SizeLimit != nil && v.EmptyDir.SizeLimit.Sign() < 0, at.Child("emptyDir", "sizeLimit"), "cannot be negative")
	case v.Image != nil:
		c.require(v.Image.Reference != "", at.Child("image", "reference"))
		oneOf(c, at.Child("image", "pullPolicy"), v.Image.PullPolicy, v1.PullAlways, v1.PullIfNotPresent, v1.PullNever)
	case v.HostPath != nil:
		at := at.Child("hostPath")
		c.require(v.HostPath.Path != "", at.Child("path"))
		c.forbid(slices.Contains(strings.Split(v.HostPath.Path, "/"), ".."), at.Child("path"), "cannot contain ..")
		oneOfIfSet(c, at.Child("type"), v.HostPath.Type, v1.HostPathUnset, v1.HostPathDirectory, v1.HostPathDirectoryOrCreate,
			v1.HostPathFile, v1.HostPathFileOrCreate, v1.HostPathSocket, v1.HostPathCharDev, v1.HostPathBlockDev)
	}
	for i, item := range downwardItems(v) {
		c.downwardItem(at.Child("downwardAPI", "items").Index(i), item)
	}
}

func (c *checker) downwardItem(at *field.Path, item v1.DownwardAPIVolumeFile) {
	c.require(item.Path != "", at.Child("path"))
	c.beneath(at.Child("path"), item.Path)
	c.forbid(strings.HasPrefix(item.Path, ".."), at.Child("path"), "names that start with .. are the volume's own")
	c.mode(at.Child("mode"), item.Mode)
	c.forbid((item.FieldRef == nil) == (item.ResourceFieldRef == nil), at, "needs exactly one of fieldRef and resourceFieldRef")
	c.fieldRef(at.Child("fieldRef"), item.FieldRef, "metadata.labels", "metadata.annotations")
	c.resourceFieldRef(at.Child("resourceFieldRef"), item.ResourceFieldRef)
	c.require(item.ResourceFieldRef == nil || item.ResourceFieldRef.ContainerName != "", at.Child("resourceFieldRef", "containerName"))
}

func (c *checker) mode(at *field.Path, mode *int32) { within(c, at, mode, 0, 0o777) }

func (c *checker) mounts(at *field.Path, container *v1.Container) {
	paths := map[string]bool{}
	for i, mount := range container.VolumeMounts {
		at := at.Index(i)
		if !c.volumes[mount.Name] {
			c.add(field.NotFound(at.Child("name"), mount.Name))
		}
		c.require(mount.MountPath != "", at.Child("mountPath"))
		unique(c, at.Child("mountPath"), mount.MountPath, paths)
		c.beneath(at.Child("subPath"), mount.SubPath)
		c.beneath(at.Child("subPathExpr"), mount.SubPathExpr)
		c.forbid(mount.SubPath != "" && mount.SubPathExpr != "", at.Child("subPathExpr"), "the mount has a subPath already")

		propagation := ptr.Deref(mount.MountPropagation, v1.MountPropagationNone)
		oneOf(c, at.Child("mountPropagation"), propagation, v1.MountPropagationNone, v1.MountPropagationHostToContainer, v1.MountPropagationBidirectional)
		c.forbid(propagation == v1.MountPropagationBidirectional && !privileged(container), at.Child("mountPropagation"), "Bidirectional needs a privileged container")

		recursive := ptr.Deref(mount.RecursiveReadOnly, v1.RecursiveReadOnlyDisabled)
		oneOf(c, at.Child("recursiveReadOnly"), recursive, v1.RecursiveReadOnlyDisabled, v1.RecursiveReadOnlyIfPossible, v1.RecursiveReadOnlyEnabled)
		c.forbid(recursive != v1.RecursiveReadOnlyDisabled && (!mount.ReadOnly || propagation != v1.MountPropagationNone),
			at.Child("recursiveReadOnly"), "needs readOnly, and no mountPropagation")
	}
}
