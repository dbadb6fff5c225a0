package main

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestJudge(t *testing.T) {
	type edit func(*v1.Pod)
	observed := func(p *v1.Pod) { p.Status.ObservedGeneration = p.Generation }
	applied := func(p *v1.Pod) { p.Status.ContainerStatuses[0].Resources = new(sized("cpu=2000m")) }
	with := func(kind v1.PodConditionType, reason string, generation int64) edit {
		return func(p *v1.Pod) {
			p.Status.Conditions = append(p.Status.Conditions, v1.PodCondition{Type: kind, Status: v1.ConditionTrue, Reason: reason, ObservedGeneration: generation})
		}
	}
	old := func(p *v1.Pod) { p.Status.ObservedGeneration = 0 }
	restarted := func(ready bool) edit {
		return func(p *v1.Pod) { s := &p.Status.ContainerStatuses[0]; s.RestartCount, s.Ready = 1, ready }
	}
	const pending, progress = v1.PodResizePending, v1.PodResizeInProgress
	for name, c := range map[string]struct {
		question
		before, after []edit
		want          outcome
	}{
		"silence":                        {want: waiting},
		"observed but not in force":      {after: []edit{observed}, want: waiting},
		"an earlier size that is alike":  {after: []edit{applied}, want: waiting},
		"done":                           {after: []edit{observed, applied}, want: done},
		"in progress":                    {after: []edit{observed, applied, with(progress, "", 2)}, want: waiting},
		"deferred":                       {after: []edit{observed, with(pending, "Deferred", 2)}, want: deferred},
		"infeasible":                     {after: []edit{observed, with(pending, "Infeasible", 2)}, want: infeasible},
		"error":                          {after: []edit{observed, with(progress, "Error", 2)}, want: failed},
		"an earlier refusal":             {after: []edit{observed, with(pending, "Infeasible", 1)}, want: waiting},
		"an earlier error":               {after: []edit{observed, with(progress, "Error", 1)}, want: waiting},
		"an earlier error, asked again":  {question: question{repeated: true}, after: []edit{observed, with(progress, "Error", 1)}, want: failed},
		"deferred behind an error":       {after: []edit{observed, with(progress, "Error", 1), with(pending, "Deferred", 2)}, want: deferred},
		"a later change of another kind": {after: []edit{func(p *v1.Pod) { p.Generation++ }, observed, applied}, want: done},
		"a later size":                   {after: []edit{func(p *v1.Pod) { p.Generation++; p.Spec.Containers[0].Resources = sized("cpu=3") }}, want: failed},
		"a version before the patch":     {after: []edit{func(p *v1.Pod) { p.Generation--; p.Spec.Containers[0].Resources = sized("cpu=1") }}, want: waiting},
		"replaced":                       {after: []edit{observed, applied, func(p *v1.Pod) { p.UID = "other" }}, want: gone},
		"finished":                       {after: []edit{func(p *v1.Pod) { p.Status.Phase = v1.PodFailed }}, want: gone},
		"unscheduled":                    {after: []edit{func(p *v1.Pod) { p.Spec.NodeName = "" }}, want: patched},
		"no generations: done":           {after: []edit{old, applied}, want: done},
		"no generations: a new refusal":  {after: []edit{old, with(pending, "Deferred", 0)}, want: deferred},
		"no generations: an old refusal": {before: []edit{old, with(pending, "Deferred", 0)}, want: waiting},
		"not restarted yet":              {question: question{restarting: []string{"app"}}, after: []edit{observed, applied}, want: waiting},
		"restarted, not ready":           {question: question{restarting: []string{"app"}}, after: []edit{observed, applied, restarted(false)}, want: waiting},
		"restarted and ready":            {question: question{restarting: []string{"app"}}, after: []edit{observed, applied, restarted(true)}, want: done},
	} {
		q := c.question
		q.asked, q.containers = podOf("cpu=2"), []string{"app"}
		q.asked.Status = v1.PodStatus{ObservedGeneration: 1, ContainerStatuses: []v1.ContainerStatus{{Name: "app", Ready: true, Resources: new(sized("cpu=1"))}}}
		for _, edit := range c.before {
			edit(q.asked)
		}
		pod := q.asked.DeepCopy()
		for _, edit := range c.after {
			edit(pod)
		}
		if got := q.evaluate(pod); got.outcome != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}
