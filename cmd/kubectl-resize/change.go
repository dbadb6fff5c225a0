package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// change is the resize of one container, worked out from its pod as it was read.
type change struct {
	pod       *v1.Pod
	container *v1.Container           // in pod
	set       v1.ResourceRequirements // the figures that the patch carries
	after     v1.ResourceRequirements
}

// planChange lays the flags over a container's size. Its error explains what the
// apiserver would refuse.
func planChange(pod *v1.Pod, container string, sizeFlags []sizeFlag) (*change, error) {
	if _, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]; mirror {
		return nil, errors.New("this is a static pod: change its manifest on the node")
	}
	if podutil.IsTerminal(pod.Status.Phase) {
		return nil, fmt.Errorf("the pod has finished (%s)", pod.Status.Phase)
	}
	chosen, err := chooseContainer(pod, container)
	if err != nil {
		return nil, err
	}
	c := &change{pod: pod, container: chosen, after: *chosen.Resources.DeepCopy()}
	// Where the pod has a size of its own, that alone decides its class.
	own := pod.Spec.Resources
	classed := own == nil || len(own.Requests)+len(own.Limits) == 0
	for _, w := range sizeFlags {
		if err := c.apply(w, classed && resources.QOS(pod) == v1.PodQOSGuaranteed); err != nil {
			return nil, err
		}
	}
	if classed {
		err = c.checkClass()
	}
	return c, err
}

func chooseContainer(pod *v1.Pod, name string) (*v1.Container, error) {
	if name == "" {
		if c := podutil.FindContainer(pod, pod.Annotations[defaultContainerAnnotation]); c != nil {
			return c, nil
		}
		if len(pod.Spec.Containers) == 1 {
			return &pod.Spec.Containers[0], nil
		}
	}
	if c := podutil.FindContainer(pod, name); c != nil {
		return c, nil
	}
	var names []string
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		names = append(names, c.Name)
	}
	if name == "" {
		return nil, fmt.Errorf("the pod has several containers; choose one with -c: %s", strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("the pod has no container %q to resize, only %s", name, strings.Join(names, ", "))
}

func (c *change) apply(w sizeFlag, guaranteed bool) error {
	_, requested := c.after.Requests[w.resource]
	// The apiserver makes a missing request equal to the limit.
	if w.request == nil && (guaranteed || !requested) {
		w.request = w.limit
	}
	if w.limit == nil && guaranteed {
		w.limit = w.request
	}
	for _, to := range []*v1.ResourceRequirements{&c.set, &c.after} {
		put(&to.Requests, w.resource, w.request)
		put(&to.Limits, w.resource, w.limit)
	}
	request := c.after.Requests[w.resource]
	if limit, limited := c.after.Limits[w.resource]; limited && request.Cmp(limit) > 0 {
		return fmt.Errorf("the %s request of %s would be %s, above its limit of %s; give both, as --%[1]s REQUEST:LIMIT",
			w.resource, c.container.Name, &request, &limit)
	}
	return nil
}

func put(list *v1.ResourceList, name v1.ResourceName, q *resource.Quantity) {
	if q == nil {
		return
	}
	if *list == nil {
		*list = v1.ResourceList{}
	}
	(*list)[name] = *q
}

func (c *change) checkClass() error {
	resized := &v1.Pod{Spec: *c.pod.Spec.DeepCopy()}
	podutil.FindContainer(resized, c.container.Name).Resources = c.after
	from, to := resources.QOS(c.pod), resources.QOS(resized)
	var advice string
	switch {
	case from == to:
		return nil
	case from == v1.PodQOSBestEffort:
		advice = "a pod made with no request or limit cannot be given one"
	case from == v1.PodQOSGuaranteed:
		advice = "give one figure above 0, which sets both request and limit"
	case to == v1.PodQOSGuaranteed:
		advice = "keep at least one request below its limit"
	default:
		advice = "keep at least one request above 0"
	}
	return fmt.Errorf("the QoS class would change from %s to %s, which the apiserver refuses; %s", from, to, advice)
}

// patch names only what was asked for, so another's change to the rest survives.
// The UID keeps it from a new pod of the same name.
func (c *change) patch() ([]byte, error) {
	var patch struct {
		Metadata struct {
			UID string `json:"uid"`
		} `json:"metadata"`
		Spec map[string][]v1.Container `json:"spec"`
	}
	list := "containers"
	if slices.ContainsFunc(c.pod.Spec.InitContainers, func(i v1.Container) bool { return i.Name == c.container.Name }) {
		list = "initContainers"
	}
	patch.Metadata.UID = string(c.pod.UID)
	patch.Spec = map[string][]v1.Container{list: {{Name: c.container.Name, Resources: c.set}}}
	return json.Marshal(patch)
}

// changed lists the resources whose request or limit is new.
func (c *change) changed() (names []v1.ResourceName) {
	before, after := resources.SizeOf(c.container.Resources), resources.SizeOf(c.after)
	for _, r := range resources.All {
		if !before[r].Same(after[r]) {
			names = append(names, r.Name())
		}
	}
	return names
}

// restarts reports whether the container's resizePolicy has it restart.
func (c *change) restarts() bool {
	return slices.ContainsFunc(c.container.ResizePolicy, func(p v1.ContainerResizePolicy) bool {
		return p.RestartPolicy == v1.RestartContainer && slices.Contains(c.changed(), p.ResourceName)
	})
}

func (c *change) String() string {
	var parts []string
	for _, name := range c.changed() {
		parts = append(parts, fmt.Sprintf("%s %s -> %s", name, spell(c.container.Resources, name), spell(c.after, name)))
	}
	if len(parts) == 0 {
		parts = append(parts, "the spec has that size already")
	}
	if c.restarts() {
		parts = append(parts, "with a restart")
	}
	return c.container.Name + ": " + strings.Join(parts, ", ")
}

// spell writes one resource as REQUEST:LIMIT.
func spell(size v1.ResourceRequirements, name v1.ResourceName) string {
	figure := func(list v1.ResourceList) string {
		if q, ok := list[name]; ok {
			return q.String()
		}
		return "none"
	}
	return figure(size.Requests) + ":" + figure(size.Limits)
}
