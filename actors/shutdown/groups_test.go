package shutdown

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestGroupPods(t *testing.T) {
	pod := func(name string, priority *int32, class string) *v1.Pod {
		return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PodSpec{Priority: priority, PriorityClassName: class}}
	}
	periods := []Period{{0, 10 * time.Second}, {100, 20 * time.Second}, {1000, time.Minute}, {CriticalPriority, 5 * time.Second}}
	var got string
	for _, g := range groupPods(periods, []*v1.Pod{
		pod("driver", new(int32(0)), ""), pod("etcd", nil, "system-node-critical"), pod("at", new(int32(100)), ""),
		pod("below", new(int32(-5)), ""), pod("between", new(int32(999)), ""), pod("static", nil, ""),
	}, func(p *v1.Pod) bool { return p.Name == "driver" }) {
		got += fmt.Sprint(g.grace, ":")
		for _, p := range g.pods {
			got += p.Name + " "
		}
	}
	if want := "10s:below static 20s:at between 5s:etcd 5s:driver "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAllotKeepsWithinLogindsDelay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		periods := make([]Period, 1+random.IntN(4))
		for i := range periods {
			periods[i].Grace = time.Duration(random.IntN(120)) * time.Second
		}
		groups := emptyGroups(periods)
		left := time.Duration(1+random.IntN(600)) * time.Second
		enough := left >= reserved(groups)
		for i := range groups { // each takes all that it may
			grace, limit := allot(groups[i:], left)
			if grace < 0 || grace >= limit || grace > groups[i].grace || limit > left || enough && i < len(periods) && grace != periods[i].Grace {
				t.Fatalf("%v: with %s left, group %d gets %s of %s", periods, left, i, grace, limit)
			}
			left -= limit
		}
	}
}
