package downscale_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/test/cluster"
)

// TestInCluster runs the shipped Deployment, whose two replicas are called in turn.
func TestInCluster(t *testing.T) {
	e := newEnv(t)
	replicas := install(t, e)
	e.RegisterSlowDownscale(balance(t, e, replicas))

	t.Run("TheDocsExample", testTheDocsExample) // alone, since its probes are commands

	// Pods that all start at once would leave the webhook no CPU.
	turns := make(chan struct{}, 4)
	for name, test := range map[string]func(*testing.T){
		"InARowByProbes":       func(t *testing.T) { inARow(t, poolOptions{probe: costProbe}) },
		"InARowByPicker":       func(t *testing.T) { inARow(t, poolOptions{picker: usualPicker}) },
		"ConflictsDoNotStarve": testConflictsDoNotStarve,
		"HPA":                  testHPA,
		"RollingUpdate":        testRollingUpdate,
		"ByName":               func(t *testing.T) { testByName(t, false) },
		"ByNameOnABareSet":     func(t *testing.T) { testByName(t, true) },
		"QuickSuccession":      testQuickSuccession,
		"UsersCosts":           testUsersCosts,
		"UnreadyPodsGoFirst":   testUnreadyPodsGoFirst,
		"DryRunAndNoCost":      testDryRunAndNoCost,
		"PickersThatFail":      testPickersThatFail,
		"SecretsNeedABinding":  testSecretsNeedABinding,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			turns <- struct{}{}
			defer func() { <-turns }()
			test(t)
		})
	}
	t.Cleanup(func() {
		for _, pod := range replicas {
			if strings.Contains(e.Logs(&pod, "webhook"), secretValue) {
				t.Error("a Secret reached the log")
			}
		}
	})
}

// The other tests allow a busy machine more time than the webhook ships with.
func TestShippedDefaults(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 3, probe: `{httpGet: {port: http, path: /cost}, timeoutSeconds: 3}`})
	p.RegisterDownscale(p.StartDownscale().URL)
	pods := p.ready(3)
	p.price(pods)
	p.scale(1)
	p.wantLeft(pods[2])
	waitEvent(p.Env, name, steered, "by cost probes")
}

// inARow scales six pods down by one or two, SCALE_DOWNS times, with new costs each time.
func inARow(t *testing.T, o poolOptions) {
	const replicas = 6
	rounds := 4
	if text, set := os.LookupEnv("SCALE_DOWNS"); set {
		var err error
		if rounds, err = strconv.Atoi(text); err != nil {
			t.Fatal("SCALE_DOWNS:", err)
		}
	}
	o.replicas = replicas
	p, random, hits := newPool(t, o), rand.New(rand.NewPCG(1, 2)), 0
	if o.picker != "" {
		p.startPicker()
	}
	for round := range rounds {
		p.scale(replicas)
		pods, k := p.ready(replicas), 1+round%2
		before := p.versions()
		random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		p.price(pods)
		var victims []*cluster.History
		for _, pod := range pods[:k] {
			victims = append(victims, p.Record(p.active()[pod]))
		}

		p.scale(replicas - k)
		if left := p.shrunkTo(replicas - k); !slices.Equal(left, slices.Sorted(slices.Values(pods[k:]))) {
			t.Errorf("round %d: %v are cheapest, but left are %v", round, pods[:k], left)
			continue
		}
		hits++
		for i, history := range victims {
			delete(before, pods[i])
			if writes := annotationWrites(history); writes != 1 {
				t.Errorf("round %d: %s was annotated %d times", round, pods[i], writes)
			}
		}
		if after := p.versions(); !maps.Equal(before, after) {
			t.Errorf("round %d: survivors were written: %v became %v", round, before, after)
		}
	}
	t.Logf("%d of %d scale-downs removed exactly the cheapest pods", hits, rounds)
	for name, pod := range p.active() {
		if slices.ContainsFunc(slices.Collect(maps.Keys(pod.Annotations)), func(key string) bool { return key != costapi.Probe }) {
			t.Errorf("%s has %v", name, pod.Annotations)
		}
	}
}

