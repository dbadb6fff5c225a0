package check

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/cri/podspec"
)

// ofPod is false for a sandbox that no node agent made.
func ofPod(s *runtimeapi.PodSandbox) bool { return podspec.OwnerOf(s.GetLabels()).UID != "" }

func (c *checker) pods(ctx context.Context, core *apiclient.Client, node *v1.Node) {
	list, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String()})
	if err != nil {
		c.add(Stop, "pods", "cannot list them: %v", err)
		return
	}
	volumes := volume.New(volume.Options{
		Layout: c.cfg.Layout, NodeName: node.Name, NodeLabels: func() map[string]string { return node.Labels },
		Objects: objects.New(objects.Options{API: core, Log: slog.New(slog.DiscardHandler)}),
	})
	before, live := len(c.Report), 0
	for i := range list.Items {
		if pod := &list.Items[i]; pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed {
			live++
			c.pod(ctx, pod, volumes)
		}
	}
	c.strays(ctx, list.Items)
	if len(c.Report) == before {
		c.add(OK, "pods", "%d, and none uses anything unsupported", live)
	}
}

func (c *checker) pod(ctx context.Context, pod *v1.Pod, volumes *volume.Manager) {
	lacking := admit.Unsupported(pod)
	for _, err := range volumes.CheckClaims(ctx, pod) {
		if unsupported, ok := errors.AsType[*volume.UnsupportedError](err); ok {
			lacking = append(lacking, unsupported.Field)
		} else if pod.Status.Phase == v1.PodRunning { // one that waits for its claim does so under either agent
			c.add(Force, "pods", "%s/%s: cannot tell whether its volume is supported: %v", pod.Namespace, pod.Name, err)
		}
	}
	if len(lacking) > 0 {
		c.add(Force, "pods", "%s/%s uses %s", pod.Namespace, pod.Name, strings.Join(lacking, ", "))
	}
}

// strays finds the running pods that the daemon would stop, as it would if its
// flags named another node or another directory of manifests than the kubelet's.
func (c *checker) strays(ctx context.Context, bound []v1.Pod) {
	served, err := c.cfg.Static.URL.Pods(ctx, c.cfg.Node.Name)
	if err != nil {
		c.add(Force, "pods", "cannot read staticPodURL: %v", err)
	}
	manifests := static.Names(c.cfg.Static.Path, c.cfg.Node.Name)
	for _, s := range c.sandboxes {
		owner := podspec.OwnerOf(s.GetLabels())
		name := types.NamespacedName{Namespace: owner.Namespace, Name: owner.Name}
		switch {
		case !ofPod(s):
		case static.Source(s) == podutil.SourceURL:
			if !slices.ContainsFunc(served, func(pod *v1.Pod) bool { return podutil.Name(pod) == name.String() }) {
				c.add(Stop, "pods", "%s is a static pod from a URL, and staticPodURL does not give it to resizelet", name)
			}
		case static.Source(s) == podutil.SourceFile:
			if !slices.Contains(manifests, name) {
				c.add(Stop, "pods", "%s would be stopped: it is a static pod, and staticPodPath (%q) has no manifest for it that resizelet can read", name, c.cfg.Static.Path)
			}
		case !slices.ContainsFunc(bound, func(pod v1.Pod) bool { return pod.UID == owner.UID }):
			c.add(Force, "pods", "%s would be stopped: it runs here, but the API has no such pod on this node", name)
		}
	}
}
