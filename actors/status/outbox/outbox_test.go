package outbox

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestOnlyReportsOfWorkUnderWayCanWait(t *testing.T) {
	running := func(conditions ...v1.PodCondition) *v1.PodStatus {
		return &v1.PodStatus{Phase: v1.PodRunning, Conditions: conditions}
	}
	fresh, reported := &v1.Pod{}, &v1.Pod{Status: v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{}}}}
	inProgress := v1.PodCondition{Type: v1.PodResizeInProgress}
	for name, c := range map[string]struct {
		Write
		interim bool
	}{
		"in progress":        {Write{To: reported, Status: running(inProgress)}, true},
		"being created":      {Write{To: fresh, Status: &v1.PodStatus{Phase: v1.PodPending}}, true},
		"turned ready":       {Write{To: reported, Status: running(inProgress, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue})}, false},
		"settled":            {Write{To: reported, Status: running()}, false},
		"failing":            {Write{To: reported, Status: running(v1.PodCondition{Type: v1.PodResizeInProgress, Reason: v1.PodReasonError})}, false},
		"one more deferred":  {Write{To: reported, Status: running(inProgress, v1.PodCondition{Type: v1.PodResizePending})}, false},
		"unsupported":        {Write{To: fresh, Status: &v1.PodStatus{Phase: v1.PodPending, Reason: "Unsupported"}}, false},
		"still not starting": {Write{To: reported, Status: &v1.PodStatus{Phase: v1.PodPending}}, false},
		"a deletion":         {Write{To: reported}, false},
	} {
		if c.Interim() != c.interim {
			t.Errorf("%s: interim is %v", name, !c.interim)
		}
	}
}
