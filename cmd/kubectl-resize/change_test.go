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
		put(&size.Requests, w.resource, w.request)
		put(&size.Limits, w.resource, w.limit)
	}
	return size
}

func podOf(size string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "u", Generation: 2},
		Spec:       v1.PodSpec{NodeName: "n", Containers: []v1.Container{{Name: "app", Resources: sized(size)}}},
	}
}

func plan(t *testing.T, pod *v1.Pod, flags string) (*change, error) {
	t.Helper()
	o, err := parseOptions(strings.Fields("web " + flags))
	if err != nil {
		t.Fatal(err)
	}
	return planChange(pod, o.container, o.sizeFlags)
}

func TestPlan(t *testing.T) {
	const burstable, guaranteed = "cpu=100m:1 memory=1Gi:1Gi", "cpu=1:1 memory=1Gi:1Gi"
	second := func(p *v1.Pod) { p.Spec.Containers = append(p.Spec.Containers, v1.Container{Name: "log"}) }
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
