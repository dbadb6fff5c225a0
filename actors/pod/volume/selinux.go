package volume

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// mountLabel is the SELinux context with which a pod's volume can be mounted, to spare
// the runtime relabelling each file. It is empty unless all containers that mount the
// volume name one level. byDefault is for a pod without a seLinuxChangePolicy.
func mountLabel(pod *v1.Pod, volumes []*v1.Volume, byDefault bool) string {
	sc := ptr.Deref(pod.Spec.SecurityContext, v1.PodSecurityContext{})
	policy := ptr.Deref(sc.SELinuxChangePolicy, "")
	if policy == v1.SELinuxChangePolicyRecursive || policy == "" && !byDefault {
		return ""
	}
	var labels []string
	for c := range podutil.Containers(pod) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool {
			return slices.ContainsFunc(volumes, func(v *v1.Volume) bool { return v.Name == m.Name })
		}) {
			continue
		}
		options := cmp.Or(ptr.Deref(c.SecurityContext, v1.SecurityContext{}).SELinuxOptions, sc.SELinuxOptions)
		// The API does not check these, and a quote would end the mount option.
		if options == nil || options.Level == "" || strings.ContainsFunc(options.User+options.Level, notInLabel) {
			return ""
		}
		labels = append(labels, cmp.Or(options.User, "system_u")+":object_r:container_file_t:"+options.Level)
	}
	if labels = slices.Compact(labels); len(labels) != 1 {
		return ""
	}
	return labels[0]
}

func notInLabel(r rune) bool {
	return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.,:-", r)
}

// takesLabels reports whether each file under a mount point can have a label of its own.
func takesLabels(mountPoint string) bool {
	dir, _ := filepath.EvalSymlinks(filepath.Dir(mountPoint))
	mounts, _ := mountinfo.GetMounts(mountinfo.SingleEntryFilter(filepath.Join(dir, filepath.Base(mountPoint))))
	if len(mounts) == 0 { // a directory of the node's own disk
		return true
	}
	options := strings.Split(mounts[0].VFSOptions, ",")
	return slices.Contains(options, "seclabel") && !slices.ContainsFunc(options, func(o string) bool { return strings.HasPrefix(o, "context=") })
}
