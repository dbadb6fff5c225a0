package autosize

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// firstSizeAnnotation tells what admission has changed. A pod has no UID yet for an event.
const firstSizeAnnotation = "resizelet.io/first-size"

// Review gives a new pod its first size. It refuses none.
func (c *controller) Review(_ context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	if request.Operation != admissionv1.Create || request.Resource.Resource != "pods" || request.SubResource != "" || c.Ready() != nil {
		return server.Allow(), nil
	}
	var object v1.Pod
	if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
		return nil, fmt.Errorf("decode the pod: %w", err)
	}
	object.Namespace, object.Status = request.Namespace, v1.PodStatus{} // the apiserver does the same, later
	pod := decide.PodOf(&object)
	var annotations decide.Annotations
	var resize decide.Resize
	c.with(func(cluster *decide.Cluster) { annotations, resize = cluster.FirstSize(pod) })

	set := annotations.ByKey()
	var changes []string
	for _, change := range resize {
		changes = append(changes, change.String())
	}
	set[firstSizeAnnotation] = strings.Join(changes, "; ")
	maps.DeleteFunc(set, func(_, value string) bool { return value == "" })
	if len(resize) > 0 && (request.DryRun == nil || !*request.DryRun) {
		c.metrics.firstSizes.Inc()
	}
	return server.Mutate(slices.Concat(server.Annotate(object.Annotations, set), server.Resize(pod.Sizes, resize.Onto(pod)))), nil
}
