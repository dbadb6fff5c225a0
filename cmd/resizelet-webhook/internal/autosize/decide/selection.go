package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

// Exclusion is why a selected pod, or a part of it, is left alone.
type Exclusion struct{ Reason, Message string }

// Scaler is a VPA or an HPA, by what it claims of its target's pods.
type Scaler struct {
	Target Ref
	// Sizes is whether it changes the pods' sizes.
	Sizes bool
	// Reads are the requests that its utilisation targets are shares of.
	Reads []Request
}

// Request is that of one container, or of api.AnyContainer.
type Request struct {
	Container string
	Resource  v1.ResourceName
}

// selection is how a pod stands to the Autosizers of its namespace.
type selection struct {
	owners []Ref
	by     []*autosizer // those that select it, by name
	// settings has no containers if the pod is left alone.
	settings  autosizeapi.Settings
	exclusion Exclusion
}

func (s *selection) sized() bool { return len(s.settings.Containers) > 0 }

func (n *namespace) selectionOf(pod *Pod) selection {
	s := selection{owners: n.ownersOf(pod)}
	for _, a := range n.autosizers {
		if a.selects(pod, s.owners) {
			s.by = append(s.by, a)
		}
	}
	slices.SortFunc(s.by, func(a, b *autosizer) int { return cmp.Compare(a.Name, b.Name) })
	switch {
	case len(s.by) > 1:
		s.exclusion = Exclusion{"TwoAutosizers", fmt.Sprintf("the Autosizers %s and %s both select it", s.by[0].Name, s.by[1].Name)}
	case len(s.by) == 1 && pod.fixed != Exclusion{}:
		s.exclusion = pod.fixed
	case len(s.by) == 1:
		s.settle(pod, n.scalersOf(s.owners))
	}
	return s
}

func (n *namespace) scalersOf(owners []Ref) map[Ref]Scaler {
	found := map[Ref]Scaler{}
	for name, scaler := range n.scalers {
		if slices.Contains(owners, scaler.Target) {
			found[name] = scaler
		}
	}
	return found
}

// settle works out the settings of a pod that one Autosizer selects.
func (s *selection) settle(pod *Pod, scalers map[Ref]Scaler) {
	names := slices.SortedFunc(maps.Keys(scalers), func(a, b Ref) int { return strings.Compare(a.String(), b.String()) })
	if i := slices.IndexFunc(names, func(name Ref) bool { return scalers[name].Sizes }); i >= 0 {
		s.exclusion = Exclusion{names[i].Kind, fmt.Sprintf("%s sizes it", names[i])}
		return
	}
	a := s.by[0]
	s.settings = autosizeapi.Settings{Autosizer: a.Name, Mode: a.Spec.Mode, Containers: map[string]autosizeapi.ContainerSettings{}}
	for _, c := range pod.Sizes.Containers {
		settings := a.settingsFor(c.Name)
		if c.Role == resources.Init || settings == (autosizeapi.ContainerSettings{}) {
			continue
		}
		for _, r := range resources.All {
			i := slices.IndexFunc(names, func(name Ref) bool {
				return slices.Contains(scalers[name].Reads, Request{c.Name, r.Name()}) || slices.Contains(scalers[name].Reads, Request{api.AnyContainer, r.Name()})
			})
			if i >= 0 && moves(settings, r) {
				settings.Of(r).KeepRequest = true
				s.exclusion = Exclusion{names[i].Kind, fmt.Sprintf("the %s request stays as it is, since a utilisation target of %s reads it", r, names[i])}
			}
		}
		s.settings.Containers[c.Name] = settings
	}
	if !s.sized() {
		s.exclusion = Exclusion{"NoContainers", "none of its containers has a maxAllowed or a startupCPU"}
	}
}

// moves reports whether the settings let a resource change at all.
func moves(settings autosizeapi.ContainerSettings, r resources.Resource) bool {
	return settings.Of(r).Max != 0 || r == resources.CPU && settings.StartupCPU != 0
}
