package sim

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
)

const mebi = 1 << 20

// The amounts are few, so that reverts and ties are common, and some are spelled
// so that the kernel must round them. Each list ascends.
var amounts = [...][]resources.Amount{
	resources.CPU:    parse(resources.CPU, "1m", "5m", "100m", "0.25", "333m", "500m", "1", "1500m", "5"),
	resources.Memory: parse(resources.Memory, "32Mi", "64Mi", "100000001", "128Mi", "200M", "0.3Gi", "512Mi", "700Mi", "3Gi"),
}

func parse(r resources.Resource, texts ...string) (all []resources.Amount) {
	for _, text := range texts {
		all = append(all, r.AmountOf(resource.MustParse(text)))
	}
	return all
}

// newSpec makes up a pod that the apiserver would take.
func (w *world) newSpec() *v1.Pod {
	pod := &v1.Pod{}
	spec := &pod.Spec
	spec.RestartPolicy = pick(w, v1.RestartPolicyAlways, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
	spec.TerminationGracePeriodSeconds = new(pick[int64](w, 0, 2, 5))
	spec.Priority = new(pick[int32](w, 0, 0, 0, 0, 10, 10, 10, criticalPriority))
	for i := range pick(w, 0, 0, 0, 1, 1, 2) {
		c := w.newContainer(fmt.Sprint("init", i), spec, w.chance(60))
		if c.ResizePolicy != nil || c.Lifecycle != nil || c.ReadinessProbe != nil || w.chance(20) {
			c.Name, c.RestartPolicy = fmt.Sprint("side", i), new(v1.ContainerRestartPolicyAlways)
		}
		if c.RestartPolicy == nil {
			w.ownPolicy(&c, v1.ContainerRestartPolicyOnFailure)
		}
		spec.InitContainers = append(spec.InitContainers, c)
	}
	for i := range pick(w, 1, 1, 2, 2, 3) {
		c := w.newContainer(string(rune('a'+i)), spec, true)
		w.ownPolicy(&c, v1.ContainerRestartPolicyOnFailure, v1.ContainerRestartPolicyAlways)
		spec.Containers = append(spec.Containers, c)
	}
	if w.chance(15) {
		addRestartAllRule(pod, w.rand.IntN(len(spec.InitContainers)+len(spec.Containers)))
	}
	if w.chance(10) {
		spec.Overhead = v1.ResourceList{v1.ResourceCPU: resource.MustParse("10m"), v1.ResourceMemory: resource.MustParse("8Mi")}
	}
	if w.chance(30) {
		addSizedVolume(spec)
	}
	if w.chance(10) {
		pod.Annotations = map[string]string{resize.PatienceAnnotation: (3 * time.Second).String()}
	}

	if w.chance(10) {
		pod.Annotations = map[string]string{"kubernetes.io/config.source": "file"}
	}

	pod.Status.QOSClass = pick(w, v1.PodQOSBurstable, v1.PodQOSBurstable, v1.PodQOSGuaranteed)
	if w.assigner != nil && w.chance(50) {
		pod.Status.QOSClass = v1.PodQOSGuaranteed
	}
	all := resources.Of(pod)
	for i := range all.Containers {
		for _, r := range resources.All {
			all.Containers[i].Size[r] = w.newRequestLimit(pod, r, 6, w.chance(85))
		}
	}
	if pod.Status.QOSClass == v1.PodQOSBurstable && w.chance(15) {
		spec.Resources = &v1.ResourceRequirements{}
		w.fitPodLevel(&all)
	}
	pod = all.Onto(pod)
	w.askForDevices(pod)
	return pod
}

// addSizedVolume gives a pod a volume that follows its size.
func addSizedVolume(spec *v1.PodSpec) {
	spec.Volumes = []v1.Volume{{Name: "sized", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}}}
	spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "sized", MountPath: "/sized"}}
}

// ruledExit is the exit code after which a container's restart rule runs it again.
const ruledExit = 1

