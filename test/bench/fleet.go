package main

import (
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/cluster"
)

// fleetGroup is how many pods share a node, and an Autosizer.
const fleetGroup = 100

const leads = "resizelet_autosize_leader"

// fleet runs two replicas of the Autosizer's controller, with the default flags, over many
// pods in the real apiserver. Their nodes have no agent: the benchmark writes the reports.
// It leaves them behind, since deleting them would take as long as making them.
func (r *run) fleet() {
	r.InstallAutosizer()
	pods := r.createFleet()
	began := time.Now()
	both := replicas{r.StartAutosizer()}
	r.figures.addTime(fleetStart, time.Since(began))
	both = append(both, r.StartAutosizer())
	r.awaitMetric(both, leads, 1)

	log.Print("selecting them")
	began = time.Now()
	manifest := ""
	for group := 0; group*fleetGroup < len(pods); group++ {
		manifest += fmt.Sprintf(`---
{apiVersion: resizelet.io/v1alpha1, kind: Autosizer, metadata: {name: fleet-%[1]d}, spec: {selector: {matchLabels: {app: fleet-%[1]d}},
 containers: [{name: "*", maxAllowed: {cpu: 2, memory: 64Gi}}]}}
`, group)
	}
	r.Apply(manifest)
	r.awaitMetric(both, `resizelet_autosize_writes_total{result="stored",to="pods/status"}`, len(pods))
	r.figures.add(fleetSelectAll, time.Since(began).Seconds())

	log.Print("shrinking them, while a few grow")
	probes, rest := pods[:r.samples], pods[r.samples:]
	before, began := both.cpuTime(r.Env), time.Now()
	r.inParallel(len(rest), func(i int) { r.reportNeed(rest[i], autosizeapi.Unused, 128<<20) })
	r.figures.add(fleetBacklog, both.sum(`resizelet_autosize_waiting_pods{priority="shrink"}`))
	for _, pod := range probes {
		r.figures.addTime(fleetGrowBusy, r.timeGrowth(pod))
	}
	r.awaitMetric(both, `resizelet_autosize_changes_total{cause="Unused",resource="memory"}`, len(rest))
	r.figures.add(fleetShrinkAll, time.Since(began).Seconds())
	r.figures.addTime(fleetOwn, (both.cpuTime(r.Env)-before)/time.Duration(len(pods)))
	r.awaitMetric(both, `resizelet_autosize_writes_total{result="stored",to="events"}`, len(pods))

	time.Sleep(10 * time.Second) // for the last statuses
	before = both.cpuTime(r.Env)
	time.Sleep(r.idle)
	r.figures.add(fleetIdleCPU, 1000*(both.cpuTime(r.Env)-before).Seconds()/r.idle.Seconds())
	for _, replica := range both {
		resident, _ := memoryMiB(r.Env, replica.PID())
		r.figures.add(fleetMemory, resident)
	}
	for _, pod := range probes {
		r.figures.addTime(fleetGrowIdle, r.timeGrowth(pod))
	}
	if both[0].Metric(leads) == 0 {
		slices.Reverse(both)
	}
	both[0].Stop(syscall.SIGKILL)
	r.figures.addTime(fleetFailover, r.timeGrowth(probes[0]))
	both[1].Stop(syscall.SIGTERM)
}

// replicas are counted together, since an overloaded apiserver can make the Lease change hands.
type replicas []*cluster.Webhook

func (all replicas) sum(series string) (sum float64) {
	for _, replica := range all {
		sum += replica.Metric(series)
	}
	return sum
}

func (all replicas) cpuTime(e *cluster.Env) (sum time.Duration) {
	for _, replica := range all {
		sum += cpuTime(e, replica.PID())
	}
	return sum
}

func (r *run) createFleet() []*v1.Pod {
	log.Printf("creating %d pods", r.fleetPods)
	pods := make([]*v1.Pod, r.fleetPods)
	r.inParallel((len(pods)+fleetGroup-1)/fleetGroup, func(i int) {
		_, err := r.Admin.CoreV1().Nodes().Create(r.Ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("fleet-", i)}}, metav1.CreateOptions{})
		r.Must(err)
	})
	r.inParallel(len(pods), func(i int) {
		pod, group := cluster.Pod(fmt.Sprint("fleet-", i), cluster.Container("main", cluster.Idle, "cpu=100m memory=256Mi")), fmt.Sprint("fleet-", i/fleetGroup)
		pod.Labels, pod.Spec.NodeName = map[string]string{"app": group}, group
		pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}} // of a node that never turns Ready
		pods[i] = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: r.Create(pod).Name, Generation: 1}}
	})
	return pods
}

func (*run) inParallel(n int, do func(i int)) {
	var calls errgroup.Group
	calls.SetLimit(32)
	for i := range n {
		calls.Go(func() error { do(i); return nil })
	}
	_ = calls.Wait() // a failure ends the program
}

func (r *run) reportNeed(pod *v1.Pod, cause autosizeapi.Cause, memory int64) {
	var report autosizeapi.ContainerReport
	report.Memory = autosizeapi.ResourceReport{Usage: memory * 3 / 4, Target: memory, Need: autosizeapi.Size{Request: memory, Limit: memory}, Cause: cause}
	patch, err := json.Marshal(map[string]v1.PodStatus{"status": {Conditions: []v1.PodCondition{
		autosizeapi.Report{Generation: pod.Generation, Containers: map[string]autosizeapi.ContainerReport{"main": report}}.Condition(),
	}}})
	r.Must(err)
	_, err = r.Pods.Patch(r.Ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	r.Must(err)
}

// timeGrowth is the time from sending a report until a watch shows the new spec.
func (r *run) timeGrowth(pod *v1.Pod) time.Duration {
	pod = r.Get(pod)
	history, began := r.Record(pod), time.Now()
	r.reportNeed(pod, autosizeapi.MemoryGrowth, pod.Spec.Containers[0].Resources.Limits.Memory().Value()+64<<20)
	return history.Wait("it to grow", func(p *v1.Pod) bool { return p.Generation > pod.Generation }).Seen.Sub(began)
}

// awaitMetric waits for as long as a series goes on rising towards a value.
func (r *run) awaitMetric(all replicas, series string, want int) {
	for seen := 0; seen < want; {
		r.Eventually(series+" to rise", func() error {
			time.Sleep(time.Second) // a scrape costs the replica CPU time
			last := seen
			if seen = int(all.sum(series)); seen <= last {
				return fmt.Errorf("it stands at %d of %d", seen, want)
			}
			return nil
		})
	}
}
