package admit

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures"
)

func TestDeclaredFeaturesAreKnownToKubernetes(t *testing.T) {
	for _, name := range DeclaredFeatures() {
		if _, err := nodedeclaredfeatures.DefaultFramework.GetFeatureRequirements(name); err != nil {
			t.Error(err)
		}
	}
}

func TestUndeclared(t *testing.T) {
	for pod, want := range map[string][]string{
		"spec: {hostNetwork: true}":                   nil,
		"spec: {hostUsers: false}":                    nil,
		"spec: {hostNetwork: true, hostUsers: false}": {"UserNamespacesHostNetworkSupport"},
		"spec: {initContainers: [{volumeMounts: [{name: data, bindMountOptions: [noexec]}]}]}": {"VolumeBindMountOptions"},
	} {
		if got := Undeclared(parse[v1.Pod](t, pod)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", pod, got, want)
		}
	}
}
