package admin

import (
	"cmp"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
)

// getCosts runs the cost probe of every pod that has one.
func (a *Admin) getCosts(r *http.Request) ([]costapi.Reading, error) {
	parts := a.parts.Load()
	if parts == nil {
		return nil, errStarting
	}
	var names []types.NamespacedName
	for _, pod := range a.opts.PodCache.All() {
		if pod.Phase == lifecycle.Admitted && (pod.CostProbe != "" || costapi.HasProbe(pod.Annotations, &pod.Spec)) {
			names = append(names, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
		}
	}
	slices.SortFunc(names, func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) })
	return parts.Costs(r.Context(), names).Pods, nil
}
