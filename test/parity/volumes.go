package parity

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

const dataVolume = "data"

// launchDriver starts one that lasts as long as the node, since an agent may unmount after its run has ended.
func (n *node) launchDriver() *loopcsi.Driver {
	return loopcsi.Launch(n.env, loopcsi.Options{Spec: storagev1.CSIDriverSpec{
		PodInfoOnMount:       new(true),
		VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
	}})
}

// provisionVolume makes what must exist before the pod does.
func (r *run) provisionVolume() {
	r.driver = r.sharedDriver
	if r.scenario.Fault == driverLate {
		r.driver = r.launchDriver()
	}
	switch r.scenario.Volume {
	case persistentVolume:
		r.volume = r.driver.Claim(r.Env, r.name)
	case genericEphemeral:
		r.volume = r.driver.Provision(r.Env, r.name+"-"+dataVolume)
		loopcsi.WaitAvailable(r.Env, r.volume.PV)
	case inlineVolume, imageVolume:
	}
	r.setVolumeFault(control.Fail)
}

func (r *run) setVolumeFault(to control.Fault) {
	methods := map[fault]control.Method{stageFails: control.Stage, publishFails: control.Publish, unpublishFails: control.Unpublish}
	if method, ok := methods[r.scenario.Fault]; ok && r.volume != nil {
		r.Must(r.driver.SetFault(method, r.volume.Handle, to))
	}
}

func (r *run) volumeSource() (source v1.VolumeSource) {
	switch r.scenario.Volume {
	case persistentVolume:
		source = r.volume.Source()
	case genericEphemeral:
		source.Ephemeral = &v1.EphemeralVolumeSource{VolumeClaimTemplate: &v1.PersistentVolumeClaimTemplate{Spec: loopcsi.ClaimSpec(r.volume.PV)}}
	case inlineVolume:
		source.CSI = &v1.CSIVolumeSource{Driver: r.driver.Name}
	case imageVolume:
		source.Image = &v1.ImageVolumeSource{Reference: otherImage}
		if slices.ContainsFunc(r.scenario.Containers, func(c container) bool { return c.Lacks == volumeImage }) {
			source.Image.Reference = r.registry.Host + "/" + r.lateImage()
		}
	}
	return source
}

// mountData has the program report what it finds at /data, and leave a mark for its next run.
func (r *run) mountData(spec *v1.Container) {
	spec.VolumeMounts = append(spec.VolumeMounts, v1.VolumeMount{Name: dataVolume, MountPath: "/data"})
	spec.Command = append(spec.Command, "fs:/data", "append:/data/"+spec.Name)
	if r.scenario.Volume == imageVolume {
		spec.Command = append(spec.Command, "open:/data/bin/busybox")
	}
}

// volumeUses says how far the node has the pod's CSI volume, going by the kernel and the Node.
func (r *run) volumeUses(pod *v1.Pod) (uses []string) {
	mounted := func(path string) bool {
		is, _ := mountinfo.Mounted(path) // an error is for a path that does not exist
		return is
	}
	name := dataVolume
	if v := r.volume; v != nil {
		name = v.PV.Name
		if r.objects.inUse(v1.UniqueVolumeName("kubernetes.io/csi/" + r.driver.Name + "^" + v.Handle)) {
			uses = append(uses, "inUse")
		}
		if mounted(fmt.Sprintf("%s/plugins/kubernetes.io/csi/%s/%x/globalmount", cluster.RootDir, r.driver.Name, sha256.Sum256([]byte(v.Handle)))) {
			uses = append(uses, "staged")
		}
	}
	if pod != nil && r.scenario.Volume != "" && mounted(filepath.Join(cluster.RootDir, "pods", string(pod.UID), "volumes/kubernetes.io~csi", name, "mount")) {
		uses = append(uses, "published")
	}
	return uses
}
