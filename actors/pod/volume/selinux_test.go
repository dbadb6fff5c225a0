package volume

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestMountLabel(t *testing.T) {
	const level, label = "seLinuxOptions: {level: 's0:c1,c2'}", "system_u:object_r:container_file_t:s0:c1,c2"
	for _, c := range []struct {
		pod, second string // security contexts
		byDefault   bool
		want        string
	}{
		{pod: level, byDefault: true, want: label},
		{pod: level},
		{pod: level + ", seLinuxChangePolicy: MountOption", want: label},
		{pod: level + ", seLinuxChangePolicy: Recursive", byDefault: true},
		{pod: level, second: "seLinuxOptions: {level: 's0:c3'}", byDefault: true},
		{second: level, byDefault: true},
		{pod: "seLinuxOptions: {user: u, type: t, level: s0}", byDefault: true, want: "u:object_r:container_file_t:s0"},
		{pod: `seLinuxOptions: {level: 's0",suid'}`, byDefault: true},
	} {
		pod := newPod("p", claimVolume)
		pod.Spec.SecurityContext = new(parse[v1.PodSecurityContext](c.pod))
		second := pod.Spec.Containers[0]
		second.SecurityContext = new(parse[v1.SecurityContext](c.second))
		pod.Spec.Containers = append(pod.Spec.Containers, second, v1.Container{Name: "mounts-nothing"})
		if got := mountLabel(pod, used(pod), c.byDefault); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
