package main

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// sized reads "cpu=1:2 memory=:1Gi".
func sized(text string) (size v1.ResourceRequirements) {
	for field := range strings.FieldsSeq(text) {
		name, figures, _ := strings.Cut(field, "=")
		w, err := parseSizeFlag(v1.ResourceName(name), figures)
		if err != nil {
			panic(err)
		}
		request, limit, _ := w.resolve(v1.ResourceRequirements{}) // they are absolute
		put(&size.Requests, w.resource, request)
		put(&size.Limits, w.resource, limit)
	}
	return size
}

func podOf(size string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "u", Generation: 2},
		Spec:       v1.PodSpec{NodeName: "n", Containers: []v1.Container{{Name: "app", Resources: sized(size)}}},
	}
}

// inForce gives the pod's first container a running size.
func inForce(pod *v1.Pod, size string) {
	pod.Status.ContainerStatuses = []v1.ContainerStatus{{
		Name: "app", ContainerID: "id", Resources: new(sized(size)), AllocatedResources: sized(size).Requests, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}},
	}}
}

func plan(t *testing.T, pod *v1.Pod, flags string) (*change, error) {
	t.Helper()
	o, err := parseOptions(strings.Fields("web " + flags))
	if err != nil {
		t.Fatal(err)
	}
	return planChange(pod, o)
}

func TestPlan(t *testing.T) {
	const burstable, guaranteed = "cpu=100m:1 memory=1Gi:1Gi", "cpu=1:1 memory=1Gi:1Gi"
	second := func(p *v1.Pod) { p.Spec.Containers = append(p.Spec.Containers, v1.Container{Name: "log"}) }
	has := func(size string) func(*v1.Pod) { return func(p *v1.Pod) { inForce(p, size) } }
	restarting := func(p *v1.Pod) {
		inForce(p, burstable)
		p.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}}
	}
	for _, c := range []struct {
		size, flags, want string
		edit              func(*v1.Pod)
	}{
		{size: burstable, flags: "--cpu 500m:2 --memory 1Mi:2Gi", want: "app: cpu 100m:1 -> 500m:2, memory 1Gi:1Gi -> 1Mi:2Gi"},
		{size: burstable, flags: "--cpu 750m", want: "-> 750m:1"},
		{size: burstable, flags: "--cpu :2", want: "-> 100m:2"},
		{size: burstable, flags: "--cpu 0.1", want: "has that size already"},
		{size: burstable, flags: "--cpu 2", want: "would be 2, above its limit of 1; give both, as --cpu"},
		{size: burstable, flags: "--cpu 1", want: "from Burstable to Guaranteed"},
		{size: guaranteed, flags: "--cpu 2", want: "-> 2:2"},
		{size: guaranteed, flags: "--memory :2Gi", want: "-> 2Gi:2Gi"},
		{size: guaranteed, flags: "--cpu 1:2", want: "from Guaranteed to Burstable"},
		{size: "", flags: "--cpu 1", want: "from BestEffort to Burstable"},
		{size: "cpu=1", flags: "--cpu 0", want: "from Burstable to BestEffort"},
		{size: "cpu=1", flags: "--memory :1Gi", want: "memory none:none -> 1Gi:1Gi"},
		{size: guaranteed, flags: "--cpu 500m -c app", want: "-> 500m:1", edit: second},
		{size: burstable, flags: "--cpu 1", want: "choose one with -c: app, log", edit: second},
		{size: burstable, flags: "--cpu 1 -c db", want: `no container "db"`},
		{size: burstable, flags: "--cpu 1", want: "log: cpu none:none -> 1:none", edit: func(p *v1.Pod) {
			second(p)
			p.Annotations = map[string]string{defaultContainerAnnotation: "log"}
		}},
		{size: guaranteed, flags: "--cpu 500m", want: "-> 500m:1", edit: func(p *v1.Pod) { p.Spec.Resources = new(sized(guaranteed)) }},
		{size: burstable, flags: "--memory +25%", want: "app: memory 1Gi:1Gi -> 1280Mi:1280Mi"},
		{size: burstable, flags: "--cpu -33%", want: "-> 67m:670m"},
		{size: burstable, flags: "--cpu +10%:", want: "-> 110m:1"},
		{size: burstable, flags: "--cpu :+500m --memory -256Mi", want: "-> 100m:1500m, memory 1Gi:1Gi -> 768Mi:768Mi"},
		{size: burstable, flags: "--cpu 200m:+1", want: "-> 200m:2"},
		{size: burstable, flags: "--memory -100%", want: "memory would go from 1Gi to 0, which is out of range"},
		{size: burstable, flags: "--cpu -200m", want: "cpu would go from 100m to -100m"},
		{size: "memory=1Ei", flags: "--memory +99999%", want: "out of range"},
		{size: guaranteed, flags: "--memory :+50%", want: "-> 1536Mi:1536Mi"},
		{size: "cpu=1", flags: "--cpu +50%", want: "cpu 1:none -> 1500m:none"},
		{size: "cpu=1", flags: "--memory +50%", want: "no memory figure for a relative size to change"},
		{size: "cpu=8:9 memory=1Gi:1Gi", flags: "--cpu 4:5", want: "app: cpu 100m:1 -> 4:5", edit: has(burstable)},
		{size: "cpu=8:9 memory=1Gi:1Gi", flags: "--cpu +100%", want: "app: cpu 100m:1 -> 200m:2", edit: has(burstable)},
		{size: "cpu=8:9 memory=1Gi:1Gi", flags: "--undo", want: "app: cpu stays 100m:1, and 8:9 is withdrawn", edit: has(burstable)},
		{size: "cpu=8:9 memory=1Gi:1Gi", flags: "--cpu 8:9", want: "the spec has that size already, with a restart", edit: restarting},
		{size: "cpu=1 memory=1Gi:2Gi", flags: "--undo", want: "memory none:none -> 0:2Gi", edit: has("cpu=1")},
		{size: burstable, flags: "--undo", want: "nothing to undo", edit: has(burstable)},
		{size: burstable, flags: "--undo -c db", want: `no container "db"`},
		{size: burstable, flags: "--cpu 2:2", want: "has finished", edit: func(p *v1.Pod) { p.Status.Phase = v1.PodSucceeded }},
		{size: burstable, flags: "--cpu 2:2", want: "static pod", edit: func(p *v1.Pod) { p.Annotations = map[string]string{v1.MirrorPodAnnotationKey: "x"} }},
	} {
		pod := podOf(c.size)
		if c.edit != nil {
			c.edit(pod)
		}
		var got string
		if ch, err := plan(t, pod, c.flags); err != nil {
			got = err.Error()
		} else {
			got = ch.String()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q on %q: got %q, want %q", c.flags, c.size, got, c.want)
		}
	}
}

