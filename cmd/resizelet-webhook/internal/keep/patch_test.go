package keep

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/api/keepapi"
)

func TestWhichPodsAreResized(t *testing.T) {
	memory := func(size string) v1.ResourceList { return v1.ResourceList{v1.ResourceMemory: resource.MustParse(size)} }
	for name, c := range map[string]struct {
		template        string
		podLevel        *v1.ResourceRequirements
		resized, warned bool
	}{
		"the template is as it was":     {template: "1024Mi", resized: true},
		"it was edited with no webhook": {template: "512Mi"},
		"the pod's own size has room":   {template: "1Gi", podLevel: &v1.ResourceRequirements{Requests: memory("2Gi"), Limits: memory("3Gi")}, resized: true},
		"its request is too small":      {template: "1Gi", podLevel: &v1.ResourceRequirements{Requests: memory("1Gi")}, warned: true},
		"its limit is too small":        {template: "1Gi", podLevel: &v1.ResourceRequirements{Limits: memory("2Gi")}, warned: true},
	} {
		w := &workload{}
		w.Meta.Annotations = map[string]string{keepapi.Annotation: `[{"container":"app","resource":"memory","request":"2Gi","limit":"3Gi","template":{"limit":"1Gi"}}]`}
		w.Spec.Template.Spec = v1.PodSpec{Resources: c.podLevel, Containers: []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{Limits: memory(c.template)}}}}
		if patch, err := resize(&v1.Pod{Spec: w.Spec.Template.Spec}, w); len(patch) > 0 != c.resized || err != nil != c.warned {
			t.Errorf("%s: got %v, %v", name, patch, err)
		}
	}
}
