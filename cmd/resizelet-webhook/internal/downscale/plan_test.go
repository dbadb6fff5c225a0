package downscale

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

const life = 30 * time.Second

// world is a ReplicaSet, with a controller that acts only when it is told to.
type world struct {
	pods       []*v1.Pod
	replicas   int32
	generation int64
	now        time.Time
}

func newWorld(replicas int) *world {
	w := &world{replicas: int32(replicas), generation: 1, now: time.Unix(1e9, 0)}
	for i := range replicas {
		w.pods = append(w.pods, readyPod(fmt.Sprint("p", i)))
	}
	return w
}

func readyPod(name string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}, OwnerReferences: []metav1.OwnerReference{{Name: "set", Controller: new(true)}}},
		Spec:       v1.PodSpec{NodeName: "node"},
		Status:     v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}},
	}
}

func apply(pod *v1.Pod, edit costapi.Edit) {
	for key, value := range edit {
		if delete(pod.Annotations, key); value != nil {
			pod.Annotations[key] = *value
		}
	}
}

// admit marks for a change that is not stored yet, and returns the number of writes.
func (w *world) admit(replicas int32, ranking ...string) int {
	p := newPlan(scaleDown{"set", w.generation + 1, replicas}, w.replicas, w.pods, w.now)
	victims, _ := take(p.candidates, ranking, p.need)
	writes := p.writes(victims, life)
	for _, write := range writes {
		if write.mark != nil {
			apply(write.pod, write.mark.edit())
		} else {
			apply(write.pod, unmark(&write.pod.ObjectMeta))
		}
	}
	return len(writes)
}

func (w *world) store(replicas int32) { w.replicas, w.generation = replicas, w.generation+1 }

// control removes pods as the controller does, and returns the names of the others.
func (w *world) control() []string {
	readiness := map[bool]int{true: 1}
	slices.SortStableFunc(w.pods, func(a, b *v1.Pod) int {
		return cmp.Or(readiness[isReady(a)]-readiness[isReady(b)], cmp.Compare(costOf(&a.ObjectMeta), costOf(&b.ObjectMeta)))
	})
	w.pods = w.pods[len(w.pods)-int(w.replicas):]
	return slices.Sorted(slices.Values(namesOf(w.pods)))
}

// Whatever is refused, repeated or overtaken, each stored scale-down takes the
// pods that were cheapest when it was admitted.
func TestScaleDownsInAnyOrder(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(20)
		staying := namesOf(w.pods)
		for w.replicas > 3 {
			ranking := slices.Clone(staying)
			random.Shuffle(len(ranking), func(i, j int) { ranking[i], ranking[j] = ranking[j], ranking[i] })
			k := 1 + random.Int32N(3)
			w.admit(w.replicas-k, ranking...)
			if random.IntN(3) == 0 {
				continue // another webhook refuses it
			}
			if again := w.admit(w.replicas-k, ranking...); again != 0 {
				t.Fatalf("seed %d: the same request made %d more writes", seed, again)
			}
			w.store(w.replicas - k)
			staying = slices.Sorted(slices.Values(ranking[k:]))
			if random.IntN(2) == 0 {
				if left := w.control(); !slices.Equal(left, staying) {
					t.Fatalf("seed %d: left are %v, want %v", seed, left, staying)
				}
			}
		}
	}
}

func TestWritesDoNotGrowWithReplicas(t *testing.T) {
	for _, replicas := range []int{5, 5000} {
		w := newWorld(replicas)
		if got := w.admit(w.replicas-3, namesOf(w.pods)...); got != 3 {
			t.Errorf("3 of %d took %d writes", replicas, got)
		}
	}
}

func TestRacingScaleDownsBothComeOutRight(t *testing.T) {
	for winner, want := range map[int32][]string{3: {"p0", "p1", "p2"}, 1: {"p0"}} {
		w := newWorld(4)
		w.admit(1, "p3", "p2", "p1")
		w.admit(3, "p3")
		w.store(winner)
		if left := w.control(); !slices.Equal(left, want) {
			t.Errorf("left are %v, want %v", left, want)
		}
	}
}

func TestAFailedRankingLeavesNoOldMark(t *testing.T) {
	w := newWorld(4)
	w.admit(2, "p3", "p2")
	w.admit(3)
	for _, pod := range w.pods {
		if len(pod.Annotations) > 0 {
			t.Errorf("%s has %v", pod.Name, pod.Annotations)
		}
	}
}

func TestWhoIsACandidate(t *testing.T) {
	w := newWorld(7)
	w.pods[0].Spec.NodeName = ""
	w.pods[1].Status.Phase = v1.PodPending
	w.pods[2].Status.Conditions[0].Status = v1.ConditionFalse
	w.pods[3].Annotations = map[string]string{costapi.Cost: "-1"}
	w.pods[4].Annotations = map[string]string{costapi.Cost: "9", costapi.Published: "8"}
	w.pods[5].Annotations = map[string]string{costapi.Cost: "8", costapi.Published: "8"}
	for replicas, need := range map[int32]int{6: 0, 4: 0, 3: 1, 1: 3} {
		p := newPlan(scaleDown{"set", 2, replicas}, 7, w.pods, w.now)
		if got := fmt.Sprint(namesOf(p.candidates), namesOf(p.protected), p.volunteers); p.need != need || got != "[p6 p5] [p4] 1" {
			t.Errorf("for %d replicas it needs %d, of %s", replicas, p.need, got)
		}
	}
}

func TestUnmark(t *testing.T) {
	type set = map[string]string
	for _, c := range []struct{ before, meanwhile, want set }{
		{set{}, nil, set{}},
		{set{costapi.Cost: "8", costapi.Published: "8"}, nil, set{costapi.Cost: "8", costapi.Published: "8"}},
		{set{}, set{costapi.Cost: "100"}, set{costapi.Cost: "100"}},
		{set{}, set{costapi.Published: "junk"}, set{costapi.Published: "junk"}},
	} {
		w := newWorld(2)
		pod := w.pods[0]
		pod.Annotations = c.before
		w.admit(1, pod.Name)
		maps.Copy(pod.Annotations, c.meanwhile)
		if apply(pod, unmark(&pod.ObjectMeta)); !maps.Equal(pod.Annotations, c.want) {
			t.Errorf("it has %v, want %v", pod.Annotations, c.want)
		}
	}
}

func FuzzMark(f *testing.F) {
	f.Add(`{"replicaSet":"set","generation":1,"cost":-9,"expires":"2001-09-09T01:47:00Z"}`, "-9")
	f.Add(`{"replicaSet":"set","cost":-9,"expires":"9999-01-01T00:00:00Z"}`, "-9")
	f.Add("junk", "0")
	f.Fuzz(func(t *testing.T, text, cost string) {
		w := newWorld(3)
		pod := w.pods[0]
		pod.Annotations = map[string]string{costapi.Mark: text, costapi.Cost: cost}
		_, now := liveMark(&pod.ObjectMeta, w.now)
		if _, later := liveMark(&pod.ObjectMeta, w.now.Add(maxMarkLife)); now && later {
			t.Error("the mark outlives the limit")
		}
		if apply(pod, unmark(&pod.ObjectMeta)); isMarked(&pod.ObjectMeta) {
			t.Error("the mark stays on")
		}
	})
}
