package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

// Autosizers returns them all, as last seen. They must not be changed.
func (c *Cluster) Autosizers() (all []*api.Autosizer) {
	for _, n := range c.namespaces {
		for _, a := range n.autosizers {
			all = append(all, a.Autosizer)
		}
	}
	return all
}

// MarkDirty has an Autosizer's status worked out again.
func (c *Cluster) MarkDirty(a *api.Autosizer) {
	c.dirty[types.NamespacedName{Namespace: a.Namespace, Name: a.Name}] = struct{}{}
}

// Dirty names the Autosizers for which something has changed since Status was called.
func (c *Cluster) Dirty() []types.NamespacedName { return slices.Collect(maps.Keys(c.dirty)) }

// Status returns an Autosizer as it is stored and the status that it should have, or nil
// if there is nothing to write.
func (c *Cluster) Status(now time.Time, key types.NamespacedName) (*api.Autosizer, api.Status) {
	delete(c.dirty, key)
	n := c.namespaces[key.Namespace]
	if n == nil || n.autosizers[key.Name] == nil {
		return nil, api.Status{}
	}
	a := n.autosizers[key.Name]
	status := a.status(now)
	if equality.Semantic.DeepEqual(status, a.Status) {
		return nil, api.Status{}
	}
	return a.Autosizer, status
}

// summable bounds what a node says of one container, so that a sum over all does not overflow.
const summable = 1 << 45

// tally sums up an Autosizer's pods.
type tally struct {
	sized, reporting       int
	requested, used, saved resources.Requests
	running                map[containerKey]*[len(resources.All)]evidence
	blocked, excluded      findings
}

func (a *autosizer) status(now time.Time) api.Status {
	t := tally{running: map[containerKey]*[len(resources.All)]evidence{}, blocked: findings{}, excluded: findings{}}
	for e := range a.pods {
		if e.exclusion != (Exclusion{}) {
			t.excluded.add(e.exclusion.Reason, e.exclusion.Reason, e.pod, e.exclusion.Message)
		}
		if e.sized() {
			t.add(e)
		}
	}
	status := api.Status{
		ObservedGeneration: a.Generation, Pods: t.sized, LeftAlone: len(a.pods) - t.sized, Blocked: strings.Join(t.blocked.kinds(), ", "),
		Containers: remember(now, a.Status.Containers, t.running), Conditions: slices.Clone(a.Status.Conditions),
	}
	for _, r := range resources.All {
		if t.requested[r] != 0 {
			old := a.Status.Totals.Of(r)
			*status.Totals.Of(r) = api.Totals{Requested: rounded(r, t.requested[r]), Used: steady(r, old.Used, t.used[r]), Saved: rounded(r, t.saved[r])}
			if a.Spec.Mode == autosizeapi.Recommend && t.saved[r] > 0 {
				status.Totals.Of(r).Saved = steady(r, old.Saved, t.saved[r])
			}
		}
	}
	for _, c := range []metav1.Condition{a.active(&t), t.blocked.condition(api.Blocked), t.excluded.condition(api.LeftAlone)} {
		if c.ObservedGeneration, c.LastTransitionTime = a.Generation, *stamp(now); c.Reason == "" {
			meta.RemoveStatusCondition(&status.Conditions, c.Type)
		} else {
			meta.SetStatusCondition(&status.Conditions, c)
		}
	}
	return status
}

