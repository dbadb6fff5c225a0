package keep

import (
	"encoding/json"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/keepapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// resize gives a new pod its workload's kept sizes. They are checked against the
// template again, which may have been edited while the webhook was away.
func resize(pod *v1.Pod, w *workload) (server.Patch, error) {
	kept, err := keepapi.Parse(w.Meta.Annotations)
	if kept = kept.Current(&w.Spec.Template.Spec); len(kept) == 0 {
		return nil, err
	}
	sizes := kept.Onto(pod)
	if err := checkFit(sizes); err != nil {
		return nil, err
	}
	return append(server.ResourceLists(pod), server.Resize(resources.Of(pod), sizes)...), nil
}

// checkFit finds what the apiserver would refuse, which would leave the workload with no new pod.
func checkFit(sizes resources.Pod) error {
	sum := resources.Pod{Containers: sizes.Containers}.Total()
	for _, r := range resources.All {
		level := sizes.PodLevel[r]
		fits := sum[r].Request.Value() <= level.Bound() && (!level.Request.Present() || sum[r].Request.Value() <= level.Request.Value())
		for _, c := range sizes.Containers {
			if c.Size[r].Request.Value() > c.Size[r].Bound() {
				return fmt.Errorf("the kept %s of container %s would leave its request above its limit", r, c.Name)
			}
			fits = fits && c.Size[r].Limit.Value() <= level.Bound()
		}
		if !fits {
			return fmt.Errorf("the kept %s does not fit the pod's spec.resources", r)
		}
	}
	return nil
}

// reviewWorkload drops the sizes that the template has overtaken, so that a later edit
// back does not revive them. It removes an annotation that has no sizes, by which
// kubectl resize knows that the webhook is there.
func reviewWorkload(request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	var w, old workload
	if err := json.Unmarshal(request.Object.Raw, &w); err != nil {
		return nil, fmt.Errorf("decode object: %w", err)
	}
	if request.Operation == admissionv1.Update {
		if err := json.Unmarshal(request.OldObject.Raw, &old); err != nil {
			return nil, fmt.Errorf("decode oldObject: %w", err)
		}
	}
	text, annotated := w.Meta.Annotations[keepapi.Annotation]
	before, wasAnnotated := old.Meta.Annotations[keepapi.Annotation]
	kept, err := keepapi.Parse(w.Meta.Annotations)
	switch {
	case !annotated:
		return server.Allow(), nil
	case err != nil && wasAnnotated && text == before: // the request is about something else
		return server.Allow("resizelet: " + err.Error()), nil
	case err != nil:
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid, Message: err.Error()}}, nil
	}
	var patch server.Patch
	current := kept.Current(&w.Spec.Template.Spec)
	if len(current) == 0 {
		patch = server.RemoveAnnotation(keepapi.Annotation)
	} else if len(current) < len(kept) {
		patch = server.Annotate(w.Meta.Annotations, map[string]string{keepapi.Annotation: current.String()})
	}
	var warnings []string
	for _, size := range kept {
		if len(keepapi.Sizes{size}.Current(&w.Spec.Template.Spec)) == 0 {
			warnings = append(warnings, fmt.Sprintf("resizelet: the kept %s of container %q is dropped, since the template's has changed", size.Resource, size.Container))
		}
	}
	return server.Mutate(patch, warnings...), nil
}
