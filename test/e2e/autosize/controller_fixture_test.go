package autosize_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/test/cluster"
)

// fixture tests the controller alone. Its pods are on a node without an agent, and the
// test writes their statuses under that node's identity: a real agent cannot be made to
// ask for a size that is out of bounds.
type fixture struct {
	*cluster.Env
	t          *testing.T
	node       string
	kubeconfig string // the node's
	asNode     corev1.PodInterface
}

const stubBounds = `containers: [{name: "*", minAllowed: {cpu: 100m, memory: 64Mi}, maxAllowed: {cpu: 1, memory: 1Gi}, startupCPU: "2"}]`

func newFixture(t *testing.T) *fixture {
	e := cluster.New(t)
	f := &fixture{Env: e, t: t, node: e.Namespace}
	_, err := e.Admin.CoreV1().Nodes().Create(e.Ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.node}}, metav1.CreateOptions{})
	e.Must(err)
	f.kubeconfig = e.Kubeconfig("system:node:"+f.node, "system:nodes")
	config, err := clientcmd.BuildConfigFromFlags("", f.kubeconfig)
	e.Must(err)
	config.QPS = -1
	f.asNode = corev1.NewForConfigOrDie(config).Pods(e.Namespace)
	t.Cleanup(func() {
		e.Must(e.Admin.CoreV1().Namespaces().Delete(e.Ctx, e.Namespace, metav1.DeleteOptions{}))
		e.Must(e.Pods.DeleteCollection(e.Ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
		e.Must(e.Admin.CoreV1().Nodes().Delete(e.Ctx, f.node, metav1.DeleteOptions{}))
	})
	return f
}

// pod has the label app, with its name up to any dash.
func (f *fixture) pod(name, size string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, size))
	app, _, _ := strings.Cut(name, "-")
	pod.Labels, pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = map[string]string{"app": app}, f.node, new(int64(0))
	return pod
}

// deployment has one replica of a Guaranteed pod, which it returns.
func (f *fixture) deployment(name string) *v1.Pod {
	f.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}}, template: {
		metadata: {labels: {app: %[1]s}}, spec: {nodeName: %[2]s, terminationGracePeriodSeconds: 0,
		containers: [{name: main, image: none, resources: {limits: {cpu: 200m, memory: 128Mi}}}]}}}}`, name, f.node))
	return f.successor(name, &v1.Pod{})
}

// successor waits for an app's pod other than this one.
func (f *fixture) successor(app string, old *v1.Pod) (pod *v1.Pod) {
	f.t.Helper()
	f.Eventually("a pod of "+app, func() error {
		list, err := f.Pods.List(f.Ctx, metav1.ListOptions{LabelSelector: "app=" + app})
		f.Must(err)
		i := slices.IndexFunc(list.Items, func(p v1.Pod) bool { return p.UID != old.UID })
		if i < 0 {
			return fmt.Errorf("there are %d", len(list.Items))
		}
		pod = &list.Items[i]
		return nil
	})
	return pod
}

// stubNeed is a need for a size, as cluster.Resources reads it.
func stubNeed(cause autosizeapi.Cause, size string) (report autosizeapi.ContainerReport) {
	for r, pair := range resources.SizeOf(cluster.Resources(size)) {
		if need := autosizeapi.SizeOf(pair); need != (autosizeapi.Size{}) {
			*report.Of(resources.Resource(r)) = autosizeapi.ResourceReport{Need: need, Cause: cause, Usage: need.Limit / 2}
		}
	}
	return report
}

// report publishes a report about the container main at this version of the pod, and its size as in force.
func (f *fixture) report(pod *v1.Pod, report autosizeapi.ContainerReport) {
	f.t.Helper()
	f.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		now := f.Get(pod)
		now.Status.Conditions = []v1.PodCondition{
			autosizeapi.Report{Generation: pod.Generation, Containers: map[string]autosizeapi.ContainerReport{"main": report}}.Condition(),
		}
		now.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "main", Resources: &pod.Spec.Containers[0].Resources}}
		_, err := f.asNode.UpdateStatus(f.Ctx, now, metav1.UpdateOptions{})
		return err
	}))
}

func stubSize(pod *v1.Pod) string { return resources.SizeOf(pod.Spec.Containers[0].Resources).String() }

// resized waits for the next generation, which must have this size.
func (f *fixture) resized(pod *v1.Pod, want string) *v1.Pod {
	f.t.Helper()
	next := f.Wait(pod, "a resize", func(p *v1.Pod) bool { return p.Generation > pod.Generation })
	if got := stubSize(next); got != want || next.Generation != pod.Generation+1 {
		f.t.Fatalf("generation %d has %s, want %s at generation %d", next.Generation, got, want, pod.Generation+1)
	}
	return next
}

func (f *fixture) unchanged(pods ...*v1.Pod) {
	f.t.Helper()
	for _, pod := range pods {
		if now := f.Get(pod); now.Generation != pod.Generation {
			f.t.Errorf("pod %s was resized to %s", pod.Name, stubSize(now))
		}
	}
}

// settings waits until the pod's annotation contains a text. The empty text waits for it to go.
func (f *fixture) settings(pod *v1.Pod, text string) {
	f.t.Helper()
	f.Wait(pod, fmt.Sprintf("settings with %q", text), func(p *v1.Pod) bool {
		value := p.Annotations[autosizeapi.Annotation]
		return strings.Contains(value, text) && (text != "" || value == "")
	})
}

// shows waits until kubectl's output contains a text, with runs of white space as one space.
func (f *fixture) shows(text string, args ...string) {
	f.t.Helper()
	f.Eventually(fmt.Sprintf("%q from kubectl %s", text, args), func() error {
		if out := strings.Join(strings.Fields(f.Kubectl(args...)), " "); !strings.Contains(out, text) {
			return fmt.Errorf("it prints %q", out)
		}
		return nil
	})
}
