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
		text, _ := json.Marshal(originalRequests(pod)) // this type always encodes
		a = Annotations{Settings: settings.Encode(), Original: string(text)}
	}
	return a
}

// originalRequests takes a container that the annotation lacks to be unchanged.
func originalRequests(pod *Pod) map[string]autosizeapi.ByResource[int64] {
	var noted map[string]autosizeapi.ByResource[int64]
	if json.Unmarshal([]byte(pod.Annotations.Original), &noted) != nil {
		noted = nil
	}
	all := make(map[string]autosizeapi.ByResource[int64], len(pod.Sizes.Containers))
	for _, c := range pod.Sizes.Containers {
		const most = 1 << 46 // so that sums do not overflow
		original, ok := noted[c.Name]
		if !ok || min(original.CPU, original.Memory) < 0 || max(original.CPU, original.Memory) > most {
			requests := c.Size.Requests()
			original = autosizeapi.ByResource[int64]{CPU: requests[resources.CPU], Memory: requests[resources.Memory]}
		}
		all[c.Name] = original
	}
	return all
}
