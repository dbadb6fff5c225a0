package autosize_test

import (
	"errors"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestControllerHoldsANodeToTheBounds(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.UseAutosizer()
	f.Autosize("db", `{selector: {matchLabels: {app: db}}, `+stubBounds+`}`)
	db := f.pod("db", "cpu=200m memory=128Mi")
	db.Spec.InitContainers = []v1.Container{cluster.Container("init", "true", "cpu=10m memory=16Mi")}
	db = f.Create(db)
	f.settings(db, `"main":{"cpu":{"min":100,"max":1000},"memory":{"min":67108864,"max":1073741824},"startupCPU":2000}`)

	// Settings in an annotation bind nothing.
	other := f.pod("other", "cpu=200m memory=128Mi")
	other.Annotations = f.Get(db).Annotations
	other = f.Create(other)
	f.report(other, stubNeed(autosizeapi.MemoryGrowth, "memory=512Mi"))
	f.settings(other, "")
	if _, err := f.TryKubectl("--kubeconfig="+f.kubeconfig, "patch", "autosizer", "db", "--type=merge", "--patch={}"); err == nil {
		t.Error("a node may change an Autosizer")
	}

	first := db
	f.report(db, stubNeed(autosizeapi.MemoryGrowth, "memory=1Mi:1600Mi"))
	db = f.resized(db, "cpu 200m:200m memory 1Gi:1Gi")
	if got, want := f.WaitEvent(db, "Autosized").Message, "Raised memory of container main from 128Mi to 1Gi. Cause: MemoryGrowth, with 800Mi in use"; got != want {
		t.Errorf("the event says %q, want %q", got, want)
	}

	stale := stubNeed(autosizeapi.Unused, "memory=256Mi")
	stale.Memory.Blocked, stale.CPU.Usage = autosizeapi.AtCeiling, 50
	f.report(first, stale)
	f.shows("db Auto Sizing 1 200m 50m 0 1Gi 128Mi -896Mi memory AtCeiling", "get", "autosizer")
	f.shows("Pod db: the memory of container main cannot grow: it is at its maxAllowed.", "describe", "autosizer", "db")
	f.unchanged(db, other)

	f.report(db, stubNeed(autosizeapi.Unused, "cpu=1m memory=1Mi"))
	db = f.resized(db, "cpu 100m:100m memory 64Mi:64Mi")

	boost := stubNeed(autosizeapi.Startup, "cpu=64")
	boost.Unboosted = autosizeapi.Size{Request: 100, Limit: 100}
	f.report(db, boost)
	db = f.resized(db, "cpu 2:2 memory 64Mi:64Mi")
	f.Kubectl("delete", "autosizer", "db")
	db = f.resized(db, "cpu 100m:100m memory 64Mi:64Mi")
	f.Wait(db, "its annotations to go", func(p *v1.Pod) bool { return len(p.Annotations) == 0 })
}

func TestControllerGrowsWhatAQuotaAllows(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.UseAutosizer()
	f.Autosize("db", `{selector: {}, `+stubBounds+`}`)
	db := f.Create(f.pod("db", "cpu=100m:200m memory=64Mi:128Mi"))
	quota := func(hard string) {
		f.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, spec: {hard: {` + hard + `}}}`)
	}
	quota("requests.cpu: 100m, requests.memory: 64Mi")
	f.Eventually("the quota to count", func() error {
		_, err := f.TryKubectl("patch", "pod", "db", "--subresource=resize", "--dry-run=server",
			`--patch={"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "200m"}}}]}}`)
		if err == nil || !strings.Contains(err.Error(), "exceeded quota") {
			return errors.Join(errors.New("a dry run is not refused for it"), err)
		}
		return nil
	})

	need := stubNeed(autosizeapi.MemoryGrowth, "cpu=200m:400m memory=256Mi:512Mi")
	f.report(db, need)
	db = f.resized(db, "cpu 100m:200m memory 64Mi:512Mi")
	f.report(db, need)
	f.settings(db, `"refused":{"cpu":"pods \"db\" is forbidden: exceeded quota: team`)
	f.shows("memory Refused, cpu Refused", "get", "autosizer")
	if event := f.WaitEvent(db, "AutosizeRefused"); !strings.Contains(event.Message, "exceeded quota: team") {
		t.Errorf("the event says %q", event.Message)
	}

	quota("requests.cpu: 1, requests.memory: 1Gi")
	f.Wait(db, "the rest of its need", func(p *v1.Pod) bool {
		if p.Generation > db.Generation && stubSize(p) != "cpu 200m:400m memory 256Mi:512Mi" { // the quota changed between two attempts
			db = p
			f.report(db, need)
		}
		return stubSize(p) == "cpu 200m:400m memory 256Mi:512Mi" && !strings.Contains(p.Annotations[autosizeapi.Annotation], "refused")
	})
}

