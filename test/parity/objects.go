package parity

import (
	"maps"
	"slices"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

// objects follows the Node, and the pods, Jobs and warning events of all runs, with one watch for each kind.
type objects struct {
	mu           sync.Mutex
	pods         map[string]*v1.Pod      // by run
	jobs         map[string]*batchv1.Job // by run
	podNames     map[string]string       // by run, also once the pod has gone
	warnings     map[string]map[types.UID]*v1.Event
	deleted      map[types.UID]bool
	volumesInUse []v1.UniqueVolumeName
}

func watchObjects(e *cluster.Env) *objects {
	o := &objects{
		pods: map[string]*v1.Pod{}, jobs: map[string]*batchv1.Job{}, podNames: map[string]string{},
		warnings: map[string]map[types.UID]*v1.Event{}, deleted: map[types.UID]bool{},
	}
	// Each ends, with an error, when the test does.
	go func() {
		_ = cluster.Follow(e.Ctx, e.Pods, "", func(pod *v1.Pod, deleted bool) bool {
			o.mu.Lock()
			defer o.mu.Unlock()
			name := pod.Labels[runLabel]
			o.pods[name], o.podNames[name], o.deleted[pod.UID] = pod, pod.Name, o.deleted[pod.UID] || deleted
			return false
		})
	}()
	go func() {
		_ = cluster.Follow(e.Ctx, e.Admin.BatchV1().Jobs(e.Namespace), "", func(job *batchv1.Job, _ bool) bool {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.jobs[job.Name] = job
			return false
		})
	}()
	go func() {
		_ = cluster.Follow(e.Ctx, e.Admin.CoreV1().Events(e.Namespace), "type=Warning,involvedObject.kind=Pod", func(event *v1.Event, _ bool) bool {
			o.mu.Lock()
			defer o.mu.Unlock()
			pod := event.InvolvedObject.Name
			if o.warnings[pod] == nil {
				o.warnings[pod] = map[types.UID]*v1.Event{}
			}
			o.warnings[pod][event.UID] = event
			return false
		})
	}()
	go func() {
		_ = cluster.Follow(e.Ctx, e.Admin.CoreV1().Nodes(), "", func(node *v1.Node, _ bool) bool {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.volumesInUse = node.Status.VolumesInUse
			return false
		})
	}()
	return o
}

func (o *objects) inUse(volume v1.UniqueVolumeName) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Contains(o.volumesInUse, volume)
}

// forget takes a pod for deleted without waiting for the watch to say so.
func (o *objects) forget(pod types.UID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.deleted[pod] = true
}

func (o *objects) of(run string) (*v1.Pod, *batchv1.Job, []*v1.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	pod := o.pods[run]
	if pod != nil && o.deleted[pod.UID] {
		pod = nil
	}
	// The control plane warns about pods too.
	warnings := slices.DeleteFunc(slices.Collect(maps.Values(o.warnings[o.podNames[run]])), func(event *v1.Event) bool {
		return event.Source.Host != cluster.NodeName
	})
	return pod, o.jobs[run], warnings
}
