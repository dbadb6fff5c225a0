package decide

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

// autosizer is an Autosizer with its spec parsed, and its pods.
type autosizer struct {
	*api.Autosizer
	invalid    error // then it selects nothing
	selector   labels.Selector
	target     Ref
	containers map[string]autosizeapi.ContainerSettings

	pods map[*entry]struct{}
}

func newAutosizer(object *api.Autosizer) *autosizer {
	a := &autosizer{Autosizer: object, containers: map[string]autosizeapi.ContainerSettings{}, pods: map[*entry]struct{}{}}
	a.invalid = a.parse()
	return a
}

// parse repeats the checks of the CRD that safety rests on. Only the syntax of labels is new.
func (a *autosizer) parse() (err error) {
	switch ref := a.Spec.TargetRef; {
	case (ref == nil) == (a.Spec.Selector == nil):
		return errors.New("it must have either a selector or a targetRef")
	case ref != nil:
		a.target = Ref{ref.Kind, ref.Name}
	default:
		if a.selector, err = metav1.LabelSelectorAsSelector(a.Spec.Selector); err != nil {
			return fmt.Errorf("selector: %w", err)
		}
	}
	for _, policy := range a.Spec.Containers {
		var settings autosizeapi.ContainerSettings
		least, most := resources.RequestsOf(policy.MinAllowed), resources.RequestsOf(policy.MaxAllowed)
		for _, r := range resources.All {
			if most[r] == 0 {
				continue
			}
			if least[r] > most[r] {
				return fmt.Errorf("container %q: the minAllowed of %s is above its maxAllowed", policy.Name, r)
			}
			*settings.Of(r) = autosizeapi.Bounds{Min: least[r], Max: most[r]}
		}
		if policy.StartupCPU != nil {
			settings.StartupCPU = resources.CPU.AmountOf(*policy.StartupCPU).Value()
		}
		a.containers[policy.Name] = settings
	}
	return nil
}

func (a *autosizer) selects(pod *Pod, owners []Ref) bool {
	switch {
	case a.invalid != nil:
		return false
	case a.selector != nil:
		return a.selector.Matches(pod.labels)
	}
	return slices.Contains(owners, a.target)
}

func (a *autosizer) settingsFor(container string) autosizeapi.ContainerSettings {
	if settings, named := a.containers[container]; named {
		return settings
	}
	return a.containers[api.AnyContainer]
}
