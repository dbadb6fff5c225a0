package nodeapi

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

type Costs interface {
	Read(context.Context, []types.NamespacedName) costapi.Answer
}

func (s *Server) costs(w http.ResponseWriter, r *http.Request) error {
	values := r.URL.Query()
	namespaces, pods := values["namespace"], values["pod"]
	if len(namespaces) != 1 || len(pods) == 0 || len(pods) > costapi.MaxPods {
		return statusErrorf(http.StatusBadRequest, "want one namespace parameter, and 1 to %d pod parameters", costapi.MaxPods)
	}
	names := make([]types.NamespacedName, len(pods))
	for i, pod := range pods {
		names[i] = types.NamespacedName{Namespace: namespaces[0], Name: pod}
	}
	return writeJSON(w, s.opts.Costs.Read(r.Context(), names))
}

// audiences are those that a request's token may be meant for, each to be tried
// in turn. The empty one is the apiserver's own.
func audiences(r *http.Request) []string {
	if strings.TrimSuffix(r.URL.Path, "/") == costapi.Path {
		return []string{costapi.Audience, ""}
	}
	return []string{""}
}
