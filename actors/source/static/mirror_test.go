package static

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
)

func TestPlan(t *testing.T) {
	pod := parse(t, web, "lab")
	for name, c := range map[string]struct {
		change func(mirror *v1.Pod)
		remove bool
	}{
		"current":         {func(*v1.Pod) {}, false},
		"of an old file":  {func(m *v1.Pod) { m.Annotations[v1.MirrorPodAnnotationKey] = "old" }, true},
		"being deleted":   {func(m *v1.Pod) { m.DeletionTimestamp = &metav1.Time{} }, true},
		"of an old Node":  {func(m *v1.Pod) { m.OwnerReferences[0].UID = "old" }, true},
		"with more notes": {func(m *v1.Pod) { m.Annotations["note"] = "x" }, false},
	} {
		mirror := mirrorFor(pod, "lab", "node")
		c.change(mirror)
		steps := plan(Pods{Active: []*v1.Pod{pod}}, map[types.UID]*v1.Pod{"m": mirror}, "node")
		if c.remove && (len(steps) != 1 || steps[0] != step{pod: mirror, remove: true}) || !c.remove && len(steps) > 0 {
			t.Errorf("a mirror pod that is %s: %+v", name, steps)
		}
	}
	terminating := Pods{Terminating: []*v1.Pod{pod}}
	equal(t, "steps for a terminating pod", len(plan(terminating, map[types.UID]*v1.Pod{"m": mirrorFor(pod, "lab", "node")}, "node")), 0)
	equal(t, "steps for one that has no mirror pod", len(plan(terminating, nil, "node")), 0)
	equal(t, "steps with no Node", len(plan(Pods{Active: []*v1.Pod{pod}}, nil, "")), 0)
}

// refusingAPI reports each creation, and fails it.
type refusingAPI struct {
	apiclient.PodInterface
	tried chan *v1.Pod
}

func (r refusingAPI) Pods(string) apiclient.PodInterface { return r }

func (r refusingAPI) Create(_ context.Context, pod *v1.Pod, _ metav1.CreateOptions) (*v1.Pod, error) {
	r.tried <- pod
	return nil, errors.New("no such namespace")
}

func TestMirrorsTryUntilTheWatchShowsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := refusingAPI{tried: make(chan *v1.Pod, 100)}
		m := NewMirrors(MirrorOptions{Pods: api, NodeName: "lab", Log: slog.New(slog.DiscardHandler)})
		go m.Run(t.Context())
		m.SetStatic(Pods{Active: []*v1.Pod{parse(t, web, "lab")}})
		m.SetNode("node")
		time.Sleep(70 * time.Second)
		equal(t, "tries", len(api.tried), 7) // at 0, 1, 3, 7, 15, 31 and 61 s

		mirror := <-api.tried
		mirror.UID = "m"
		m.Seen(mirror)
		time.Sleep(time.Hour)
		equal(t, "tries once it is there", len(api.tried), 6)
		m.Gone("m")
		synctest.Wait()
		equal(t, "tries once it has gone", len(api.tried), 7)
	})
}