func (t *tally) add(e *entry) {
	t.sized++
	if slices.ContainsFunc(e.pod.containers, func(c container) bool { return c.report != nil }) {
		t.reporting++
	}
	workload := workloadOf(e.owners)
	for i, c := range e.pod.containers {
		name := e.pod.Sizes.Containers[i].Name
		settings, sized := e.settings.Containers[name]
		if !sized {
			continue
		}
		key := containerKey{workload, name}
		if t.running[key] == nil {
			t.running[key] = new([len(resources.All)]evidence)
		}
		for _, r := range resources.All {
			var report autosizeapi.ResourceReport
			if c.report != nil {
				report = *c.report.Of(r)
			}
			t.addObstacle(e, name, r, report.Blocked)
			bounds, request := settings.Of(r), e.pod.size(i, r).Request
			if bounds.Max == 0 {
				continue
			}
			t.running[key][r].add(e, i, r)
			t.requested[r] += request
			t.used[r] += min(report.Usage, summable)
			if e.settings.Mode == autosizeapi.Auto {
				t.saved[r] += *c.original.Of(r) - request
			} else if report.Target != 0 && request != 0 && !bounds.KeepRequest {
				t.saved[r] += request - min(report.Target, bounds.Max)
			}
		}
	}
}

var obstacles = map[autosizeapi.Obstacle]string{
	autosizeapi.AtCeiling:    "it is at its maxAllowed",
	autosizeapi.NodeFull:     "its node has no room",
	autosizeapi.NeedsRestart: "its resizePolicy would restart it",
}

func (t *tally) addObstacle(e *entry, container string, r resources.Resource, obstacle autosizeapi.Obstacle) {
	why := obstacles[obstacle]
	// The controller knows of a refusal before the node does, and of its end.
	if refusal := e.refusals[r]; slices.ContainsFunc(refusal.Resize, func(c Change) bool { return c.Container == container && c.grows() }) {
		obstacle, why = autosizeapi.Refused, refusal.Reason
	} else if obstacle == "" || obstacle == autosizeapi.Refused {
		return
	}
	t.blocked.add(fmt.Sprintf("%s %s", r, obstacle), string(obstacle), e.pod,
		fmt.Sprintf("the %s of container %s cannot grow: %s", r, container, cmp.Or(why, "its node gives an unknown reason")))
}

func (a *autosizer) active(t *tally) metav1.Condition {
	c := metav1.Condition{Type: api.Active, Status: metav1.ConditionFalse}
	switch {
	case a.invalid != nil:
		c.Reason, c.Message = "Invalid", a.invalid.Error()
	case len(a.pods) == 0:
		c.Reason, c.Message = "NoPods", "It selects no pod."
	case t.sized == 0:
		c.Reason, c.Message = t.excluded.condition(api.LeftAlone).Reason, "All its pods are left alone."
	case t.reporting == 0:
		c.Reason, c.Message = "NoReports", "No node has reported on its pods. Only a node that runs resizelet does, once it has the pod."
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Sizing", fmt.Sprintf("Nodes report on %d of its %d pods.", t.reporting, len(a.pods))
	}
	return c
}

// findings are the pods with each kind of trouble, of which the first by name is told.
type findings map[string]*finding

type finding struct {
	reason, message string
	example         string
	pods            map[*Pod]struct{}
}

func (f findings) add(kind, reason string, pod *Pod, message string) {
	found := f[kind]
	if found == nil {
		found = &finding{reason: reason, pods: map[*Pod]struct{}{}}
		f[kind] = found
	}
	if found.pods[pod] = struct{}{}; found.example == "" || pod.Name < found.example {
		found.example, found.message = pod.Name, message
	}
}

// kinds are in reverse order, which puts memory before CPU.
func (f findings) kinds() []string {
	return slices.SortedFunc(maps.Keys(f), func(a, b string) int { return strings.Compare(b, a) })
}

// condition has no reason if there is no finding.
func (f findings) condition(kind string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionTrue}
	var sentences []string
	for _, kind := range f.kinds() {
		found, more := f[kind], ""
		if len(found.pods) > 1 {
			more = fmt.Sprintf(" and %d more", len(found.pods)-1)
		}
		c.Reason = cmp.Or(c.Reason, found.reason)
		sentences = append(sentences, fmt.Sprintf("Pod %s%s: %s.", found.example, more, found.message))
	}
	c.Message = strings.Join(sentences, " ")
	return c
}
