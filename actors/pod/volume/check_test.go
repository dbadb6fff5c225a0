package volume

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestCheckNamesTheField(t *testing.T) {
	for want, pod := range map[string]*v1.Pod{
		"spec.volumes[v].iscsi": newPod("p", "name: v, iscsi: {}"),
	} {
		if err, ok := errors.AsType[*UnsupportedError](Check(pod)); !ok || err.Field != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	pod := newPod("p", claimVolume, ramVolume, sizeVolume)
	pod.Spec.Volumes = append(pod.Spec.Volumes, parse[v1.Volume]("name: unused, iscsi: {}"))
	if err := Check(pod); err != nil {
		t.Error(err)
	}
}

func TestRecursiveReadOnly(t *testing.T) {
	for _, c := range []struct {
		mode             v1.RecursiveReadOnlyMode
		can, want, fails bool
	}{
		{mode: v1.RecursiveReadOnlyDisabled, can: true},
		{mode: v1.RecursiveReadOnlyIfPossible},
		{mode: v1.RecursiveReadOnlyIfPossible, can: true, want: true},
		{mode: v1.RecursiveReadOnlyEnabled, fails: true},
		{mode: v1.RecursiveReadOnlyEnabled, can: true, want: true},
	} {
		mount, err := describe(&v1.VolumeMount{ReadOnly: true, RecursiveReadOnly: &c.mode}, location{medium: Host}, c.can)
		if mount.GetRecursiveReadOnly() != c.want || (err != nil) != c.fails || mount.GetSelinuxRelabel() {
			t.Errorf("%+v: got %v, %v", c, mount, err)
		}
	}
}
