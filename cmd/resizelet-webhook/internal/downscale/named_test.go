package downscale

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichNamesCount(t *testing.T) {
	const (
		names    = `"f:metadata": {"f:annotations": {"f:resizelet.io/remove-next": {}}}`
		replicas = `"f:spec": {"f:replicas": {}}`
		together = `[{fieldsV1: {` + names + `, ` + replicas + `}}]`
		apart    = `[{fieldsV1: {` + names + `}}, {fieldsV1: {` + replicas + `}}]`
	)
	for _, c := range []struct{ why, managers, observed, setRevision, want string }{
		{"one patch", together, "4", "2", "b c"},
		{"a later scale", apart, "4", "2", ""},
		{"no managers", "[]", "4", "2", "b c"},
		{"two changes at once", apart, "3", "2", "a b c"},
		{"an old ReplicaSet's copy", together, "3", "1", "b c"},
	} {
		var d appsv1.Deployment
		if err := yaml.Unmarshal([]byte(`{metadata: {generation: 5, managedFields: `+c.managers+`,
  annotations: {`+removeNext+`: "b, c,", `+revision+`: "2"}}, status: {observedGeneration: `+c.observed+`}}`), &d); err != nil {
			t.Fatal(err)
		}
		var set appsv1.ReplicaSet
		set.Annotations = map[string]string{removeNext: "a", revision: c.setRevision}
		if got := namedByDeployment(&d, &set); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %q, want %q", c.why, got, c.want)
		}
	}
}
