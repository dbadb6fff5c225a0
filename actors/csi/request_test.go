package csi

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

func TestALabelBecomesAMountOption(t *testing.T) {
	j := job{
		Step: plan.Step{Staging: plan.Staging{Label: "system_u:object_r:container_file_t:s0:c1,c2"}}, plugin: &plugin{},
		spec: Spec{Pod: &v1.Pod{}, Source: &v1.CSIPersistentVolumeSource{}, MountOptions: []string{"noatime"}},
	}
	want := []string{"noatime", `context="system_u:object_r:container_file_t:s0:c1,c2"`}
	if got := j.capability().GetMount().GetMountFlags(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
