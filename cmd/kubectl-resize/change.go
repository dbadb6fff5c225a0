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

// change is what is asked of one pod, worked out from the pod as it was read.
type change struct {
	pod        *v1.Pod
	containers []*containerChange
	claims     []claimChange
}

// containerChange is the resize of one container.
type containerChange struct {
	spec    *v1.Container // in the pod
	inForce v1.ResourceRequirements
	set     v1.ResourceRequirements // the figures that the patch carries
	after   v1.ResourceRequirements
}

// planChange lays the flags over a pod's size. Its error explains what the
// apiserver would refuse.
func planChange(pod *v1.Pod, o *options) (*change, error) {
	if _, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]; mirror {
		return nil, errors.New("this is a static pod: change its manifest on the node")
	}
	if podutil.IsTerminal(pod.Status.Phase) {
		return nil, fmt.Errorf("the pod has finished (%s)", pod.Status.Phase)
	}
	c := &change{pod: pod}
	switch {
	case o.undo:
		return c, c.planUndo(o.container)
	case len(o.sizeFlags) > 0:
		return c, c.planSizes(o.container, o.sizeFlags)
	}
	return c, nil
}

func newContainerChange(pod *v1.Pod, spec *v1.Container) *containerChange {
	return &containerChange{spec: spec, inForce: sizeInForce(pod, spec).Onto(spec.Resources), after: *spec.Resources.DeepCopy()}
}

// sizeInForce is not the spec's after a resize that was not granted or has failed.
// For a container that does not run, it is the size at which it would start.
func sizeInForce(pod *v1.Pod, c *v1.Container) resources.Size {
	spec, status := resources.SizeOf(c.Resources), containerStatus(pod, c.Name)
	switch {
	case status.Resources != nil:
		return resources.SizeOf(*status.Resources).Only(spec) // less a limit that is the pod's
	case len(status.AllocatedResources) > 0:
		return resources.SizeOf(v1.ResourceRequirements{Requests: status.AllocatedResources, Limits: c.Resources.Limits})
	}
	return spec
}

func (c *change) planSizes(container string, sizeFlags []sizeFlag) error {
	chosen, err := chooseContainer(c.pod, container)
	if err != nil {
		return err
	}
	cc := newContainerChange(c.pod, chosen)
	c.containers = append(c.containers, cc)
	// Where the pod has a size of its own, that alone decides its class.
	own := c.pod.Spec.Resources
	classed := own == nil || len(own.Requests)+len(own.Limits) == 0
	for _, w := range sizeFlags {
		if err := cc.apply(w, classed && resources.QOS(c.pod) == v1.PodQOSGuaranteed); err != nil {
			return err
		}
	}
	if classed {
		return checkClass(c.pod, cc)
	}
	return nil
}

// planUndo returns one container, or all, to the size in force. The apiserver lets no
// resize remove a figure, so a request that is not in force becomes 0 and such a limit stays.
func (c *change) planUndo(container string) error {
	if container != "" {
		if _, err := chooseContainer(c.pod, container); err != nil {
			return err
		}
	}
	for spec := range podutil.Containers(c.pod) {
		if container != "" && container != spec.Name {
			continue
		}
		cc := newContainerChange(c.pod, spec)
		for _, name := range differing(spec.Resources, cc.inForce) {
			var limit *resource.Quantity
			if q, limited := cc.inForce.Limits[name]; limited {
				limit = &q
			}
			cc.put(name, new(cc.inForce.Requests[name]), limit)
		}
		if cc.set.Requests != nil {
			c.containers = append(c.containers, cc)
		}
	}
	return nil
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

func (c *containerChange) apply(w sizeFlag, guaranteed bool) error {
	request, limit, err := w.resolve(c.inForce)
	if err != nil {
		return fmt.Errorf("container %s: %w", c.spec.Name, err)
	}
	// The apiserver makes a missing request equal to the limit.
	if _, requested := c.after.Requests[w.resource]; request == nil && (guaranteed || !requested) {
		request = limit
	}
	if limit == nil && guaranteed {
		limit = request
	}
	c.put(w.resource, request, limit)
	requested := c.after.Requests[w.resource]
	if most, limited := c.after.Limits[w.resource]; limited && requested.Cmp(most) > 0 {
		return fmt.Errorf("the %s request of %s would be %s, above its limit of %s; give both, as --%[1]s REQUEST:LIMIT",
			w.resource, c.spec.Name, &requested, &most)
	}
	return nil
}

func (c *containerChange) put(name v1.ResourceName, request, limit *resource.Quantity) {
	for _, to := range []*v1.ResourceRequirements{&c.set, &c.after} {
		put(&to.Requests, name, request)
		put(&to.Limits, name, limit)
	}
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

func checkClass(pod *v1.Pod, c *containerChange) error {
	resized := &v1.Pod{Spec: *pod.Spec.DeepCopy()}
	podutil.FindContainer(resized, c.spec.Name).Resources = c.after
	from, to := resources.QOS(pod), resources.QOS(resized)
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
	patch.Metadata.UID = string(c.pod.UID)
	patch.Spec = map[string][]v1.Container{}
	for _, cc := range c.containers {
		list := "containers"
		if slices.ContainsFunc(c.pod.Spec.InitContainers, func(i v1.Container) bool { return i.Name == cc.spec.Name }) {
			list = "initContainers"
		}
		patch.Spec[list] = append(patch.Spec[list], v1.Container{Name: cc.spec.Name, Resources: cc.set})
	}
	return json.Marshal(patch)
}

// differing lists the resources whose request or limit is not the same in two sizes.
func differing(a, b v1.ResourceRequirements) (names []v1.ResourceName) {
	for _, r := range resources.All {
		if !resources.SizeOf(a)[r].Same(resources.SizeOf(b)[r]) {
			names = append(names, r.Name())
		}
	}
	return names
}

// restarts reports whether the container's resizePolicy has it restart.
func (c *containerChange) restarts() bool {
	return slices.ContainsFunc(c.spec.ResizePolicy, func(p v1.ContainerResizePolicy) bool {
		return p.RestartPolicy == v1.RestartContainer && slices.Contains(differing(c.inForce, c.after), p.ResourceName)
	})
}

func (c *change) restarts() bool {
	return slices.ContainsFunc(c.containers, (*containerChange).restarts)
}

// touches reports whether the patch names a container's resource.
func (c *change) touches(container string, name v1.ResourceName) bool {
	return slices.ContainsFunc(c.containers, func(cc *containerChange) bool {
		_, request := cc.set.Requests[name]
		_, limit := cc.set.Limits[name]
		return cc.spec.Name == container && (request || limit)
	})
}
