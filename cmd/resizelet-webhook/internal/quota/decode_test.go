package quota

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

const (
	infeasibleNow = "conditions: [{type: PodResizePending, reason: Infeasible, observedGeneration: 2}], "
	at64          = "containers: [{name: a, resources: {requests: {cpu: 64}}}]"
	holding1      = "containerStatuses: [{name: a, allocatedResources: {cpu: 1}, resources: {requests: {cpu: 1}}}]"
)

var charges = map[string]struct {
	spec, status string
	want         charge.Amount
}{
	"not started": {spec: "containers: [{name: a, resources: {requests: {cpu: 100m, memory: 1Ki}}}, {name: b}]", want: charge.Amount{100, 1024}},
	"sidecar and overhead": {
		spec: "overhead: {cpu: 10m}, containers: [{name: a, resources: {requests: {cpu: 1}}}], initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 2}}}]",
		want: charge.Amount{3010},
	},
	"init peak": {
		spec: "containers: [{name: a, resources: {requests: {cpu: 1, memory: 9}}}], initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 2}}}, {name: i, resources: {requests: {cpu: 5}}}]",
		want: charge.Amount{7000, 9},
	},
	"a move between containers is not charged twice": {
		spec:   "containers: [{name: a, resources: {requests: {cpu: 3}}}, {name: b, resources: {requests: {cpu: 1}}}]",
		status: "containerStatuses: [{name: a, allocatedResources: {cpu: 1}}, {name: b, allocatedResources: {cpu: 3}}]",
		want:   charge.Amount{4000},
	},
	"each resource has its own largest": {
		spec:   "containers: [{name: a, resources: {requests: {cpu: 1, memory: 1}}}]",
		status: "containerStatuses: [{name: a, allocatedResources: {cpu: 2, memory: 1}, resources: {requests: {cpu: 1, memory: 3}}}]",
		want:   charge.Amount{2000, 3},
	},
	"shrinking sidecar": {
		spec:   "containers: [{name: a}], initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 1}}}]",
		status: "initContainerStatuses: [{name: s, allocatedResources: {cpu: 2}}]", want: charge.Amount{2000},
	},
	"deferred":                     {at64, strings.Replace(infeasibleNow, "Infeasible", "Deferred", 1) + holding1, charge.Amount{64000}},
	"infeasible":                   {at64, infeasibleNow + holding1, charge.Amount{1000}},
	"infeasible, older generation": {at64, strings.Replace(infeasibleNow, "2", "1", 1) + holding1, charge.Amount{64000}},
	"infeasible, no generation":    {at64, strings.Replace(infeasibleNow, "2", "0", 1) + holding1, charge.Amount{1000}},
	"pod-level": {
		spec: "resources: {requests: {cpu: 4}}, overhead: {cpu: 10m}, containers: [{name: a, resources: {requests: {cpu: 1, memory: 5}}}]",
		want: charge.Amount{4010, 5},
	},
	"pod-level status has the overhead already": {
		spec:   "resources: {requests: {cpu: 2}}, overhead: {cpu: 10m}, containers: [{name: a}]",
		status: "allocatedResources: {cpu: 2010m}, resources: {requests: {cpu: 4010m}}", want: charge.Amount{4010},
	},
	"pod-level infeasible": {
		spec:   "resources: {requests: {cpu: 64}}, containers: [{name: a}]",
		status: infeasibleNow + "allocatedResources: {cpu: 2}", want: charge.Amount{2000},
	},
	"past int64": {
		spec: "containers: [{name: a, resources: {requests: {cpu: '10P', memory: 7Ei}}}, {name: b, resources: {requests: {memory: 7Ei}}}]",
		want: charge.Amount{math.MaxInt64, math.MaxInt64},
	},
}

func podJSON(t testing.TB, spec, status string) []byte {
	raw, err := yaml.YAMLToJSON([]byte("{metadata: {generation: 2}, spec: {" + spec + "}, status: {" + status + "}}"))
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func TestPodIsChargedTheSameInARequestAndOnTheWatch(t *testing.T) {
	for name, test := range charges {
		raw := podJSON(t, test.spec, test.status)
		var watched v1.Pod
		if err := json.Unmarshal(raw, &watched); err != nil {
			t.Fatal(err)
		}
		told, err := decodePod(raw)
		if err != nil {
			t.Fatal(err)
		}
		if a, b := charge.Of(&watched), charge.Of(told); a != test.want || b != test.want {
			t.Errorf("%s: charged %v on the watch and %v in a request, want %v", name, a, b, test.want)
		}
	}
}

func TestEndlessQuantitiesAreVast(t *testing.T) {
	for _, quantity := range []string{"1e2000000000", "1e-2000000000", strings.Repeat("9", 1<<20)} {
		pod, err := decodePod([]byte(`{"spec": {"containers": [{"resources": {"requests": {"cpu": "` + quantity + `"}}}]}}`))
		if err != nil || charge.Spec(pod)[charge.CPU] != math.MaxInt64 {
			t.Errorf("%.20s: error %v, or it is not charged the most", quantity, err)
		}
	}
}

func TestWhatIsNoPodIsRefused(t *testing.T) {
	for _, raw := range []string{
		"", "null", "[]", "{}", `{"spec": {"containers": [{"resources": {"requests": {"cpu": "many"}}}]}}`,
		`{"spec": {"containers": [` + strings.Repeat("{},", maxContainers) + "{}]}}",
	} {
		if _, err := decodePod([]byte(raw)); err == nil {
			t.Errorf("%.80s was decoded", raw)
		}
	}
}

func FuzzDecodePod(f *testing.F) {
	for _, test := range charges {
		f.Add(podJSON(f, test.spec, test.status))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		pod, err := decodePod(raw)
		if err != nil {
			return
		}
		if got := charge.Of(pod); got != got.Max(charge.Amount{}) {
			t.Errorf("charged %v", got)
		}
	})
}

func TestQueueBounds(t *testing.T) {
	const none = usagecache.Unbounded
	for spec, want := range map[string][2][2]int64{ // limit and quota, of cpu and memory
		"":                {{none, none}, {none, none}},
		"resources: null": {{none, none}, {none, none}},
		"resources: {}":   {},
		"resources: {gpu: {limit: 8}, cpu: {limit: -1}}":                                {{none, 0}, {0, 0}},
		"resources: {cpu: {limit: 1500, quota: 0.9}, memory: {limit: 2, quota: 1.001}}": {{1500, 2_000_000}, {0, 1_001_000}},
		"resources: {memory: {limit: 1.0e+300, quota: 134.217728}}":                     {{0, 1 << 62}, {0, 128 << 20}},
	} {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte("{kind: Queue, spec: {"+spec+"}}"), &object); err != nil {
			t.Fatal(err)
		}
		if queue, err := queueOf(&object); err != nil || queue.Bounds != want {
			t.Errorf("%q: got %v, %v, want %v", spec, queue.Bounds, err, want)
		}
	}
}
