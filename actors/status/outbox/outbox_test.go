package outbox

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestOnlyNewsOfWorkUnderWayCanWait(t *testing.T) {
	running := func(conditions ...v1.PodCondition) *v1.PodStatus {
		return &v1.PodStatus{Phase: v1.PodRunning, Conditions: conditions}
	}
	fresh, reported := &v1.Pod{}, &v1.Pod{Status: v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{}}}}
	inProgress := v1.PodCondition{Type: v1.PodResizeInProgress}
	for name, c := range map[string]struct {
		Write
		interim bool
	}{
		"in progress":        {Write{reported, running(inProgress)}, true},
		"being created":      {Write{fresh, &v1.PodStatus{Phase: v1.PodPending}}, true},
		"turned ready":       {Write{reported, running(inProgress, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue})}, false},
		"settled":            {Write{reported, running()}, false},
		"failing":            {Write{reported, running(v1.PodCondition{Type: v1.PodResizeInProgress, Reason: v1.PodReasonError})}, false},
		"one more deferred":  {Write{reported, running(inProgress, v1.PodCondition{Type: v1.PodResizePending})}, false},
		"unsupported":        {Write{fresh, &v1.PodStatus{Phase: v1.PodPending, Reason: "Unsupported"}}, false},
		"still not starting": {Write{reported, &v1.PodStatus{Phase: v1.PodPending}}, false},
		"a deletion":         {Write{To: reported}, false},
	} {
		if c.Interim() != c.interim {
			t.Errorf("%s: interim is %v", name, !c.interim)
		}
	}
}
