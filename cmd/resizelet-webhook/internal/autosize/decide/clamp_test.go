package decide

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

func TestClamp(t *testing.T) {
	const guaranteed, burstable = "cpu 200m:200m memory 128Mi:128Mi", "cpu 200m:- memory 128Mi:256Mi"
	const noCPU = `containers: [{name: main, startupCPU: 2}, {name: "*", maxAllowed: {cpu: 1, memory: 1Gi}}]`
	for _, c := range []struct {
		name, bounds, from string
		cause              autosizeapi.Cause
		need, want         string
		restarts, ready    bool
		actuated           string
	}{
		{name: "the limit alone", from: burstable, need: "memory 128Mi:512Mi", want: "cpu 200m:- memory 128Mi:512Mi"},
		{name: "a deferred request is taken back", from: "cpu 200m:- memory 512Mi:768Mi", cause: autosizeapi.Withdrawn, need: "memory 128Mi:768Mi", want: "cpu 200m:- memory 128Mi:768Mi"},
		{name: "no limit is added", from: burstable, need: "cpu 300m:500m", want: "cpu 300m:- memory 128Mi:256Mi"},
		{name: "Burstable stays so at the ceiling", from: "cpu 1:1 memory 128Mi:256Mi", need: "memory 2Gi:3Gi", want: "cpu 1:1 memory 1023Mi:1Gi"},
		{name: "and at the floor", from: "cpu 1:1 memory 128Mi:256Mi", need: "memory 1:2", want: "cpu 1:1 memory 64Mi:65Mi"},
		{name: "above the ceiling it does not grow", from: "cpu 1:1 memory 2Gi:2Gi", need: "memory 3Gi:3Gi"},
		{name: "Recommend", bounds: "mode: Recommend, " + usualBounds, from: guaranteed, need: "memory 1Gi:1Gi"},
		{name: "a resource without a ceiling", bounds: noCPU, from: guaranteed, need: "cpu 1:1 memory 1Gi:1Gi"},
		{name: "a boost without a ceiling", bounds: noCPU, from: guaranteed, cause: autosizeapi.Startup, need: "cpu 3:3 memory 1Gi:1Gi", want: "cpu 2:2 memory 128Mi:128Mi"},
		{name: "its end", bounds: noCPU, from: guaranteed, cause: autosizeapi.StartupOver, need: "cpu 50m:50m", want: "cpu 50m:50m memory 128Mi:128Mi"},
		{name: "its end raises nothing", bounds: noCPU, from: guaranteed, cause: autosizeapi.StartupOver, need: "cpu 1:1"},
		{name: "no boost once ready", from: guaranteed, ready: true, cause: autosizeapi.Startup, need: "cpu 2:2", want: "cpu 1:1 memory 128Mi:128Mi"},
		{name: "no restart to shrink", from: guaranteed, restarts: true, cause: autosizeapi.OOMKilled, need: "memory 64Mi:64Mi"},
		{name: "no restart to boost", from: guaranteed, restarts: true, cause: autosizeapi.Startup, need: "cpu 2:2"},
		{name: "no restart ahead of a kill", from: guaranteed, restarts: true, cause: autosizeapi.MemoryGrowth, need: "memory 256Mi:256Mi"},
		{name: "a restart after a kill", from: guaranteed, restarts: true, cause: autosizeapi.OOMKilled, need: "memory 256Mi:256Mi", want: "cpu 200m:200m memory 256Mi:256Mi"},
		{name: "which may be taken back", from: guaranteed, restarts: true, actuated: "memory 96Mi:96Mi", cause: autosizeapi.Withdrawn, need: "memory 96Mi:96Mi", want: "cpu 200m:200m memory 96Mi:96Mi"},
		{name: "but not once it is in force", from: guaranteed, restarts: true, cause: autosizeapi.Withdrawn, need: "memory 96Mi:96Mi"},
	} {
		if c.bounds == "" {
			c.bounds = usualBounds
		}
		w, pod := newWorld(t, "selector: {}, "+c.bounds), newPod("p", c.from)
		if c.restarts {
			pod.Spec.Containers[0].ResizePolicy = restartFor(resources.CPU, resources.Memory)
		}
		w.report(pod, need(c.cause, c.need), func(status *v1.ContainerStatus) {
			if status.Ready = c.ready; c.actuated != "" {
				status.Resources = new(parse(c.actuated))
			}
		})
		if w.run(time.Minute); c.want == "" {
			c.want = c.from
		}
		if got := sizeOfPod(pod); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func restartFor(which ...resources.Resource) (policy []v1.ContainerResizePolicy) {
	for _, r := range which {
		policy = append(policy, v1.ContainerResizePolicy{ResourceName: r.Name(), RestartPolicy: v1.RestartContainer})
	}
	return policy
}

// Amounts are few steps apart, so that they often coincide.
func TestNoReportBreaksARule(t *testing.T) {
	causes := []autosizeapi.Cause{autosizeapi.MemoryGrowth, autosizeapi.OOMKilled, autosizeapi.Startup, autosizeapi.StartupOver, autosizeapi.Withdrawn, "\x1b"}
	resized := 0
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 0))
		amount := func(r resources.Resource) int64 { return random.Int64N(6) * 2 * unit[r] }
		pod, guaranteed := newPod("p", ""), random.IntN(3) == 0
		pod.Spec.Containers = nil
		settings := autosizeapi.Settings{Mode: autosizeapi.Auto, Containers: map[string]autosizeapi.ContainerSettings{}}
		report := autosizeapi.Report{Generation: 1, Containers: map[string]autosizeapi.ContainerReport{}}
		for i := range 1 + random.IntN(2) {
			c := v1.Container{Name: fmt.Sprint(i)}
			var sizes resources.Size
			var needs autosizeapi.ContainerReport
			allowed := autosizeapi.ContainerSettings{StartupCPU: amount(resources.CPU)}
			for _, r := range resources.All {
				a, b, low, high := amount(r), amount(r), amount(r), amount(r)
				if guaranteed || random.IntN(2) == 0 {
					a, b = a+unit[r], a+unit[r]
				}
				if b != 0 {
					a, b = min(a, b), max(a, b)
				}
				sizes[r] = size{Request: a, Limit: b}.Onto(resources.RequestLimit{})
				*allowed.Of(r) = autosizeapi.Bounds{Min: min(low, high), Max: max(low, high), KeepRequest: random.IntN(4) == 0}
				*needs.Of(r) = autosizeapi.ResourceReport{Need: size{Request: amount(r), Limit: amount(r)}, Cause: causes[random.IntN(len(causes))]}
				if random.IntN(4) == 0 {
					c.ResizePolicy = append(c.ResizePolicy, restartFor(r)...)
				}
			}
			c.Resources = sizes.Onto(c.Resources)
			pod.Spec.Containers, settings.Containers[c.Name], report.Containers[c.Name] = append(pod.Spec.Containers, c), allowed, needs
		}
		pod.Status.Conditions = []v1.PodCondition{report.Condition()}
		reduced := PodOf(pod)
		for _, attempt := range clamp(reduced, settings).attempts(reduced) {
			resized++
			if class := resources.QOS(attempt.Onto(reduced).Onto(pod)); class != reduced.class {
				t.Fatalf("seed %d: %v turns a %s pod %s", seed, attempt, reduced.class, class)
			}
			for _, c := range attempt {
				if fault := faultOf(c, settings.Containers[c.Container], *reduced.containers[c.index].restarts.Of(c.Resource)); fault != "" {
					t.Fatalf("seed %d: %v %s of %+v", seed, c, fault, settings.Containers[c.Container])
				}
			}
		}
	}
	if resized < 2500 {
		t.Errorf("only %d resizes were checked", resized)
	}
}

func faultOf(c Change, settings autosizeapi.ContainerSettings, restarts bool) string {
	bounds := *settings.Of(c.Resource)
	if c.Resource == resources.CPU && c.Cause == autosizeapi.Startup {
		bounds.Max = max(bounds.Max, settings.StartupCPU)
	}
	switch {
	case c.To.Request > max(bounds.Max, c.From.Request) || c.To.Limit > max(bounds.Max, c.From.Limit):
		return "passes the ceiling"
	case c.To.Request < min(bounds.Min-unit[c.Resource], c.From.Request) || c.To.Limit < min(bounds.Min, c.From.Limit):
		return "passes the floor"
	case (c.From.Request == 0) != (c.To.Request == 0) || (c.From.Limit == 0) != (c.To.Limit == 0):
		return "adds or removes a figure"
	case c.To.Limit != 0 && c.To.Request > c.To.Limit:
		return "has a request above its limit"
	case bounds.KeepRequest && c.To.Request != c.From.Request:
		return "moves a request that an HPA reads"
	case restarts && (below(c.To, c.From) || c.Cause != autosizeapi.OOMKilled):
		return "restarts the container"
	}
	return ""
}
