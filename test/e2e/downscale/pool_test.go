package downscale_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/test/cluster"
)

const (
	name      = "pool"
	costProbe = `{httpGet: {port: http, path: /cost}, timeoutSeconds: 30}`
	picker    = "resizelet.io/downscale-picker"
	steered   = "DownscaleSteered"
	unsteered = "DownscaleDefaultOrder"
)

// pool is a Deployment or bare ReplicaSet whose pods each serve a directory of dir.
type pool struct {
	*cluster.Env
	t    *testing.T
	dir  string
	bare bool
}

type poolOptions struct {
	replicas      int32
	probe, picker string
	bare          bool
}

func newPool(t *testing.T, o poolOptions) *pool {
	p := &pool{Env: newEnv(t), t: t, bare: o.bare}
	p.dir = p.TempDir()
	labels := map[string]string{"app": name}
	meta, selector := metav1.ObjectMeta{Name: name}, &metav1.LabelSelector{MatchLabels: labels}
	template := v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: server(p.dir, "/www/$HOSTNAME")}
	if o.probe != "" {
		template.Annotations = map[string]string{costapi.Probe: o.probe}
	}
	if o.picker != "" {
		meta.Annotations = map[string]string{picker: o.picker}
	}
	var err error
	if apps := p.Admin.AppsV1(); o.bare {
		_, err = apps.ReplicaSets(p.Namespace).Create(p.Ctx, &appsv1.ReplicaSet{
			ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: &o.replicas, Selector: selector, Template: template},
		}, metav1.CreateOptions{})
	} else {
		_, err = apps.Deployments(p.Namespace).Create(p.Ctx, &appsv1.Deployment{
			ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &o.replicas, Selector: selector, Template: template},
		}, metav1.CreateOptions{})
	}
	p.Must(err)
	// Or it would replace the pods that the harness deletes.
	t.Cleanup(func() { p.Kubectl("delete", p.ref(), "--wait=false") })
	return p
}

func (p *pool) ref() string {
	if p.bare {
		return "replicaset/" + name
	}
	return "deployment/" + name
}

// active returns the pods that are not being deleted, by name.
func (p *pool) active() map[string]*v1.Pod {
	list, err := p.Pods.List(p.Ctx, metav1.ListOptions{LabelSelector: "app=" + name})
	p.Must(err)
	pods := map[string]*v1.Pod{}
	for i, pod := range list.Items {
		if pod.DeletionTimestamp == nil {
			pods[pod.Name] = &list.Items[i]
		}
	}
	return pods
}

// ready waits for exactly n pods, all serving, and returns their names in order.
func (p *pool) ready(n int) []string {
	var pods map[string]*v1.Pod
	p.Eventually(fmt.Sprint(n, " ready pods"), func() error {
		pods = p.active()
		for _, pod := range pods {
			if cluster.Condition(pod, v1.PodReady).Status != v1.ConditionTrue {
				return fmt.Errorf("%s is not ready", pod.Name)
			}
		}
		return unless(len(pods) == n, "there are %d", len(pods))
	})
	for _, pod := range pods {
		listening(p.Env, pod)
	}
	return slices.Sorted(maps.Keys(pods))
}

// price makes each pod dearer than the one before.
func (p *pool) price(pods []string) {
	for i, pod := range pods {
		put(p.Env, p.dir, pod+"/cost", strconv.Itoa(10*(i+1)))
	}
}

// scale goes through the scale subresource, as kubectl scale does.
func (p *pool) scale(replicas int, dryRun ...string) {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: autoscalingv1.ScaleSpec{Replicas: int32(replicas)}}
	update := p.Admin.AppsV1().Deployments(p.Namespace).UpdateScale
	if p.bare {
		update = p.Admin.AppsV1().ReplicaSets(p.Namespace).UpdateScale
	}
	_, err := update(p.Ctx, name, scale, metav1.UpdateOptions{DryRun: dryRun})
	p.Must(err)
}

func (p *pool) patch(format string, args ...any) {
	patch := fmt.Appendf(nil, format, args...)
	var err error
	if apps := p.Admin.AppsV1(); p.bare {
		_, err = apps.ReplicaSets(p.Namespace).Patch(p.Ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	} else {
		_, err = apps.Deployments(p.Namespace).Patch(p.Ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	p.Must(err)
}

func (p *pool) setPicker(text string) {
	p.patch(`{"metadata": {"annotations": {%q: %q}}}`, picker, text)
}

// shrunkTo waits until at most n pods are left, and returns their names in order.
func (p *pool) shrunkTo(n int) (left []string) {
	p.Eventually(fmt.Sprint(n, " pods"), func() error {
		left = slices.Sorted(maps.Keys(p.active()))
		return unless(len(left) <= n, "there are %d", len(left))
	})
	return left
}

func (p *pool) wantLeft(want ...string) {
	p.t.Helper()
	if got := p.shrunkTo(len(want)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		p.t.Fatalf("left are %v, want %v", got, want)
	}
}

// versions changes with any write to a pod that is staying.
func (p *pool) versions() map[string]string {
	versions := map[string]string{}
	for name, pod := range p.active() {
		versions[name] = pod.ResourceVersion
	}
	return versions
}

// cheapestPicker chooses by the costs in the pool's directory, and notes each request.
const cheapestPicker = `#!/bin/sh
read -r question
echo "$question $HTTP_X_KEY" >>/www/asked
pods=${question#*\[\"} IFS=',"'
chosen=$(for pod in ${pods%\"*}; do [ "$pod" ] && { read -r cost </www/$pod/cost; echo "$cost $pod"; }; done | sort -n)
unset IFS
printf 'Content-Type: application/json\r\n\r\n{"chosen_pods": ["stranger"'
printf ', "%.0s%s"' $chosen
echo ']}'
`

const usualPicker = `{http: {service: picker, port: 80, path: /cgi-bin/pick}, timeoutSeconds: 30}`

// startPicker runs a pod behind the Service picker.
func (p *pool) startPicker() {
	put(p.Env, p.dir, "picker/cgi-bin/pick", cheapestPicker)
	pod := cluster.Pod("picker")
	pod.Labels, pod.Spec = map[string]string{"app": "picker"}, server(p.dir, "/www/picker")
	pod.Spec.Containers[0].Resources = cluster.Resources("cpu=100m:") // it forks for each request
	p.service("picker", v1.ServiceSpec{Selector: pod.Labels})
	listening(p.Env, p.Run(pod))
}

func (p *pool) service(name string, spec v1.ServiceSpec) {
	spec.Ports = []v1.ServicePort{{Port: 80, TargetPort: intstr.FromString("http")}}
	_, err := p.Admin.CoreV1().Services(p.Namespace).Create(p.Ctx, &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	p.Must(err)
}
