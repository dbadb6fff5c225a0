package usagecache

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
)

// Objects come and go in any order, with missing parents, cycles and absurd sizes.
func TestRunningTotalsEqualARecount(t *testing.T) {
	for seed := range uint64(100) {
		random, c := rand.New(rand.NewPCG(seed, 0)), New()
		name := func() string { return []string{"", "a", "b", "c", "d"}[random.IntN(5)] }
		for step := range 200 {
			pod := &Pod{UID: types.UID(fmt.Sprint(random.IntN(9))), Group: name(), Charge: charge.Amount{random.Int64N(9), math.MaxInt64 * random.Int64N(2)}}
			group := Group{Name: types.NamespacedName{Name: name()}, Queue: name(), Class: name()}
			queue := Queue{Name: "abcd"[step%4:][:1], Parent: name()}
			class := Class{Name: name(), Value: 99 + random.Int32N(2), Default: random.IntN(2) == 0}
			changes := []func(){
				func() { c.SetPod(pod, time.Time{}) }, func() { c.SetGroup(group) }, func() { c.SetQueue(queue) }, func() { c.SetClass(class) },
				func() { c.RemovePod(pod.UID, 0) }, func() { c.RemoveGroup(group) }, func() { c.RemoveQueue(queue) }, func() { c.RemoveClass(class) },
				func() { c.ReplacePods([]*Pod{pod}, 0, time.Time{}) }, func() { c.ReplaceGroups([]Group{group}) },
				func() { c.ReplaceQueues([]Queue{queue}) }, func() { c.ReplaceClasses([]Class{class}) },
			}
			changes[random.IntN(1+random.IntN(len(changes)))]()

			want := QueueUsage{}
			for _, pod := range c.pods {
				if account, _ := c.Account(pod.GroupName()); pod.Group != "" {
					want.Add(account, pod.Charge.Sum())
				}
			}
			for _, name := range []string{"a", "b", "c", "d"} {
				if c.Usage(name) != want[name] {
					t.Fatalf("seed %d, step %d: queue %s uses %v, want %v", seed, step, name, c.Usage(name), want[name])
				}
			}
		}
	}
}

func TestAbsurdChargesSaturateAndComeOutAgain(t *testing.T) {
	vast := charge.Amount{math.MaxInt64, math.MaxInt64}
	sum := charge.Amount{1, 2}.Sum()
	for range 4 {
		if sum = sum.Plus(vast.Sum()); sum.Amount() != vast {
			t.Fatalf("the sum wrapped round to %v", sum.Amount())
		}
	}
	for range 4 {
		sum = sum.Plus(vast.Sum().Negated())
	}
	if got := sum.Amount(); got != (charge.Amount{1, 2}) {
		t.Errorf("%v is left", got)
	}
}

func TestPreemptibility(t *testing.T) {
	high, low := Class{Name: "high", Value: 100}, Class{Name: "low", Value: 99}
	highDefault, lowDefault := Class{"default", 100, true}, Class{"other default", 0, true}
	for _, test := range []struct {
		group   Group
		classes []Class
		want    bool
	}{
		{Group{}, []Class{high}, true},
		{Group{}, []Class{highDefault}, false},
		{Group{}, []Class{highDefault, lowDefault}, true},
		{Group{Class: "gone"}, []Class{highDefault}, false},
		{Group{Class: "low"}, []Class{low, highDefault}, true},
		{Group{Class: "high", Preemptibility: "perhaps"}, []Class{high}, false},
		{Group{Class: "high", Preemptibility: Preemptible}, []Class{high}, true},
		{Group{Preemptibility: NonPreemptible}, nil, false},
	} {
		c := New()
		if c.ReplaceClasses(test.classes); c.preemptible(test.group) != test.want {
			t.Errorf("%+v with %+v: want preemptible=%t", test.group, test.classes, test.want)
		}
	}
}

func TestUpsizesAreRememberedForAMinute(t *testing.T) {
	c, start := New(), time.Now()
	for second, spec := range []charge.Amount{{5, 5}, {6, 5}, {6, 5}, {1, 5}, {0, 6}} {
		c.ReplacePods([]*Pod{{UID: "p", Spec: spec}}, 0, start.Add(time.Duration(second)*time.Second))
	}
	for after, want := range map[int]int{60: 2, 61: 1, 64: 0} {
		if got := len(c.Pod("p").Upsizes(start.Add(time.Duration(after) * time.Second))); got != want {
			t.Errorf("after %d s there are %d upsizes, want %d", after, got, want)
		}
	}
}
