package quota_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestBoundsOfLeafAndAncestors(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.queue("org", "", "cpu: {limit: 3000, quota: -1}, memory: {limit: 500, quota: -1}")
	f.queue("middle", "org", "")
	f.queue("a", "middle", cpuLimit(2000))
	f.queue("b", "org", "")
	f.group("a", "a")
	f.group("b", "b")
	a, b := f.pod("a", "a", "cpu=500m: memory=100M:"), f.pod("b", "b", "cpu=500m: memory=100M:")
	f.waitMetric(f.cores("org"), 1)

	f.refused(a, "cpu=2001m:", fmt.Sprintf(
		"queue %q has a cpu limit of 2 and a usage of 500m: the pod would grow by 1501m, and at most 1500m more would fit (2 for the whole pod)", f.named("a")))
	_, err := f.TryKubectl("patch", "pod", "a", "--subresource=resize", "-p", `{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"3"}}}]}}`)
	if want := `Error from server (Forbidden): admission webhook "quota.resizelet.io" denied the request: queue`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("kubectl says %v", err)
	}
	f.passes(a, "cpu=2:")
	f.refused(b, "cpu=1001m:", fmt.Sprintf("queue %q has a cpu limit of 3 and a usage of 2500m", f.named("org")))
	f.passes(b, "cpu=1:")
	f.refused(a, "memory=400000001:", "memory limit of 500M and a usage of 200M")
	f.passes(a, "memory=400M:")

	// Over its bounds, a queue still takes all that is no growth.
	f.queue("org", "", "cpu: {quota: -1}")
	f.waitMetric(fmt.Sprintf(`resizelet_quota_queue_bound{bound="limit",queue=%q,resource="cpu"}`, f.named("org")), 0)
	f.passes(a, "cpu=1:4")
	f.passes(a, "cpu=:8")
	f.refused(b, "cpu=1001m:", "cpu limit of 0")
	f.refused(b, "memory=101M:", "memory limit of 0")
	pair := f.pod("pair", "b", "cpu=300m:", func(p *v1.Pod) {
		p.Spec.Containers = append(p.Spec.Containers, cluster.Container("second", cluster.Idle, "cpu=100m:"))
	})
	f.Resize(pair, cluster.Sizes{"main": "cpu=100m:", "second": "cpu=300m:"})

	f.passes(f.pod("other", "b", "cpu=1:", func(p *v1.Pod) { p.Spec.SchedulerName = "another" }), "cpu=2:")
	f.passes(f.pod("unbound", "b", "cpu=1:", func(p *v1.Pod) { p.Spec.NodeName = "" }), "cpu=2:")
	f.passes(f.pod("groupless", "", "cpu=1:"), "cpu=2:")
	f.waitMetric(f.cores("org"), 2.4)
	f.refused(b, "cpu=1e1000:", "cpu limit of 0")
}

// It sets the cluster's default class, so it is not parallel.
func TestQuotaHoldsOnlyNonPreemptiblePods(t *testing.T) {
	f := start(t)
	class := func(short string, value int32, isDefault bool) string {
		return "priorityClassName: " + f.PriorityClass(f.named(short), value, isDefault)
	}
	low, high := class("low", 99, false), class("high", 100, false)
	f.queue("team", "", "cpu: {limit: -1, quota: 1000}")
	pods := map[string]*v1.Pod{}
	for name, fields := range map[string][]string{
		"low": {low}, "high": {high}, "classless": nil,
		"soft": {high, "preemptibility: preemptible"}, "firm": {low, "preemptibility: non-preemptible"},
	} {
		f.group(name, "team", fields...)
		pods[name] = f.pod(name, name, "cpu=100m:")
	}
	f.waitMetric(strings.Replace(f.cores("team"), "limit", "quota", 1), 0.2)
	for _, name := range []string{"low", "soft", "classless"} {
		f.passes(pods[name], "cpu=5:")
	}
	f.refused(pods["high"], "cpu=901m:", "cpu quota of 1 and a non-preemptible usage of 200m")
	f.passes(pods["high"], "cpu=900m:")
	f.refused(pods["firm"], "cpu=101m:", "at most 0 more would fit")
	class("default", 100, true)
	f.becomes(pods["classless"], "cpu=6:", false)
}