func annotationWrites(history *cluster.History) (writes int) {
	history.Wait("its deletion", func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
	versions := history.Versions()
	for i := 1; i < len(versions); i++ {
		if !maps.Equal(versions[i-1].Annotations, versions[i].Annotations) {
			writes++
		}
	}
	return writes
}

// An HPA with no metrics still brings replicas within its bounds.
func testHPA(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 5, probe: costProbe})
	pods := p.ready(5)
	p.price(pods)
	p.Apply(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: pool},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: pool}, maxReplicas: 2}}`)
	p.wantLeft(pods[3:]...)
	waitEvent(p.Env, name, "SuccessfulRescale", "")
	waitEvent(p.Env, name, steered, "by cost probes")
}

// The new pods never turn ready, so the update stops after its first step.
func testRollingUpdate(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 4, probe: costProbe})
	pods := p.ready(4)
	p.price(pods)
	p.patch(`{"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 2}},
		"template": {"spec": {"nodeName": null, "schedulerName": "none"}}}}`)
	p.Eventually("the two cheapest to be replaced", func() error {
		active := p.active()
		old := slices.DeleteFunc(slices.Clone(pods), func(name string) bool { return active[name] == nil })
		return unless(slices.Equal(old, pods[2:]), "of %v, %v are left", pods, old)
	})
}

func testByName(t *testing.T, bare bool) {
	p := newPool(t, poolOptions{replicas: 6, probe: costProbe, bare: bare})
	pods := p.ready(6)
	p.price(pods)
	// The probes choose the one that the names leave open.
	resize := exec.CommandContext(p.Ctx, "kubectl", "resize", p.ref(), "--namespace="+p.Namespace, "--replicas=3", "--remove="+pods[5]+","+pods[3])
	if out, err := resize.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	p.wantLeft(pods[1], pods[2], pods[4])
	waitEvent(p.Env, name, steered, "by name and cost probes")

	// A name too many does not steer the next scale-down.
	p.patch(`{"metadata": {"annotations": {"resizelet.io/remove-next": "%s, %s"}}, "spec": {"replicas": 2}}`, pods[2], pods[4])
	p.wantLeft(pods[1], pods[4])
	p.scale(1)
	p.wantLeft(pods[4])
}

func testQuickSuccession(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 7, probe: costProbe, bare: true})
	pods := p.ready(7)
	p.price(pods)
	p.scale(6)
	p.scale(4)
	p.wantLeft(pods[3:]...)
	for replicas, pod := range slices.Backward(pods[5:]) {
		p.patch(`{"metadata": {"annotations": {"resizelet.io/remove-next": %q}}, "spec": {"replicas": %d}}`, pod, replicas+2)
	}
	p.wantLeft(pods[3:5]...)
}

func testUsersCosts(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 4, probe: `{httpGet: {port: http, path: /cost}, timeoutSeconds: 30, periodSeconds: 1}`})
	pods := p.ready(4)
	p.price(pods)
	for _, pod := range p.active() {
		p.Wait(pod, "a published cost", func(pod *v1.Pod) bool { return pod.Annotations[costapi.Cost] != "" })
	}
	p.Kubectl("annotate", "--overwrite", "pod", pods[0], costapi.Cost+"=5")
	p.Kubectl("annotate", "--overwrite", "pod", pods[3], costapi.Cost+"=-5")
	// Published or not, only a mark can put this below the user's 5.
	put(p.Env, p.dir, pods[2]+"/cost", "15")
	p.scale(2)
	p.wantLeft(pods[0], pods[1])
	if got := p.active()[pods[0]].Annotations[costapi.Cost]; got != "5" {
		t.Errorf("the user's cost became %q", got)
	}
}

func testUnreadyPodsGoFirst(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 3, picker: usualPicker, bare: true})
	p.startPicker()
	pods := p.ready(3)
	p.price(pods)
	p.patch(`{"spec": {"replicas": 5, "template": {"spec": {"nodeName": null, "schedulerName": "none"}}}}`)
	p.Eventually("two unscheduled pods", func() error { return unless(len(p.active()) == 5, "they are missing") })
	p.scale(4)
	p.shrunkTo(4)
	if asked := p.asked(); asked != "" {
		t.Errorf("an unscheduled pod sufficed, but the picker was asked %s", asked)
	}
	p.scale(2)
	p.wantLeft(pods[1:]...)
	if got, want := p.asked(), fmt.Sprintf(`{"number_of_pods_requested":1,"candidate_pods":["%s"]}`, strings.Join(pods, `","`)); !strings.HasPrefix(got, want) {
		t.Errorf("the picker was asked %s, want %s", got, want)
	}
}

func testDryRunAndNoCost(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 4, probe: costProbe, bare: true})
	pods := p.ready(4)
	p.price(pods[2:])
	before := p.versions()
	p.scale(1, metav1.DryRunAll)
	_, err := p.Admin.AppsV1().ReplicaSets(p.Namespace).Patch(p.Ctx, name, types.MergePatchType,
		[]byte(`{"spec": {"replicas": 1}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	p.Must(err)
	if after := p.versions(); !maps.Equal(before, after) {
		t.Errorf("a dry run wrote pods: %v became %v", before, after)
	}

	p.scale(2)
	p.wantLeft(pods[:2]...)
	waitEvent(p.Env, name, "DownscalePartlySteered", "status 404")
	p.scale(1)
	p.shrunkTo(1)
	waitEvent(p.Env, name, unsteered, "no cost came from")
	for _, event := range events(p.Env, name) {
		if strings.Contains(event.Message, "from 4 to 1") {
			t.Errorf("a dry run left the event %q", event.Message)
		}
	}
}
