package podutil

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestIsCritical(t *testing.T) {
	for _, c := range []struct {
		priority        *int32
		source, version string
		want            bool
	}{
		{nil, "api", "1", false},
		{new(int32(1999999999)), "api", "1", false},
		{new(int32(2000000000)), "api", "1", true},
		{nil, "file", "", true},
		{nil, "file", "1", false}, // a pod in the API that claims to be static
	} {
		pod := &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: c.version, Annotations: map[string]string{SourceAnnotation: c.source}},
			Spec:       v1.PodSpec{Priority: c.priority},
		}
		if got := IsCritical(pod); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestReferenceNamesTheList(t *testing.T) {
	pod := &v1.Pod{Spec: v1.PodSpec{
		InitContainers:      []v1.Container{{Name: "first"}},
		Containers:          []v1.Container{{Name: "main"}},
		EphemeralContainers: []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: "debug"}}},
	}}
	for name, want := range map[string]string{"": "", "first": "spec.initContainers{first}", "main": "spec.containers{main}", "debug": "spec.ephemeralContainers{debug}"} {
		if got := Reference(pod, name).FieldPath; got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}
