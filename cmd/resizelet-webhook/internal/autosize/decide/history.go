package decide

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

const (
	// lowerAfter is how long the running pods must be smaller before new ones are. The
	// largest replica's size thus outlasts its replacement.
	lowerAfter = time.Hour
	// forgetAfter outlasts a job that runs once a month.
	forgetAfter = 40 * 24 * time.Hour
	// maxHistory bounds the status. The containers that are unused longest go first.
	maxHistory = 500
)

type containerKey struct{ workload, name string }

// evidence is what the running pods show of one resource of a container.
type evidence struct{ requests, limits, targets []int64 }

// add takes one pod's figures. What is learned is a size that the apiserver has admitted
// and a node has put in force, never a mere need: with a size that a LimitRange or a
// quota refuses, or that fits no node, the workload would get no new pods.
func (ev *evidence) add(e *entry, i int, r resources.Resource) {
	c := &e.pod.containers[i]
	if c.report == nil {
		return
	}
	target := c.report.Of(r).Target
	if target != 0 {
		ev.targets = append(ev.targets, target)
	}
	desired, actuated := e.pod.size(i, r), *c.actuated.Of(r)
	if r == resources.CPU && c.report.Unboosted != (size{}) {
		actuated = c.report.Unboosted
	}
	held := size{Request: min(desired.Request, actuated.Request), Limit: min(desired.Limit, actuated.Limit)}
	// A pod that has only just begun at its original size says nothing, nor does one
	// whose report may not yet tell of its boost.
	boostable := r == resources.CPU && e.mayBoost(i)
	if e.settings.Mode == autosizeapi.Auto && held != (size{}) && (target != 0 || held.Request != *c.original.Of(r)) && (c.current || !boostable) {
		ev.requests, ev.limits = append(ev.requests, held.Request), append(ev.limits, held.Limit)
	}
}

// ninetieth is that percentile: the largest of up to nine values, and 0 of none.
func ninetieth(values []int64) int64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[(len(values)*9+9)/10-1]
}

func (ev *evidence) update(now time.Time, r resources.Resource, learned api.Learned) api.Learned {
	if len(ev.targets) > 0 {
		learned.Target = steady(r, learned.Target, ninetieth(ev.targets))
	}
	old, seen := sizeOf(r, learned), size{Request: ninetieth(ev.requests), Limit: ninetieth(ev.limits)}
	next := size{Request: max(old.Request, seen.Request), Limit: max(old.Limit, seen.Limit)}
	switch {
	case seen == size{} || seen == next:
		learned.LowerSince = nil
	case learned.LowerSince == nil:
		learned.LowerSince = stamp(now)
	case now.Sub(learned.LowerSince.Time) >= lowerAfter:
		next, learned.LowerSince = seen, nil
	}
	learned.Request, learned.Limit = nil, nil
	if next.Request != 0 {
		learned.Request = quantity(r, next.Request)
	}
	if next.Limit != 0 {
		learned.Limit = quantity(r, next.Limit)
	}
	return learned
}

// remember brings the history up to date with the running pods.
func remember(now time.Time, history []api.ContainerStatus, running map[containerKey]*[len(resources.All)]evidence) (next []api.ContainerStatus) {
	old := map[containerKey]api.ContainerStatus{}
	for _, h := range history {
		key := containerKey{h.Workload, h.Name}
		if old[key] = h; running[key] != nil {
			continue
		}
		h.UnusedSince, h.CPU.LowerSince, h.Memory.LowerSince = cmp.Or(h.UnusedSince, stamp(now)), nil, nil
		if now.Sub(h.UnusedSince.Time) < forgetAfter {
			next = append(next, h)
		}
	}
	for key, shown := range running {
		h := api.ContainerStatus{Workload: key.workload, Name: key.name, ByResource: old[key].ByResource}
		for _, r := range resources.All {
			*h.Of(r) = shown[r].update(now, r, *h.Of(r))
		}
		if h.ByResource != (autosizeapi.ByResource[api.Learned]{}) {
			next = append(next, h)
		}
	}
	used := func(h api.ContainerStatus) time.Time {
		return cmp.Or(h.UnusedSince, &metav1.Time{Time: now.Add(time.Hour)}).Time
	}
	slices.SortFunc(next, func(a, b api.ContainerStatus) int {
		return cmp.Or(used(b).Compare(used(a)), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Name, b.Name))
	})
	return next[:min(len(next), maxHistory)]
}

// stamp has the precision that the API stores.
func stamp(now time.Time) *metav1.Time { return new(metav1.NewTime(now.Truncate(time.Second))) }

func sizeOf(r resources.Resource, learned api.Learned) size {
	return size{Request: valueOf(r, learned.Request), Limit: valueOf(r, learned.Limit)}
}

func valueOf(r resources.Resource, q *resource.Quantity) int64 {
	if q == nil {
		return 0
	}
	return r.AmountOf(*q).Value()
}

func quantity(r resources.Resource, value int64) *resource.Quantity {
	return new(r.Quantity(resources.Exactly(value)))
}

// rounded is a quantity for people to read.
func rounded(r resources.Resource, value int64) *resource.Quantity {
	if value < 0 {
		return quantity(r, value/unit[r]*unit[r])
	}
	return quantity(r, (value+unit[r]-1)/unit[r]*unit[r])
}

// steady keeps a figure that has moved by less than a twentieth, which spares a write.
func steady(r resources.Resource, old *resource.Quantity, value int64) *resource.Quantity {
	if was := valueOf(r, old); old != nil && max(value-was, was-value) < was/20 {
		return old
	}
	return rounded(r, value)
}
