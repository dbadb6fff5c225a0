package autosizeapi

import (
	"fmt"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// Annotation holds a selected pod's Settings. The controller removes it from a pod
// that it leaves alone, and the node then removes its condition.
const Annotation = "resizelet.io/autosizer"

// Mode says whether sizes are changed.
type Mode string

const (
	Auto Mode = "Auto"
	// Recommend has the node report usage and targets. It reports no need, and never brakes.
	Recommend Mode = "Recommend"
)

// Settings is an Autosizer as it applies to one pod.
type Settings struct {
	// Autosizer is its name, in the pod's namespace.
	Autosizer string `json:"autosizer"`
	Mode      Mode   `json:"mode"`
	// Containers has the regular containers and sidecars that are sized, by their own names.
	Containers map[string]ContainerSettings `json:"containers"`
	// Refused says why the last need for more of a resource was not put in the spec. The
	// node lifts its brake, and goes on reporting the need. The controller tries again,
	// and clears this when a patch passes or the need has gone.
	Refused ByResource[string] `json:"refused,omitzero"`
}

type ContainerSettings struct {
	ByResource[Bounds]
	// StartupCPU applies from each start until the container is ready; zero if none does.
	StartupCPU int64 `json:"startupCPU,omitempty"`
}

// Bounds holds for the request and the limit. A resource with no Max is left alone.
type Bounds struct {
	Min int64 `json:"min,omitempty"`
	Max int64 `json:"max,omitempty"`
	// KeepRequest is set if an HPA reads the request. Only the limit moves then, and in
	// a Guaranteed pod nothing does.
	KeepRequest bool `json:"keepRequest,omitempty"`
}

// Encode gives the annotation's value. Equal settings give equal text.
func (s Settings) Encode() string { return encode(s) }

// ParseSettings reads the annotation's value.
func ParseSettings(text string) (Settings, error) {
	var s Settings
	if err := decode(text, &s); err != nil {
		return Settings{}, err
	}
	if s.Mode != Auto && s.Mode != Recommend {
		return Settings{}, fmt.Errorf("the mode is %q; want %s or %s", s.Mode, Auto, Recommend)
	}
	for name, c := range s.Containers {
		if err := checkAmounts(name, c.CPU.Min, c.CPU.Max, c.Memory.Min, c.Memory.Max, c.StartupCPU); err != nil {
			return Settings{}, err
		}
		for _, r := range resources.All {
			if b := c.Of(r); b.Max != 0 && b.Min > b.Max {
				return Settings{}, fmt.Errorf("container %q: the minimum of %s is above its maximum", name, r)
			}
		}
	}
	return s, nil
}
