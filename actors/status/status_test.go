package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/status"
)

const (
	uid     = types.UID("uid")
	latency = 10 * time.Millisecond
)

// server has one pod, and merges patches as an apiserver does. Like an older
// one, it drops the sizes of the pod as a whole.
type server struct {
	apiclient.PodInterface
	t     *testing.T
	actor *status.Actor

	mu      sync.Mutex
	pod     *v1.Pod
	version int
	down    bool
	calls   []string
	// validate, if set, judges each status that is sent.
	validate func(*v1.PodStatus) field.ErrorList
}

func withServer(t *testing.T, test func(*server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{t: t, pod: &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: uid}}}
		s.actor = status.New(status.Options{Pods: s, Spare: func() bool { return true }, Log: slog.New(slog.DiscardHandler)})
		go s.actor.Run(t.Context())
		s.edit(func(*v1.Pod) {})
		test(s)
	})
}

func (s *server) Pods(string) apiclient.PodInterface { return s }

func (s *server) edit(change func(*v1.Pod)) *v1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pod = s.pod.DeepCopy()
	change(s.pod)
	s.version++
	s.pod.ResourceVersion = strconv.Itoa(s.version)
	s.actor.Seen(uid, s.pod)
	return s.pod
}

func (s *server) call(what string) error {
	time.Sleep(latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return errors.New("connection refused")
	}
	s.calls = append(s.calls, what)
	return nil
}

func (s *server) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

func (s *server) Patch(_ context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1.Pod, error) {
	var sent v1.Pod
	if err := json.Unmarshal(patch, &sent); err != nil {
		return nil, err
	}
	if err := s.call(strconv.FormatInt(sent.Status.ObservedGeneration, 10)); err != nil {
		return nil, err
	}
	if sent.UID != uid {
		return nil, apierrors.NewBadRequest("the patch could land on a namesake")
	}
	if s.validate != nil {
		if problems := s.validate(&sent.Status); len(problems) > 0 {
			return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "web", problems)
		}
	}
	return s.edit(func(pod *v1.Pod) {
		before, _ := json.Marshal(pod)
		after, err := strategicpatch.StrategicMergePatch(before, patch, pod)
		*pod = v1.Pod{}
		if err := errors.Join(err, json.Unmarshal(after, pod)); err != nil {
			s.t.Error(err)
		}
		pod.Status.Resources = nil
	}), nil
}

func (s *server) Delete(_ context.Context, _ string, options metav1.DeleteOptions) error {
	return s.call("delete " + string(*options.Preconditions.UID))
}

// expect lets a minute pass, and demands the calls since the last time: a patch
// goes by its generation. It returns the pod's status.
func (s *server) expect(calls ...string) v1.PodStatus {
	s.t.Helper()
	time.Sleep(time.Minute)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.calls, calls) {
		s.t.Errorf("the calls are %q, want %q", s.calls, calls)
	}
	s.calls = nil
	return s.pod.Status
}

func running(generation int64, conditions ...v1.PodCondition) *v1.PodStatus {
	return &v1.PodStatus{ObservedGeneration: generation, Phase: v1.PodRunning, Conditions: conditions, Resources: &v1.ResourceRequirements{}}
}

func TestABurstCostsTwoWrites(t *testing.T) {
	withServer(t, func(s *server) {
		for generation := range int64(9) {
			s.actor.Publish(uid, running(generation+1), false)
			time.Sleep(latency / 10)
		}
		s.expect("1", "9")
	})
}

func TestFlushWaitsForTheNewestStatusButNotForAnOutage(t *testing.T) {
	withServer(t, func(s *server) {
		flush := func(want time.Duration) {
			began := time.Now()
			if err := s.actor.Flush(s.t.Context()); err != nil || time.Since(began) != want {
				s.t.Errorf("got %v after %s, want nil after %s", err, time.Since(began), want)
			}
		}
		flush(0)
		s.actor.Publish(uid, running(1), false)
		synctest.Wait()
		s.actor.Publish(uid, running(2), false)
		flush(2 * latency)
		s.expect("1", "2")
		s.setDown(true)
		s.actor.Publish(uid, running(3), false)
		flush(latency)
	})
}

func TestOnlyTheNewestStatusOutlastsAnOutage(t *testing.T) {
	withServer(t, func(s *server) {
		s.setDown(true)
		s.actor.Publish(uid, running(1), false)
		s.expect()
		s.actor.Publish(uid, running(2), false)
		s.expect()
		s.setDown(false)
		s.expect("2")
	})
}