func TestValuesThatMeanNothingGiveAWarning(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	high := f.PriorityClass(f.named("high"), 100, false)
	low := "priorityClassName: " + f.PriorityClass(f.named("low"), 1, false)
	f.queue("team", "", "cpu: {limit: 100000, quota: 100000}")
	f.register(f.StartWebhook("--kubeconfig=" + f.serviceAccount()))
	labelled := func(labels map[string]string) func(*v1.Pod) { return func(pod *v1.Pod) { pod.Labels = labels } }
	before := f.reviews.Load()
	for i, c := range []struct {
		fields  []string
		labels  map[string]string
		warning string
	}{
		{
			fields:  []string{low, "preemptibility: Non-Preemptible"},
			warning: `spec.preemptibility is ignored: "Non-Preemptible" is neither "preemptible" nor "non-preemptible"; the pod counts as preemptible in queue`,
		},
		{fields: []string{"priorityClassName: " + high, "preemptibility: 'yes'"}, warning: "the pod counts as non-preemptible"},
		{fields: []string{"priorityClassName: hihg"}, warning: `spec.priorityClassName is ignored: "hihg" names no PriorityClass`},
		{labels: map[string]string{"kai.scheduler/preemptibility": "Non-Preemptible"}, warning: `label kai.scheduler/preemptibility is ignored: "Non-Preemptible"`},
		{labels: map[string]string{"priorityClassName": "hihg"}, warning: `label priorityClassName is ignored: "hihg"`},
		{labels: map[string]string{"kai.scheduler/queue": "Team"}, warning: `label kai.scheduler/queue is ignored: "Team" names no queue`},
	} {
		name := fmt.Sprint("pod", i)
		f.group(name, "team", c.fields...)
		pod := f.pod(name, name, "cpu=1:", labelled(c.labels))
		f.warned(pod, "cpu=2:", c.warning)
		f.warned(pod, "cpu=1:", c.warning)
		if r := f.try(pod, "cpu=101:"); r.err == nil || !strings.Contains(r.warnings, c.warning) {
			t.Errorf("above the limit: error %v, warnings %q, want a refusal and %q", r.err, r.warnings, c.warning)
		}
	}
	warned := f.reviewsSince(before)
	f.group("right", "team", low, "preemptibility: non-preemptible")
	f.passes(f.pod("right", "right", "cpu=1:", labelled(map[string]string{
		"kai.scheduler/preemptibility": "non-preemptible", "priorityClassName": high, "kai.scheduler/queue": f.named("team"),
	})), "cpu=2:")
	f.waitMetric("resizelet_quota_ignored_values_total", warned)
}

// It fills the real node, so it is not parallel.
func TestChargesFollowTheNodesAnswers(t *testing.T) {
	f := start(t)
	all := f.Node().Status.Allocatable.Cpu().MilliValue()
	size := func(millicores int64) cluster.Sizes {
		return cluster.Sizes{"main": fmt.Sprintf("cpu=%dm:", millicores)}
	}
	const limit = 1_000_000
	f.team(limit)
	pod, rival := f.Run(member("pod", "team", "cpu=100m:")), f.pod("rival", "team", "cpu=100m:")
	filler := f.Run(cluster.Pod("filler", cluster.Container("main", cluster.Idle, size(all - 200)["main"])))

	pod = f.WaitResizePending(f.Resize(pod, size(500)), v1.PodReasonDeferred)
	f.refused(rival, size(limit - 499)["main"], "a usage of 600m")

	pod = f.WaitResizePending(f.Resize(pod, size(limit-100)), v1.PodReasonInfeasible)
	f.waitMetric(f.cores("team"), 0.2)
	f.Resize(rival, size(limit-400))
	// The spec falls, but the charge would rise.
	f.refused(pod, "cpu=401m:", "the pod would grow by 301m, and at most 300m more would fit")
	pod = f.Resize(pod, size(400))
	f.Delete(filler)
	pod = f.WaitSettled(pod)
	f.refused(rival, size(limit - 399)["main"], "at most 0 more")

	// A shrink frees room only once the node has made it.
	f.StopAgent()
	pod = f.Resize(pod, size(100))
	f.refused(rival, size(limit - 399)["main"], "at most 0 more")
	f.passes(pod, "cpu=400m:", dryRun)
	f.StartAgent(cluster.Settings{})
	f.WaitSettled(pod)
	f.becomes(rival, size(limit - 100)["main"], true)

	job := member("job", "team", "cpu=100m:")
	job.Spec.RestartPolicy = v1.RestartPolicyNever
	job = f.Run(job)
	f.becomes(rival, size(limit - 100)["main"], false)
	_, _ = f.TryExec(job, "main", "kill 1") // the exec dies with the container
	f.WaitPhase(job, v1.PodSucceeded)
	f.becomes(rival, size(limit - 100)["main"], true)
}

