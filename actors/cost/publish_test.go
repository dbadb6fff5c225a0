package cost

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/podcache"
)

// node is pods whose probes take a while and never say the same twice, and an
// apiserver that notes each write.
type node struct {
	podCache podcache.Cache
	runs     atomic.Int64
	// apiCost is a user's cost that the pod cache has not heard of.
	apiCost string

	mu     sync.Mutex
	writes map[string][]time.Time
}

const probeTime = 100 * time.Millisecond

func (n *node) Output(context.Context, probe.Target, v1.ProbeHandler, time.Duration, int) ([]byte, error) {
	time.Sleep(probeTime)
	return strconv.AppendInt(nil, n.runs.Add(1), 10), nil
}

func (n *node) Get(_ context.Context, name string, _ metav1.GetOptions) (*v1.Pod, error) {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "7"}}
	if n.apiCost != "" {
		pod.Annotations = map[string]string{costapi.Cost: n.apiCost}
	}
	return pod, nil
}

func (n *node) Patch(_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1.Pod, error) {
	var pod v1.Pod
	if err := json.Unmarshal(patch, &pod); err != nil || pod.ResourceVersion != "7" {
		panic("a patch that is not for the version read: " + string(patch))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.writes[name] = append(n.writes[name], time.Now())
	return &pod, nil
}

func newNode(pods int) (*node, *Meter) {
	const text = "{exec: {command: [cost]}, periodSeconds: 1}"
	n := &node{writes: map[string][]time.Time{}}
	for i := range pods {
		name := fmt.Sprint("pod", i)
		n.podCache.Set(&podcache.Pod{
			Phase: lifecycle.Admitted, Containers: map[string]podcache.Container{"main": {Current: podcache.ContainerInstance{ID: name, Running: true}}},
			Pod: &v1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: "1"},
				Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Env: []v1.EnvVar{{Name: costapi.ProbeVariable, Value: text}}}}},
				Status: v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{
					{Name: "main", Ready: true, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}},
				}},
			},
		})
	}
	return n, New(Options{
		PodCache: &n.podCache, Prober: n, Pods: func(string) Pods { return n }, Recorder: &record.FakeRecorder{}, Log: slog.New(slog.DiscardHandler),
	})
}

func runFor(t *testing.T, m *Meter, d time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	m.Run(ctx)
}

func TestWritesAreBoundedAndFair(t *testing.T) {
	for _, pods := range []int{1, 100} {
		synctest.Test(t, func(t *testing.T) {
			const span = 200
			n, m := newNode(pods)
			runFor(t, m, span*time.Second)
			total := 0
			for name, times := range n.writes {
				total += len(times)
				if len(times) < 3 {
					t.Errorf("%s was written %d times", name, len(times))
				}
				for i := 1; i < len(times); i++ {
					if gap := times[i].Sub(times[i-1]); gap < podGap {
						t.Errorf("%s was written twice in %s", name, gap)
					}
				}
			}
			if len(n.writes) != pods || total > nodeBurst+span*int(nodeRate) {
				t.Errorf("%d writes for %d pods of %d", total, len(n.writes), pods)
			}
		})
	}
}

func TestACostThatThePodCacheLacksIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, m := newNode(1)
		n.apiCost = "500"
		runFor(t, m, time.Minute)
		if n.runs.Load() == 0 || len(n.writes) > 0 {
			t.Errorf("%d runs made the writes %v", n.runs.Load(), n.writes)
		}
	})
}

func TestProbesRunSideBySideAndOncePerPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, m := newNode(3)
		begun := time.Now()
		answer := m.Read(t.Context(), []types.NamespacedName{{Name: "pod0"}, {Name: "pod1"}, {Name: "pod2"}, {Name: "pod1"}})
		if took := time.Since(begun); took != probeTime || n.runs.Load() != 3 || *answer.Pods[1].Cost != *answer.Pods[3].Cost {
			t.Errorf("%d runs took %s, and gave %+v", n.runs.Load(), took, answer)
		}
	})
}