func TestPatchHasOnlyWhatWasAsked(t *testing.T) {
	pod := podOf("cpu=1")
	pod.Spec.InitContainers = []v1.Container{{Name: "proxy", Resources: sized("cpu=1:2 memory=1Mi:2Mi")}}
	ch, err := plan(t, pod, "-c proxy --cpu :3")
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"metadata":{"uid":"u"},"spec":{"initContainers":[{"name":"proxy","resources":{"limits":{"cpu":"3"}}}]}}`
	if got, err := ch.patch(); err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestUndoRestartsNothing(t *testing.T) {
	pod := podOf("cpu=8")
	inForce(pod, "cpu=1")
	pod.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}}
	if ch, err := plan(t, pod, "--undo"); err != nil || ch.restarts() {
		t.Errorf("got %v, %v", ch, err)
	}
}

func TestMessagesGetUnits(t *testing.T) {
	for message, want := range map[string]string{
		"Node didn't have enough resource: cpu, requested: 600, used: 800, capacity: 1000":               "The node is 400m CPU short: the pod would request 600m, and other pods hold 800m of 1.",
		"Node didn't have enough capacity: memory, requested: 3221225472, capacity: 1073741824":          "The node is too small: the pod would request 3Gi memory, and the whole node has 1Gi.",
		`container "app" memory limit (20971520) below current usage (41943040) plus headroom (4194304)`: `container "app" memory limit (20Mi) below current usage (40Mi) plus headroom (4Mi)`,
		"something else (12345)": "something else (12345)",
	} {
		if got := withUnits(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
