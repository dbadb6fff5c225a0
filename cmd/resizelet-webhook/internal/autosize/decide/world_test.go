package decide

import (
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

const usualBounds = `containers: [{name: "*", minAllowed: {cpu: 100m, memory: 64Mi}, maxAllowed: {cpu: 1, memory: 1Gi}, startupCPU: 2}]`

// world plays the apiserver for a Cluster.
type world struct {
	*Cluster
	t       testing.TB
	now     time.Time
	pods    map[string]*v1.Pod
	version int
}

func newWorld(t testing.TB, spec string) *world {
	w := &world{Cluster: NewCluster(Limits{PodPerMinute: 30, ClusterPerSecond: 100}), t: t, now: time.Unix(1e9, 0), pods: map[string]*v1.Pod{}}
	w.autosize("a", spec)
	return w
}

func key(name string) types.NamespacedName { return types.NamespacedName{Namespace: "n", Name: name} }

func (w *world) autosize(name, spec string) {
	a := &api.Autosizer{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: name, UID: types.UID(spec)}, Spec: api.Spec{Mode: autosizeapi.Auto}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &a.Spec); err != nil {
		w.t.Fatal(err)
	}
	w.SetAutosizer(w.now, key(name), a)
}

// parse reads "cpu 100m:200m memory -:1Gi", as resources.Size prints it.
func parse(text string) (req v1.ResourceRequirements) {
	req.Requests, req.Limits = v1.ResourceList{}, v1.ResourceList{}
	for fields := strings.Fields(text); len(fields) > 0; fields = fields[2:] {
		for i, amount := range strings.Split(fields[1], ":") {
			if amount != "-" {
				[]v1.ResourceList{req.Requests, req.Limits}[i][v1.ResourceName(fields[0])] = resource.MustParse(amount)
			}
		}
	}
	return req
}

func newPod(name, size string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: name, UID: types.UID(name), Generation: 1},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Resources: parse(size)}}},
	}
}

func (w *world) store(pod *v1.Pod) *v1.Pod {
	w.pods[pod.Name] = pod
	w.version++
	pod.ResourceVersion = strconv.Itoa(w.version)
	w.SetPod(w.now, key(pod.Name), PodOf(pod))
	return pod
}

func need(cause autosizeapi.Cause, text string) (report autosizeapi.ContainerReport) {
	for r, pair := range resources.SizeOf(parse(text)) {
		*report.Of(resources.Resource(r)) = autosizeapi.ResourceReport{Need: autosizeapi.SizeOf(pair), Cause: cause}
	}
	return report
}

// report also puts the spec in force, unless the status has another size.
func (w *world) report(pod *v1.Pod, report autosizeapi.ContainerReport, edits ...func(*v1.ContainerStatus)) {
	status := v1.ContainerStatus{Name: "main", Resources: pod.Spec.Containers[0].Resources.DeepCopy()}
	for _, edit := range edits {
		edit(&status)
	}
	pod.Status.ContainerStatuses = []v1.ContainerStatus{status}
	pod.Status.Conditions = []v1.PodCondition{
		autosizeapi.Report{Generation: pod.Generation, Containers: map[string]autosizeapi.ContainerReport{"main": report}}.Condition(),
	}
	w.store(pod)
}

// apply stores a write's first attempt.
func (w *world) apply(write *Write) {
	pod := w.pods[write.Pod.Name]
	if resize, _ := w.Done(w.now, write, Outcome{}); len(resize) > 0 {
		pod.Spec = resize.Onto(write.Pod).Onto(pod).Spec
		pod.Generation++
	} else {
		pod.Annotations = write.Annotations.ByKey()
	}
	w.store(pod)
}

// run applies each write at its time, for so long.
func (w *world) run(d time.Duration) (writes []*Write) {
	for end := w.now.Add(d); ; {
		write, wake := w.Next(w.now)
		switch {
		case write != nil:
			w.apply(write)
			writes = append(writes, write)
		case wake.IsZero() || wake.After(end):
			w.now = end
			return writes
		default:
			w.now = wake
		}
	}
}

// status stores the Autosizer's status, by way of its text.
func (w *world) status(name string) api.Status {
	if old, status := w.Status(w.now, key(name)); old != nil {
		next := *old
		next.Status = api.Status{}
		if text, err := yaml.Marshal(status); err != nil || yaml.UnmarshalStrict(text, &next.Status) != nil {
			w.t.Fatalf("the status %+v does not survive being stored", status)
		}
		w.SetAutosizer(w.now, key(name), &next)
	}
	if again, status := w.Status(w.now, key(name)); again != nil {
		w.t.Fatalf("the status never settles: %+v, then %+v", again.Status, status)
	}
	return w.namespaces["n"].autosizers[name].Status
}

func sizeOfPod(pod *v1.Pod) string {
	return resources.SizeOf(pod.Spec.Containers[0].Resources).String()
}

func (w *world) firstSize(pod *v1.Pod) string {
	reduced := PodOf(pod)
	_, resize := w.FirstSize(reduced)
	return resize.Onto(reduced).Containers[0].Size.String()
}
