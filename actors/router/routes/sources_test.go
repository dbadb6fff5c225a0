package routes

import (
	"log/slog"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/pod/plan"
)

// calls records what a Table tells the allocator and the actors.
type calls struct{ made []string }

func (c *calls) Submit(uid types.UID, _ ledger.Request, _ func(ledger.Decision)) {
	c.made = append(c.made, "adopt "+string(uid))
}
func (*calls) Adopted()                {}
func (c *calls) Want(d plan.Desired)   { c.made = append(c.made, "want "+d.Pod.Name) }
func (*calls) SetNode(plan.Node)       {}
func (*calls) Relisted([]string)       {}
func (*calls) Seen(types.UID, *v1.Pod) {}
func (*calls) Forget(types.UID)        {}

// An actor asks for its spec's size as soon as it runs, and the allocator answers meanwhile.
func TestEveryPodIsAdoptedBeforeAnyActorHearsOfTheList(t *testing.T) {
	running := func(name string) *v1.Pod {
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app"}}},
			Status:     v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "app", ContainerID: "containerd://" + name}}},
		}
	}
	c := &calls{}
	table := New(Options[*calls]{
		Allocator: c, Status: c, Log: slog.New(slog.DiscardHandler),
		Start: func(_ plan.Node, origin plan.Origin) *calls {
			c.made = append(c.made, "start "+origin.Pod.Name)
			return c
		},
	})
	table.Resume(Restored{Pods: []plan.Origin{{Desired: plan.Desired{Pod: running("a")}}}})
	for _, name := range []string{"a", "b", "c"} {
		table.Seen(running(name))
	}
	c.made = nil
	table.Listed()
	if want := []string{"adopt b", "adopt c", "want a", "start b", "start c"}; !slices.Equal(c.made, want) {
		t.Errorf("the calls were %q, want %q", c.made, want)
	}
}