// stubVPA has the real one's names. test/bench runs the real one.
const stubVPA = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
 metadata: {name: verticalpodautoscalers.autoscaling.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
 spec: {group: autoscaling.k8s.io, scope: Namespaced, names: {kind: VerticalPodAutoscaler, plural: verticalpodautoscalers},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func TestControllerStaysInItsLane(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.UseAutosizer()
	vertical, horizontal := f.deployment("vertical"), f.deployment("horizontal")
	twice, advised := f.Create(f.pod("twice", "cpu=200m memory=128Mi")), f.Create(f.pod("advised", "cpu=500m memory=512Mi"))
	f.Create(f.pod("twice-bare", ""))
	f.Apply(stubVPA) // after the controller has started
	f.Kubectl("wait", "--for=condition=Established", "--timeout="+cluster.Patience().String(), "crd/verticalpodautoscalers.autoscaling.k8s.io")
	vpa := func(mode string) {
		f.Apply(`{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, metadata: {name: old},
			spec: {targetRef: {apiVersion: apps/v1, kind: Deployment, name: vertical}, updatePolicy: {updateMode: "` + mode + `"}}}`)
	}
	vpa("Recreate")
	// With no metrics, the target is 80% of the CPU request.
	f.Apply(`{apiVersion: v1, kind: List, items: [
		{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: wide},
		 spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: horizontal}}},
		{apiVersion: resizelet.io/v1alpha1, kind: Autosizer, metadata: {name: all}, spec: {
		 selector: {matchExpressions: [{key: app, operator: NotIn, values: [advised]}]}, ` + stubBounds + `}},
		{apiVersion: resizelet.io/v1alpha1, kind: Autosizer, metadata: {name: twice}, spec: {selector: {matchLabels: {app: twice}}, ` + stubBounds + `}},
		{apiVersion: resizelet.io/v1alpha1, kind: Autosizer, metadata: {name: wrong}, spec: {selector: {matchLabels: {"a b": c}}, ` + stubBounds + `}},
		{apiVersion: resizelet.io/v1alpha1, kind: Autosizer, metadata: {name: advised}, spec: {mode: Recommend, selector: {matchLabels: {app: advised}}, ` + stubBounds + `}}]}`)
	f.shows("Pod "+vertical.Name+": VerticalPodAutoscaler/old sizes it. Pod twice and 1 more: the Autosizers all and twice both select it. "+
		"Pod "+horizontal.Name+": the cpu request stays as it is, since a utilisation target of HorizontalPodAutoscaler/wide reads it.",
		"get", "autosizer", "all", "--output=wide")
	f.shows("Warning LeftAlone", "events", "--for=autosizer/twice")

	need := stubNeed(autosizeapi.MemoryGrowth, "cpu=400m memory=256Mi")
	need.CPU.Target, need.Memory.Target = 400, 256<<20
	for _, pod := range []*v1.Pod{vertical, twice, horizontal, advised} {
		f.report(pod, need)
	}
	f.resized(horizontal, "cpu 200m:200m memory 256Mi:256Mi")
	f.shows("advised Recommend Sizing 1 500m 200m 100m 512Mi 128Mi 256Mi", "get", "autosizer")
	f.shows("twice Auto TwoAutosizers 0", "get", "autosizer")
	f.shows("wrong Auto Invalid 0", "get", "autosizer")
	f.unchanged(vertical, twice, advised)

	vpa("Off")
	f.resized(vertical, "cpu 400m:400m memory 256Mi:256Mi")
	f.Kubectl("delete", "autosizer", "twice")
	f.resized(twice, "cpu 400m:400m memory 256Mi:256Mi")
	f.shows("Pod twice-bare: it has no request or limit", "get", "autosizer", "all", "--output=wide")
}

func TestControllerCRDNamesEachMistake(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	e.InstallAutosizer()
	const target = "targetRef: {apiVersion: apps/v1, kind: Deployment, name: db}, "
	container := func(fields string) string { return target + `containers: [{name: "*", ` + fields + `}]` }
	for spec, want := range map[string]string{
		container(`minAllowed: {cpu: ".5", memory: 1e8}, maxAllowed: {cpu: 2, memory: 1.5Gi}, startupCPU: 4`): "",
		stubBounds:                                    "either a selector or a targetRef",
		"selector: {}, " + target + stubBounds:        "either a selector or a targetRef",
		"mode: auto, " + target + stubBounds:          `supported values: "Auto", "Recommend"`,
		target + "containers: []":                     "at least 1 items",
		target + "containers: [{name: a}, {name: a}]": "Duplicate value",
		"selector: {matchExpressions: [{key: a, operator: In}]}, " + stubBounds: "In and NotIn need values",
		container(`minAllowed: {cpu: 2}, maxAllowed: {cpu: 1500m}`):             "minAllowed.cpu is above",
		container(`minAllowed: {memory: 1Gi}, maxAllowed: {memory: 1G}`):        "minAllowed.memory is above",
		container(`maxAllowed: {memory: 512m}`):                                 "must be at least 4Mi",
		container(`maxAllowed: {memory: 4GB}`):                                  "maxAllowed.memory in body should match",
		container(`minAllowed: {cpu: -1}`):                                      "greater than or equal to 0",
		container(`startupCPU: 0`):                                              "must be at least 10m",
		container(`maxAllowed: {gpu: 1}`):                                       "unknown field",
	} {
		err := e.Admin.CoreV1().RESTClient().Post().AbsPath("/apis/resizelet.io/v1alpha1/namespaces", e.Namespace, "autosizers").
			Param("dryRun", "All").Param("fieldValidation", "Strict").SetHeader("Content-Type", "application/yaml").
			Body([]byte("apiVersion: resizelet.io/v1alpha1\nkind: Autosizer\nmetadata: {name: a}\nspec: {" + spec + "}")).Do(e.Ctx).Error()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("{%s}: got %v, want %q", spec, err, want)
		}
	}
}
