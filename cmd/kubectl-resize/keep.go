package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/resizelet/resizelet/actors/core/api/keepapi"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// kept returns the sizes at which the workload's future pods start.
func (w workload) kept() (keepapi.Sizes, error) {
	sizes, err := keepapi.Parse(w.meta.Annotations)
	return sizes.Current(&w.template.Spec), err
}

// futurePod is what the workload would make now, with the apiserver's default for a request.
func (w workload) futurePod(kept keepapi.Sizes) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: w.template.ObjectMeta, Spec: w.template.Spec}
	sizes := kept.Onto(pod)
	for i, c := range sizes.Containers {
		for _, r := range resources.All {
			if !c.Size[r].Request.Present() {
				sizes.Containers[i].Size[r].Request = c.Size[r].Limit
			}
		}
	}
	return sizes.Onto(pod)
}

func spellKept(sizes keepapi.Sizes) string {
	var parts []string
	for _, s := range sizes {
		parts = append(parts, fmt.Sprintf("%s %s %s", s.Container, s.Resource, spell(s.Kind(), s.Pair(s.Kind()))))
	}
	return strings.Join(parts, ", ")
}

// resizeAndKeep keeps a size only once the running pods have it, so that one which
// no node can give does not leave future pods Pending.
func (c *client) resizeAndKeep(ctx context.Context, o *options, found selection, out *output) (int, error) {
	changes, err := c.plan(ctx, o, found.pods)
	sizes := make([]keepapi.Sizes, len(found.workloads))
	for i := 0; err == nil && i < len(sizes); i++ {
		if sizes[i], err = sizesToKeep(found.workloads[i], o); err == nil && o.dryRun != dryClient {
			err = c.checkWebhook(ctx, o, found.workloads[i].target)
		}
	}
	if err != nil {
		return exitFailed, fmt.Errorf("%w (nothing was changed)", err)
	}
	if status, err := c.applyAll(ctx, o, changes, out); status != exitOK || err != nil || ctx.Err() != nil {
		out.note("The size is not kept, since not every pod has it.")
		return status, err
	}
	for i, w := range found.workloads {
		if err := c.keep(ctx, o, w.target, sizes[i], out); err != nil {
			return exitFailed, fmt.Errorf("keep the size of %s: %w", w.target, err)
		}
	}
	for i, w := range found.workloads {
		if status, err := c.resizeLatecomers(ctx, o, w, sizes[i], out); status != exitOK || err != nil {
			return status, err
		}
	}
	return exitOK, nil
}

// sizesToKeep is the resources that the flags name, as the pods will have them. Where
// pods differ the largest counts, and a workload with no pod goes by its template.
func sizesToKeep(w owned, o *options) (sizes keepapi.Sizes, err error) {
	kept, err := w.kept()
	if err != nil {
		return nil, fmt.Errorf("%s: %w; --forget removes it", w.target, err)
	}
	pods := w.pods
	if len(pods) == 0 {
		pods = []v1.Pod{*w.futurePod(kept)}
	}
	for i := range pods {
		ch, err := planChange(&pods[i], o)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", w.target, err)
		}
		cc := ch.containers[0]
		template := podutil.FindContainer(&v1.Pod{Spec: w.template.Spec}, cc.spec.Name)
		if template == nil {
			return nil, fmt.Errorf("the template of %s has no container %s, so its size cannot be kept", w.target, cc.spec.Name)
		}
		for _, flag := range o.sizeFlags {
			size := keepapi.Size{Container: cc.spec.Name, Resource: flag.resource}
			r := size.Kind()
			pair := resources.SizeOf(cc.after)[r]
			if at := slices.IndexFunc(sizes, sameResource(size)); at >= 0 {
				pair = pair.Max(sizes[at].Pair(r))
			}
			size.Figures, size.Template = keepapi.FiguresOf(r, pair), keepapi.FiguresOf(r, resources.SizeOf(template.Resources)[r])
			sizes = append(slices.DeleteFunc(sizes, sameResource(size)), size)
		}
	}
	return sizes, nil
}