// ownPolicy may give a container one of these restart policies, or Never, and a rule.
func (w *world) ownPolicy(c *v1.Container, policies ...v1.ContainerRestartPolicy) {
	if !w.chance(20) {
		return
	}
	c.RestartPolicy = new(pick(w, append(policies, v1.ContainerRestartPolicyNever)...))
	if w.chance(30) {
		c.RestartPolicyRules = []v1.ContainerRestartRule{{
			Action:    v1.ContainerRestartRuleActionRestart,
			ExitCodes: &v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{ruledExit}},
		}}
	}
}

const criticalPriority = 2_000_000_000

func critical(pod *v1.Pod) bool { return podutil.IsCritical(pod) }

func (w *world) newContainer(name string, spec *v1.PodSpec, lasting bool) v1.Container {
	c := v1.Container{Name: name, Image: "image"}
	if !lasting {
		return c
	}
	for _, r := range resources.All {
		if spec.RestartPolicy != v1.RestartPolicyNever && w.chance(25) {
			c.ResizePolicy = append(c.ResizePolicy, v1.ContainerResizePolicy{ResourceName: r.Name(), RestartPolicy: v1.RestartContainer})
		}
	}
	if w.chance(20) {
		c.ReadinessProbe, c.LivenessProbe = &v1.Probe{}, &v1.Probe{}
		if w.chance(50) {
			c.StartupProbe = &v1.Probe{}
		}
	}
	if w.chance(25) {
		c.Env = append(c.Env, resizeHook)
	}
	if w.chance(15) {
		c.Lifecycle = pick(w, &v1.Lifecycle{PreStop: &v1.LifecycleHandler{}}, &v1.Lifecycle{PostStart: &v1.LifecycleHandler{}})
	}
	return c
}

// newRequestLimit draws a request from the n smallest amounts, and a limit to go with it.
func (w *world) newRequestLimit(pod *v1.Pod, r resources.Resource, n int, limited bool) resources.RequestLimit {
	i := w.rand.IntN(n)
	pair := resources.RequestLimit{Request: amounts[r][i]}
	switch {
	case pod.Status.QOSClass == v1.PodQOSGuaranteed:
		if w.assigner != nil && r == resources.CPU {
			pair.Request = pick(w, pinnedAmounts[:min(n-1, len(pinnedAmounts))]...)
		}
		pair.Limit = pair.Request
	case limited:
		pair.Limit = amounts[r][min(i+w.rand.IntN(3), len(amounts[r])-1)]
	}
	return pair
}

// fitPodLevel draws pod-level resources that hold the containers'.
func (w *world) fitPodLevel(all *resources.Pod) {
	bare := resources.Pod{Containers: all.Containers}
	for _, r := range resources.All {
		request := bare.Total()[r].Request.Value() + pick(w, 0, amounts[r][2].Value())
		limit := request + pick(w, 0, amounts[r][3].Value())
		for _, c := range all.Containers {
			limit = max(limit, c.Size[r].Limit.Value())
		}
		all.PodLevel[r] = resources.RequestLimit{Request: resources.Exactly(request), Limit: resources.Exactly(limit)}
	}
}

// newSizes draws a resize. As in the API, a limit can be added and not removed.
func (w *world) newSizes(pod *v1.Pod) resources.Pod {
	all := resources.Of(pod)
	for range pick(w, 1, 1, 2, 4) {
		size, r := &all.Containers[w.rand.IntN(len(all.Containers))].Size, pick(w, resources.CPU, resources.Memory)
		size[r] = w.newRequestLimit(pod, r, len(amounts[r])-pick(w, 0, 1, 1), size[r].Limit.Present() || w.chance(30))
	}
	if n := len(all.Containers); n > 1 && w.chance(15) { // one takes what another gives
		a, b := &all.Containers[n-1].Size, &all.Containers[n-2].Size
		if r := pick(w, resources.CPU, resources.Memory); a[r].Limit.Present() == b[r].Limit.Present() {
			a[r], b[r] = b[r], a[r]
		}
	}
	if pod.Spec.Resources != nil {
		w.fitPodLevel(&all)
	}
	return all
}

func restartsOn(c *v1.Container, r resources.Resource) bool {
	for _, policy := range c.ResizePolicy {
		if policy.ResourceName == r.Name() {
			return policy.RestartPolicy == v1.RestartContainer
		}
	}
	return false
}
