package decide

import (
	"encoding/json"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// OriginalAnnotation has the requests that a pod had before an Autosizer selected it.
// Only the status rests on it, since a node can write it.
const OriginalAnnotation = "resizelet.io/original-requests"

// Annotations are the values of the controller's annotations. An empty one is absent.
type Annotations struct{ Settings, Original string }

// ByKey has the empty ones too.
func (a Annotations) ByKey() map[string]string {
	return map[string]string{autosizeapi.Annotation: a.Settings, OriginalAnnotation: a.Original}
}

func (s *selection) annotationsFor(pod *Pod, refused autosizeapi.ByResource[string]) (a Annotations) {
	if len(s.by) > 0 {
		a.Original = pod.Annotations.Original
	}
	if s.sized() {
		settings := s.settings
		settings.Refused = refused
		noted := originals{}
		for i, c := range pod.containers {
			noted[pod.Sizes.Containers[i].Name] = c.original
		}
		text, _ := json.Marshal(noted) // this type always encodes
		a = Annotations{Settings: settings.Encode(), Original: string(text)}
	}
	return a
}

// originals are the requests of each container.
type originals map[string]autosizeapi.ByResource[int64]

// parseOriginals takes what it cannot read for absent.
func parseOriginals(text string) (noted originals) {
	if text == "" || json.Unmarshal([]byte(text), &noted) != nil {
		return nil
	}
	return noted
}

// of takes a container that is not noted to be unchanged.
func (noted originals) of(c resources.Container) autosizeapi.ByResource[int64] {
	original, ok := noted[c.Name]
	if !ok || min(original.CPU, original.Memory) < 0 || max(original.CPU, original.Memory) > summable {
		requests := c.Size.Requests()
		return autosizeapi.ByResource[int64]{CPU: requests[resources.CPU], Memory: requests[resources.Memory]}
	}
	return original
}