func sameResource(a keepapi.Size) func(keepapi.Size) bool {
	return func(b keepapi.Size) bool { return a.Container == b.Container && a.Resource == b.Resource }
}

// annotate sets or removes the annotation, on the given version of the workload or on any.
func (c *client) annotate(ctx context.Context, t target, version string, value *string, options metav1.PatchOptions) (map[string]string, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = version, map[string]*string{keepapi.Annotation: value}
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.patchWorkload(ctx, t, body, options)
}

// checkWebhook sends an annotation with no sizes as a dry run. The webhook removes such a one.
func (c *client) checkWebhook(ctx context.Context, o *options, t target) error {
	options := o.patchOptions()
	options.DryRun = []string{metav1.DryRunAll}
	annotations, err := c.annotate(ctx, t, "", new("[]"), options)
	if _, left := annotations[keepapi.Annotation]; left {
		return fmt.Errorf("--keep needs `resizelet-webhook --serve keep`, which is not installed or does not answer for %s", t)
	}
	return err
}

func (c *client) keep(ctx context.Context, o *options, t target, sizes keepapi.Sizes, out *output) error {
	start, outcome := time.Now(), done
	if o.dryRun != forReal {
		outcome = possible
	}
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		w, err := c.workload(ctx, t)
		if err != nil {
			return err
		}
		if len(sizes.Current(&w.template.Spec)) < len(sizes) {
			return errors.New("the template's resources have been edited meanwhile")
		}
		all, err := w.kept()
		if err != nil || o.dryRun == dryClient {
			return err
		}
		for _, size := range sizes {
			all = append(slices.DeleteFunc(all, sameResource(size)), size)
		}
		_, err = c.annotate(ctx, t, w.meta.ResourceVersion, new(all.String()), o.patchOptions())
		return err
	})
	if err == nil {
		out.result("", result{answer: answer{outcome: outcome}, target: t, took: since(start), what: "future pods start at " + spellKept(sizes)})
	}
	return err
}

// resizeLatecomers is for pods that were made after the others were listed, and before the size was kept.
func (c *client) resizeLatecomers(ctx context.Context, o *options, w owned, sizes keepapi.Sizes, out *output) (int, error) {
	if o.dryRun != forReal {
		return exitOK, nil
	}
	pods, err := c.podsOf(ctx, w.workload)
	if err != nil {
		return exitFailed, err
	}
	var changes []*change
	for i := range pods {
		pod := &pods[i]
		if slices.ContainsFunc(w.pods, func(known v1.Pod) bool { return known.UID == pod.UID }) {
			continue
		}
		ch := &change{pod: pod}
		for i, kept := range sizes.Onto(pod).Containers {
			if spec := resources.Spec(pod, i); !kept.Size.Same(resources.SizeOf(spec.Resources)) {
				cc := newContainerChange(pod, spec)
				cc.set, cc.after = kept.Size.Onto(v1.ResourceRequirements{}), kept.Size.Onto(spec.Resources)
				ch.containers = append(ch.containers, cc)
			}
		}
		if len(ch.containers) > 0 {
			changes = append(changes, ch)
		}
	}
	return c.applyAll(ctx, o, changes, out)
}

// forget leaves the running pods as they are.
func (c *client) forget(ctx context.Context, o *options, out *output) error {
	for _, t := range o.targets {
		start, outcome := time.Now(), done
		if o.dryRun != forReal {
			outcome = possible
		}
		if o.dryRun != dryClient {
			if _, err := c.annotate(ctx, t, "", nil, o.patchOptions()); err != nil {
				return err
			}
		}
		out.result("", result{answer: answer{outcome: outcome}, target: t, took: since(start), what: "future pods start at the template's size"})
	}
	return nil
}
