package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// Patch is a JSON patch (RFC 6902).
type Patch []operation

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

func operationOf[V string | int64 | map[string]string](op, path string, value V) operation {
	text, _ := json.Marshal(value) // these types always encode
	return operation{op, path, text}
}

// Test is a patch that fails unless the value at a path is this one.
func Test[V string | int64](path string, value V) Patch {
	return Patch{operationOf("test", path, value)}
}

// Annotate sets annotations on an object that has those in present.
func Annotate(present, set map[string]string) (p Patch) {
	if len(present) == 0 && len(set) > 0 {
		return Patch{operationOf("add", "/metadata/annotations", set)}
	}
	escape := strings.NewReplacer("~", "~0", "/", "~1")
	for _, key := range slices.Sorted(maps.Keys(set)) {
		if old, ok := present[key]; !ok || old != set[key] {
			p = append(p, operationOf("add", "/metadata/annotations/"+escape.Replace(key), set[key]))
		}
	}
	return p
}

// Resize changes the containers' requests and limits that differ. A container must
// already have some request to get one, and likewise some limit.
func Resize(from, to resources.Pod) (p Patch) {
	inits := 0
	for i, c := range to.Containers {
		path := fmt.Sprintf("/spec/containers/%d/resources", i-inits)
		if c.Role != resources.Regular {
			path = fmt.Sprintf("/spec/initContainers/%d/resources", i)
			inits++
		}
		for _, r := range resources.All {
			set := func(list string, old, next resources.Amount) {
				if q := r.Quantity(next); next.Value() != old.Value() {
					p = append(p, operationOf("add", fmt.Sprintf("%s/%s/%s", path, list, r), q.String()))
				}
			}
			old := from.Containers[i].Size[r]
			set("requests", old.Request, c.Size[r].Request)
			set("limits", old.Limit, c.Size[r].Limit)
		}
	}
	return p
}

func (p Patch) Encode() []byte {
	text, _ := json.Marshal(p) // the values are JSON already
	return text
}

// Mutate is the response that lets a request through with a patch, which may be empty.
func Mutate(p Patch, warnings ...string) *admissionv1.AdmissionResponse {
	response := Allow(warnings...)
	if len(p) > 0 {
		response.Patch, response.PatchType = p.Encode(), new(admissionv1.PatchTypeJSONPatch)
	}
	return response
}