func TestAStatusIsSentAgainOnlyIfTheNodesPartHasBeenChanged(t *testing.T) {
	withServer(t, func(s *server) {
		s.edit(func(pod *v1.Pod) { pod.Status = v1.PodStatus{ObservedGeneration: 1, Phase: v1.PodRunning} })
		s.actor.Publish(uid, running(1), false) // as after a restart of the daemon
		s.expect()
		s.actor.Publish(uid, running(2), false)
		s.expect("2")
		s.edit(func(pod *v1.Pod) { pod.Status.Conditions = []v1.PodCondition{{Type: "gate", Status: v1.ConditionTrue}} })
		s.expect()
		s.edit(func(pod *v1.Pod) { pod.Status.Message = "scribbled" })
		if got := s.expect("2"); got.Message != "" {
			t.Errorf("the message is still %q", got.Message)
		}
	})
}

func TestAPatchClearsWhatHasPassedAndLeavesOthersConditions(t *testing.T) {
	withServer(t, func(s *server) {
		gate := v1.PodCondition{Type: "gate", Status: v1.ConditionTrue}
		inProgress := v1.PodCondition{Type: v1.PodResizeInProgress, Status: v1.ConditionTrue}
		failing := inProgress
		failing.Reason, failing.Message = v1.PodReasonError, "held"
		s.edit(func(pod *v1.Pod) { pod.Status.Conditions = []v1.PodCondition{gate} })

		first := running(1, failing, v1.PodCondition{Type: v1.PodResizePending, Status: v1.ConditionTrue})
		first.PodIPs = []v1.PodIP{{IP: "10.0.0.1"}}
		s.actor.Publish(uid, first, false)
		s.expect("1")
		second := running(2, inProgress)
		second.PodIPs = []v1.PodIP{{IP: "10.0.0.2"}}
		s.actor.Publish(uid, second, false)
		got := s.expect("2")
		if len(got.Conditions) != 2 || !slices.Contains(got.Conditions, gate) || !slices.Contains(got.Conditions, inProgress) || !slices.Equal(got.PodIPs, second.PodIPs) {
			t.Errorf("the status is %+v", got)
		}
	})
}

func TestAPatchClearsSizesButNotAnAddressThatIsNotKnownYet(t *testing.T) {
	withServer(t, func(s *server) {
		s.edit(func(pod *v1.Pod) {
			pod.Status.HostIP = "10.0.0.1"
			pod.Status.AllocatedResources = v1.ResourceList{v1.ResourceCPU: resource.MustParse("1"), v1.ResourceMemory: resource.MustParse("1")}
		})
		status := running(1)
		status.ContainerStatuses, status.AllocatedResources = []v1.ContainerStatus{{Name: "main"}}, v1.ResourceList{v1.ResourceCPU: resource.MustParse("2")}
		s.actor.Publish(uid, status, false)
		if got := s.expect("1"); got.HostIP != "10.0.0.1" || len(got.AllocatedResources) != 1 || got.AllocatedResources.Cpu().Value() != 2 {
			t.Errorf("the status is %+v", got)
		}
	})
}

func TestAPodIsRemovedOnceAndAfterItsLastStatus(t *testing.T) {
	withServer(t, func(s *server) {
		s.actor.Publish(uid, running(1), true)
		s.expect("1", "delete uid")
		s.edit(func(*v1.Pod) {}) // a finalizer keeps it
		s.expect()
	})
}

func TestARefusedFieldHoldsUpNoOther(t *testing.T) {
	withServer(t, func(s *server) {
		s.validate = func(status *v1.PodStatus) field.ErrorList {
			if status.PodIP == "nonsense" {
				return field.ErrorList{field.Invalid(field.NewPath("status", "podIPs").Index(0), status.PodIP, "")}
			}
			return nil
		}
		bad, good := running(1), running(2)
		bad.PodIP, good.PodIP = "nonsense", "10.0.0.1"
		s.actor.Publish(uid, bad, false)
		if got := s.expect("1", "1"); got.ObservedGeneration != 1 || got.PodIP != "" {
			t.Errorf("the status is %+v", got)
		}
		s.actor.Publish(uid, good, false)
		if got := s.expect("2"); got.PodIP != good.PodIP {
			t.Errorf("the status is %+v", got)
		}
	})
}

func TestAPodWhoseEveryStatusIsRefusedIsStillRemoved(t *testing.T) {
	withServer(t, func(s *server) {
		s.validate = func(*v1.PodStatus) field.ErrorList {
			return field.ErrorList{field.Forbidden(field.NewPath("metadata", "annotations"), "")}
		}
		s.actor.Publish(uid, running(1), true)
		s.expect(append(slices.Repeat([]string{"1"}, 9), "delete uid")...) // once the back-off is at its longest
	})
}
