package quota_test

import (
	"encoding/json"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/test/cluster"
)

// named is the test's own name for a cluster-scoped object.
func (f *fixture) named(short string) string {
	if short == "" {
		return ""
	}
	return f.Namespace + "-" + short
}

func (f *fixture) apply(collection, version, kind, name, spec string) {
	f.t.Helper()
	f.Must(f.Admin.Discovery().RESTClient().Patch(types.ApplyPatchType).AbsPath("/apis/scheduling.run.ai", version, collection, name).
		Param("fieldManager", "test").
		Body(fmt.Appendf(nil, "apiVersion: scheduling.run.ai/%s\nkind: %s\nmetadata: {name: %s}\nspec: {%s}", version, kind, name, spec)).Do(f.Ctx).Error())
}

// queue creates or changes a queue. Its resources are YAML, or empty for none.
func (f *fixture) queue(name, parent, resources string) {
	f.t.Helper()
	if resources != "" {
		resources = ", resources: {" + resources + "}"
	}
	f.apply("queues", "v2", "Queue", f.named(name), fmt.Sprintf("parentQueue: %q%s", f.named(parent), resources))
}

func (f *fixture) group(name, queue string, fields ...string) {
	f.t.Helper()
	f.apply("namespaces/"+f.Namespace+"/podgroups", "v2alpha2", "PodGroup", name, strings.Join(append(fields, "queue: "+f.named(queue)), ", "))
}

// team is a root queue with a limit on cpu, and a group in it, both named "team".
func (f *fixture) team(millicores int) {
	f.t.Helper()
	f.queue("team", "", cpuLimit(millicores))
	f.group("team", "team")
}

func cpuLimit(millicores int) string {
	return fmt.Sprintf("cpu: {limit: %d, quota: -1}, memory: {limit: -1, quota: -1}", millicores)
}

// member is a pod for the real node, in a group unless that is empty.
func member(name, group, size string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, size))
	pod.Spec.SchedulerName = "kai-scheduler"
	if group != "" {
		pod.Annotations = map[string]string{"pod-group-name": group}
	}
	return pod
}

// pod creates a member on the empty node.
func (f *fixture) pod(name, group, size string, changes ...func(*v1.Pod)) *v1.Pod {
	f.t.Helper()
	pod := member(name, group, size)
	pod.Spec.NodeName = emptyNode
	for _, change := range changes {
		change(pod)
	}
	return f.Create(pod)
}

type result struct {
	err      error
	warnings string
}

func dryRun(r *rest.Request) { r.Param("dryRun", "All") }

// once keeps the client from obeying a Retry-After.
func once(r *rest.Request) { r.MaxRetries(0) }

// try resizes the first container.
func (f *fixture) try(pod *v1.Pod, size string, options ...func(*rest.Request)) (r result) {
	patch, err := json.Marshal(map[string]map[string][]v1.Container{
		"spec": {"containers": {{Name: pod.Spec.Containers[0].Name, Resources: cluster.Resources(size)}}},
	})
	if err != nil {
		return result{err: err}
	}
	request := f.Admin.CoreV1().RESTClient().Patch(types.StrategicMergePatchType).
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("resize").Body(patch)
	for _, option := range options {
		option(request)
	}
	response := request.Do(f.Ctx)
	for _, warning := range response.Warnings() {
		r.warnings += warning.Text
	}
	r.err = response.Error()
	return r
}

func (f *fixture) passes(pod *v1.Pod, size string, options ...func(*rest.Request)) {
	f.t.Helper()
	if r := f.try(pod, size, options...); r != (result{}) {
		f.t.Fatalf("%s to %s: error %v, warnings %q", pod.Name, size, r.err, r.warnings)
	}
}

func (f *fixture) refused(pod *v1.Pod, size, why string, options ...func(*rest.Request)) {
	f.t.Helper()
	if err := f.try(pod, size, options...).err; !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), why) {
		f.t.Fatalf("%s to %s: got %v, want a refusal with %q", pod.Name, size, err, why)
	}
}

func (f *fixture) warned(pod *v1.Pod, size, why string) {
	f.t.Helper()
	if r := f.try(pod, size); r.err != nil || !strings.Contains(r.warnings, why) {
		f.t.Fatalf("%s to %s: error %v, warnings %q, want a warning with %q", pod.Name, size, r.err, r.warnings, why)
	}
}

// becomes waits until a dry run fits or does not, as after a change that a replica has yet to see.
func (f *fixture) becomes(pod *v1.Pod, size string, fits bool) {
	f.t.Helper()
	defer f.only.Store(f.only.Load())
	for _, replica := range f.replicas {
		f.only.Store(replica)
		f.Eventually(fmt.Sprintf("%s at %s to have fits=%t", pod.Name, size, fits), func() error {
			if err := f.try(pod, size, dryRun).err; fits && err != nil || !fits && !apierrors.IsForbidden(err) {
				return fmt.Errorf("the answer is: %w", err)
			}
			return nil
		})
	}
}
