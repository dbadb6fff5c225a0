// Package keepapi is the annotation in which a workload keeps the size of its future
// pods. kubectl resize writes it, and resizelet-webhook applies it.
package keepapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	strictjson "sigs.k8s.io/json"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// Annotation is on the workload and not in its template, whose change would be a rollout.
const Annotation = "resizelet.io/kept-size"

const maxLength = 16 << 10

// Parsing a quantity such as 1e999999999 would take minutes.
var longExponent = regexp.MustCompile(`(?i)"(request|limit)"\s*:[^,}]*[0-9.+-]e[-+]?[0-9]{3}`)

// Sizes is the annotation's value.
type Sizes []Size

// Size is one resource of one container.
type Size struct {
	Container string          `json:"container"`
	Resource  v1.ResourceName `json:"resource"`
	Figures
	// Template is what the template had when the size was kept. Once it has
	// anything else, the template counts again.
	Template Figures `json:"template"`
}

// Figures are a request and a limit, either of which may be absent.
type Figures struct {
	Request *resource.Quantity `json:"request,omitempty"`
	Limit   *resource.Quantity `json:"limit,omitempty"`
}

// FiguresOf is the inverse of Figures.Pair.
func FiguresOf(r resources.Resource, pair resources.RequestLimit) (f Figures) {
	if pair.Request.Present() {
		f.Request = new(r.Quantity(pair.Request))
	}
	if pair.Limit.Present() {
		f.Limit = new(r.Quantity(pair.Limit))
	}
	return f
}

// Pair converts the figures.
func (f Figures) Pair(r resources.Resource) (pair resources.RequestLimit) {
	if f.Request != nil {
		pair.Request = r.AmountOf(*f.Request)
	}
	if f.Limit != nil {
		pair.Limit = r.AmountOf(*f.Limit)
	}
	return pair
}

// Kind is the size's resource.
func (s Size) Kind() resources.Resource {
	if s.Resource == v1.ResourceCPU {
		return resources.CPU
	}
	return resources.Memory
}

// Parse reads a workload's annotations. One that keeps nothing has no sizes.
func Parse(annotations map[string]string) (Sizes, error) {
	text, ok := annotations[Annotation]
	switch {
	case !ok:
		return nil, nil
	case len(text) > maxLength:
		return nil, fmt.Errorf("the annotation %s is longer than %d KiB", Annotation, maxLength>>10)
	case strings.Contains(text, `\`):
		return nil, fmt.Errorf("the annotation %s has a backslash, which no name or figure has", Annotation)
	case longExponent.MatchString(text):
		return nil, fmt.Errorf("the annotation %s has a figure that is out of range", Annotation)
	}
	var sizes Sizes
	unknown, err := strictjson.UnmarshalStrict([]byte(text), &sizes)
	if err == nil && len(unknown) > 0 {
		err = unknown[0]
	}
	for i := 0; err == nil && i < len(sizes); i++ {
		err = sizes[i].check()
	}
	if err != nil {
		return nil, fmt.Errorf("read the annotation %s: %w", Annotation, err)
	}
	return sizes, nil
}

func (s Size) check() error {
	switch pair := s.Pair(s.Kind()); {
	case s.Resource != v1.ResourceCPU && s.Resource != v1.ResourceMemory:
		return fmt.Errorf("the resource %q is neither cpu nor memory", s.Resource)
	case s.Request != nil && s.Request.Sign() < 0 || s.Limit != nil && s.Limit.Sign() <= 0:
		return fmt.Errorf("the %s of %q has a negative request, or a limit that is not above 0", s.Resource, s.Container)
	case pair.Request.Value() > pair.Bound():
		return fmt.Errorf("the %s request of %q is above its limit", s.Resource, s.Container)
	}
	return nil
}

// String is the annotation's text.
func (s Sizes) String() string {
	text, _ := json.Marshal(s) // these types always encode
	return string(text)
}

// Current returns the sizes that no edit of the template has overtaken.
func (s Sizes) Current(template *v1.PodSpec) (current Sizes) {
	for _, size := range s {
		r := size.Kind()
		if c := podutil.FindContainer(&v1.Pod{Spec: *template}, size.Container); c != nil && resources.SizeOf(c.Resources)[r].Same(size.Template.Pair(r)) {
			current = append(current, size)
		}
	}
	return current
}

// Onto returns the pod's sizes with the kept ones in their place. A figure that is
// not kept stays, such as a limit that a LimitRange has added.
func (s Sizes) Onto(pod *v1.Pod) resources.Pod {
	sizes := resources.Of(pod)
	for _, size := range s {
		for i, c := range sizes.Containers {
			if r := size.Kind(); c.Name == size.Container {
				kept := size.Pair(r)
				sizes.Containers[i].Size[r] = resources.RequestLimit{Request: cmp.Or(kept.Request, c.Size[r].Request), Limit: cmp.Or(kept.Limit, c.Size[r].Limit)}
			}
		}
	}
	return sizes
}
