package main

import (
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
)

const (
	vpaClimbs = 3
	// vpaPatience is how long a pod's climbs may go on failing.
	vpaPatience = 30 * time.Minute
)

// vpa runs the same climbs under the Vertical Pod Autoscaler. Each pod has a VPA of its
// own, which has made a recommendation before the first climb. A program that is killed
// climbs again when it has restarted.
func (r *run) vpa() {
	stop := r.StartVPA()
	var names []string
	for i := range vpaClimbs {
		pod := hog.Pod(fmt.Sprintf("vpa-%d", i), climbFrom)
		names = append(names, pod.Name)
		_, err := r.Admin.AppsV1().StatefulSets(r.Namespace).Create(r.Ctx, &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
			Spec: appsv1.StatefulSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
			},
		}, metav1.CreateOptions{})
		r.Must(err)
		r.Apply(fmt.Sprintf(`{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, metadata: {name: %[1]s}, spec: {
			targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: %[1]s}, updatePolicy: {updateMode: InPlaceOrRecreate},
			resourcePolicy: {containerPolicies: [{containerName: "*", controlledResources: [memory], minAllowed: {memory: 256Mi}, maxAllowed: {memory: 2Gi}}]}}}`, pod.Name))
	}
	r.Eventually("a recommendation for each pod", func() error {
		if targets := r.Kubectl("get", "vpa", "--output=jsonpath={..target.memory}"); len(strings.Fields(targets)) < vpaClimbs {
			return fmt.Errorf("the targets are %q", targets)
		}
		return nil
	})

	var climbing sync.WaitGroup
	var kills [vpaClimbs]int
	var took [vpaClimbs]time.Duration
	for i, name := range names {
		pod := r.WaitReady(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name + "-0"}})
		climbing.Go(func() { kills[i], took[i] = r.climbUntilItFits(pod) })
	}
	climbing.Wait()
	killed := 0
	for i := range names {
		killed += min(kills[i], 1)
		r.figures.add(vpaKills, float64(kills[i]))
		r.figures.add(vpaToFit, took[i].Seconds())
	}
	r.figures.add(vpaFirstKills, float64(killed))
	stop()
	r.Kubectl("delete", "vpa,statefulsets", "--all")
	r.deleteAll()
}

func (r *run) climbUntilItFits(pod *v1.Pod) (kills int, took time.Duration) {
	began := time.Now()
	for !hog.Hold(r.Env, pod, climbTo, climbSpeed) {
		kills++
		restarts := cluster.Status(pod, "main").RestartCount
		log.Printf("%s was killed after %s, with a limit of %s", pod.Name, time.Since(began).Round(time.Second), r.Get(pod).Spec.Containers[0].Resources.Limits.Memory())
		// The back-off can be longer than the harness waits.
		for status := cluster.Status(pod, "main"); status.RestartCount == restarts || status.State.Running == nil; status = cluster.Status(pod, "main") {
			time.Sleep(time.Second)
			uid := pod.UID
			switch pod = r.Get(pod); {
			case pod.UID != uid:
				r.Must(fmt.Errorf("VPA has evicted %s, and would need its admission controller", pod.Name))
			case time.Since(began) > vpaPatience:
				r.Must(fmt.Errorf("%s is still being killed after %s", pod.Name, vpaPatience))
			}
		}
		if last := cluster.Status(pod, "main").LastTerminationState.Terminated; last == nil || last.ExitCode != 137 {
			r.Must(fmt.Errorf("%s was not killed, but ended so: %v", pod.Name, last))
		}
	}
	return kills, time.Since(began)
}
