package apiserver

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAnUnchangedSpecIsShared(t *testing.T) {
	version := func(generation int64, debuggers int) *v1.Pod {
		return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Generation: generation}, Spec: v1.PodSpec{
			Containers: make([]v1.Container, 1), EphemeralContainers: make([]v1.EphemeralContainer, debuggers),
		}}
	}
	for name, c := range map[string]struct {
		before, now *v1.Pod
		shared      bool
	}{
		"a new status":        {version(2, 0), version(2, 0), true},
		"a new generation":    {version(2, 0), version(3, 0), false},
		"an older generation": {version(3, 0), version(2, 0), false},
		"no generations":      {version(0, 0), version(0, 0), false},
		"a debugger":          {version(2, 0), version(2, 1), false},
	} {
		shareSpec(c.now, c.before)
		if shared := &c.now.Spec.Containers[0] == &c.before.Spec.Containers[0]; shared != c.shared {
			t.Errorf("%s: shared is %v", name, shared)
		}
	}
}
