package main

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func member(name string, ready v1.ConditionStatus) v1.Pod {
	return v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}},
		Status:     v1.PodStatus{Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: ready}}},
	}
}

func TestRestartOrder(t *testing.T) {
	pods := []v1.Pod{member("db-0", "True"), member("db-1", "False"), member("db-10", "True"), member("db-2", "True"), member("db-3", "False")}
	slices.SortStableFunc(pods, func(a, b v1.Pod) int { return restartOrder(&a, &b) })
	var got []string
	for _, pod := range pods {
		got = append(got, pod.Name)
	}
	if want := []string{"db-3", "db-1", "db-10", "db-2", "db-0"}; !slices.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

// The budget's status allows one disruption throughout, as it would while it lags.
func TestBudgetCountsWhatItsStatusLacks(t *testing.T) {
	for name, c := range map[string]struct {
		third      v1.ConditionStatus
		restarting types.UID
		evicted    string
		generation int64
		allowed    bool
	}{
		"all healthy":          {third: "True", allowed: true},
		"one is unready":       {third: "False"},
		"one will restart":     {third: "True", restarting: "db-1"},
		"one is being evicted": {third: "True", evicted: "db-1"},
		"the budget is new":    {third: "True", generation: 1},
	} {
		budget := &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Generation: c.generation},
			Status:     policyv1.PodDisruptionBudgetStatus{DesiredHealthy: 2, DisruptionsAllowed: 1, DisruptedPods: map[string]metav1.Time{c.evicted: {}}},
		}
		pods := []v1.Pod{member("db-0", "True"), member("db-1", "True"), member("db-2", c.third)}
		if got := forbids(budget, pods, map[types.UID]bool{c.restarting: true}); (got == "") != c.allowed {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