// It removes the CRDs, so it is not parallel.
func TestBrokenQueuesWarnAndLetThrough(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("delete", "-f", "testdata/crds.yaml")
	t.Cleanup(func() { installCRDs(f.Env) })
	f.register(f.StartWebhook("--kubeconfig=" + f.serviceAccount()))
	pod := f.pod("pod", "team", "cpu=1:")
	before := f.reviews.Load()
	f.warned(pod, "cpu=2:", "the CRD podgroups.scheduling.run.ai is not installed")
	f.waitMetric(`resizelet_quota_unchecked_total{reason="missing_crd"}`, f.reviewsSince(before))

	// Nothing here waits for the webhook to notice what is new.
	installCRDs(f.Env)
	f.group("team", "team")
	f.warned(pod, "cpu=3:", fmt.Sprintf("queue %q does not exist", f.named("team")))
	f.warned(f.pod("lost", "gone", "cpu=1:"), "cpu=2:", `PodGroup "gone" does not exist`)
	f.warned(f.pod("odd", "../\x1b[2J", "cpu=1:"), "cpu=2:", `PodGroup "../\x1b[2J" does not exist`)
	f.queue("team", "parent", cpuLimit(0))
	f.warned(pod, "cpu=4:", fmt.Sprintf("queue %q does not exist", f.named("parent")))
	f.queue("parent", "", "cpu: {limit: plenty}")
	f.warned(pod, "cpu=5:", "cannot be read")
	f.queue("parent", "team", "")
	before = f.reviews.Load()
	f.warned(pod, "cpu=6:", "is its own ancestor")
	f.waitMetric(`resizelet_quota_unchecked_total{reason="cycle"}`, f.reviewsSince(before))
	f.queue("parent", "", "")
	f.becomes(pod, "cpu=7:", false)
}

func TestBlockingAllGrowth(t *testing.T) {
	t.Parallel()
	f := start(t, "--block-upsize-on-bounded-queues", "--scheduler-name=batch")
	f.team(1_000_000)
	pod := f.pod("pod", "team", "cpu=2: memory=1Gi:", func(p *v1.Pod) { p.Spec.SchedulerName = "batch" })
	f.refused(pod, "cpu=2001m:", "--block-upsize-on-bounded-queues")
	f.passes(pod, "cpu=1: memory=2Gi:")
	f.passes(f.pod("kai", "team", "cpu=1:"), "cpu=2:")
}

func TestUpsizesPerMinuteWithTheQuotaOff(t *testing.T) {
	t.Parallel()
	f := start(t, "--max-upsizes-per-minute=3", "--validate-pod-resize-quota=false")
	f.team(0)
	f.passes(f.pod("member", "team", "cpu=1:"), "cpu=2:")
	pod := f.pod("pod", "", "cpu=1:", func(p *v1.Pod) { p.Spec.SchedulerName = v1.DefaultSchedulerName })
	for range 3 {
		f.passes(pod, "cpu=2:", dryRun)
		f.passes(pod, "cpu=2:")
		f.passes(pod, "cpu=1:")
	}
	for range f.replicas {
		if err := f.try(pod, "cpu=2:").err; !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "--max-upsizes-per-minute=3") {
			t.Errorf("the fourth upsize got %v", err)
		}
	}
	f.passes(pod, "cpu=500m:4")
}
