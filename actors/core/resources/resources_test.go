package resources_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/store/record"
)

var spellings = map[v1.ResourceName][]string{
	v1.ResourceCPU:    {"1m", "5m", "0.25", "333m", "1", "2500m"},
	v1.ResourceMemory: {"1", "64Mi", "100000001", "200M", "1e9", "1.5Gi"},
}

func randomList(random *rand.Rand, percent int) v1.ResourceList {
	list := v1.ResourceList{}
	for _, r := range resources.All {
		if all := spellings[r.Name()]; random.IntN(100) < percent {
			list[r.Name()] = resource.MustParse(all[random.IntN(len(all))])
		}
	}
	return list
}

func randomPod(random *rand.Rand) *v1.Pod {
	requirements := func(percent int) v1.ResourceRequirements {
		return v1.ResourceRequirements{Requests: randomList(random, percent), Limits: randomList(random, percent)}
	}
	pod := &v1.Pod{Spec: v1.PodSpec{Overhead: randomList(random, 20)}}
	for i := range random.IntN(4) {
		c := v1.Container{Name: fmt.Sprint("init", i), Resources: requirements(90)}
		if random.IntN(2) == 0 {
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
	for i := range 1 + random.IntN(3) {
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: fmt.Sprint("main", i), Resources: requirements(90)})
	}
	if random.IntN(4) == 0 {
		pod.Spec.Resources = new(requirements(60))
	}
	return pod
}

func TestTotalAgreesWithTheScheduler(t *testing.T) {
	for seed := range uint64(2000) {
		pod := randomPod(rand.New(rand.NewPCG(seed, 0)))
		all := resources.Of(pod)
		total := all.Total()
		if want := resources.RequestsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})); total.Requests() != want {
			t.Fatalf("seed %d: the requests are %v, want %v", seed, total.Requests(), want)
		}
		limits := resources.RequestsOf(resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}))
		for _, r := range resources.All {
			for i := range all.Containers {
				if !all.Effective(i)[r].Limit.Present() {
					limits[r] = 0 // a cgroup has no limit unless all in it have
				}
			}
			if got := total[r].Limit.Value(); got != limits[r] {
				t.Fatalf("seed %d: the %s limit is %d, want %d", seed, r, got, limits[r])
			}
		}
	}
}

func TestSizesSurviveTheStoreAndTheSpec(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 1))
		pod := randomPod(random)
		all, resized := resources.Of(pod), pod.DeepCopy()
		resized.Spec.Containers[0].Resources.Limits = randomList(random, 50)
		untouched := resized.DeepCopy()

		var stored record.Sizes
		data, err := json.Marshal(all.Record())
		if err == nil {
			err = json.Unmarshal(data, &stored)
		}
		if err != nil || !resources.Stored(resized, stored).Equal(all) {
			t.Fatalf("seed %d: %s does not read back: %v", seed, data, err)
		}
		if !equality.Semantic.DeepEqual(all.Onto(resized), pod) || !equality.Semantic.DeepEqual(resized, untouched) {
			t.Fatalf("seed %d: Onto gives another pod, or has changed its argument", seed)
		}
	}
}

func TestAmounts(t *testing.T) {
	for _, c := range []struct {
		resource resources.Resource
		text     string
		want     int64
	}{
		{resources.CPU, "0.0001", 1}, {resources.CPU, "-1", 0}, {resources.CPU, "1e18", 1 << 50},
		{resources.Memory, "0.3Gi", 322122548}, {resources.Memory, "0", 0}, {resources.Memory, "1e30", 1 << 50},
	} {
		written := resource.MustParse(c.text)
		a := c.resource.AmountOf(written)
		if shown := c.resource.Quantity(a); a.Value() != c.want || !a.Present() || !shown.Equal(written) {
			t.Errorf("%s %s is %d and shows as %s, want %d", c.resource, c.text, a.Value(), &shown, c.want)
		}
	}
}

func size(cpuRequest, cpuLimit, memoryRequest, memoryLimit string) resources.Size {
	amount := func(r resources.Resource, text string) resources.Amount {
		if text == "" {
			return resources.Amount{}
		}
		return r.AmountOf(resource.MustParse(text))
	}
	return resources.Size{
		resources.CPU:    {Request: amount(resources.CPU, cpuRequest), Limit: amount(resources.CPU, cpuLimit)},
		resources.Memory: {Request: amount(resources.Memory, memoryRequest), Limit: amount(resources.Memory, memoryLimit)},
	}
}

func TestKernelValuesAreRecognised(t *testing.T) {
	k := resources.Kernel{Period: 100_000, PageSize: 4096}
	written, other := size("1m", "333m", "100000001", "100000001"), size("2", "", "1Gi", "2Gi")
	if got, want := k.Limits(written), (units.Limits{Shares: 2, Quota: 33_300, Period: 100_000, Memory: 100_000_001}); got != want {
		t.Errorf("the limits are %+v, want %+v", got, want)
	}
	unlimited := size("1", "", "1Gi", "")
	rounded := resources.CgroupValues{Weight: 2, Quota: 34_000, Period: 100_000, Memory: 99_999_744}
	for _, c := range []struct {
		name      string
		got, want resources.Size
	}{
		{"a runtime's record", k.Recorded(k.Limits(written), written, other), written},
		{"what systemd and the kernel have rounded", k.Read(rounded, written, other), written},
		{"no limits", k.Recorded(k.Limits(unlimited), unlimited), unlimited},
		{"half of a resize", k.Read(resources.CgroupValues{Weight: 2048, Quota: units.None, Period: 100_000, Memory: rounded.Memory}, written, other), size("2", "", "100000001", "100000001")},
		{"a lower limit, with its request", k.Recorded(k.Limits(size("2", "", "32Mi", "64Mi")), other, size("2", "", "32Mi", "64Mi")), size("2", "", "32Mi", "64Mi")},
		{"values that no candidate has", k.Read(resources.CgroupValues{Weight: 512, Quota: 70_000, Period: 100_000, Memory: 64 << 20}, other), size("500m", "700m", "64Mi", "64Mi")},
	} {
		if c.got.String() != c.want.String() {
			t.Errorf("%s: got %s, want %s", c.name, c.got, c.want)
		}
	}
}

func TestReported(t *testing.T) {
	requirements := func(s resources.Size) v1.ResourceRequirements { return s.Onto(v1.ResourceRequirements{}) }
	inForce, granted, desired := size("2", "2", "1Gi", "1Gi"), size("1", "2", "1Gi", "1Gi"), size("8", "8", "1Gi", "1Gi")
	pod := &v1.Pod{
		Spec:   v1.PodSpec{Containers: []v1.Container{{Name: "main", Resources: requirements(desired)}}},
		Status: v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "main", Resources: new(requirements(inForce))}}},
	}
	if _, _, ok := resources.Reported(pod); ok {
		t.Error("a pod that waits for admission counts as admitted")
	}
	pod.Status.ContainerStatuses[0].AllocatedResources = requirements(granted).Requests
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending}}
	if allocated, held, ok := resources.Reported(pod); !ok || allocated.Containers[0].Size != granted || held != inForce.Requests() {
		t.Errorf("recovered %v, holding %v", allocated, held)
	}
}
