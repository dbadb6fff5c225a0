package cluster

import (
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PriorityClass creates a class for the length of the test, and returns its name
// once pods can use it: admission knows classes from a cache that lags.
func (e *Env) PriorityClass(name string, value int32, isDefault bool) string {
	e.t.Helper()
	classes := e.Admin.SchedulingV1().PriorityClasses()
	_, err := classes.Create(e.waitContext(), &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value, GlobalDefault: isDefault,
	}, metav1.CreateOptions{})
	e.Must(err)
	e.t.Cleanup(func() { e.Must(classes.Delete(e.waitContext(), name, metav1.DeleteOptions{})) })
	trial := Pod("priority-trial", Container("main", Idle, ""))
	trial.Spec.PriorityClassName = name
	e.Eventually("admission to know the class "+name, func() error {
		_, err := e.Pods.Create(e.waitContext(), trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
	return name
}
