// Package autosizer is the node's half of the Autosizer. It watches the containers of
// selected pods, and tells the controller in a condition of the pod what they need. It
// changes no size itself: sizes come from the spec alone. Package policy decides.
//
// It owns that condition, and the brake. Each selected pod has a goroutine, so a slow
// cgroup or write delays no other.
package autosizer

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/metrics"
)

type Options struct {
	PodCache *podcache.Cache
	Cgroups  *cgroup.Tree
	Pods     apiclient.PodsGetter
	// Room is what the node has not reserved.
	Room func(context.Context) resources.Requests
	// CPUStep is the millicores in which exclusive CPUs are given; zero if none are.
	CPUStep int64
	// Spare reports whether the node's API rate has room beyond a reserve.
	Spare    func() bool
	Metrics  *metrics.Autosizer
	Recorder record.EventRecorder
	Log      *slog.Logger
}

// Actor starts and stops the pods' sizers. Only Run blocks.
type Actor struct {
	opts   Options
	copies *mailbox.Keyed[types.UID, *v1.Pod]
	sizers map[types.UID]*handle // only the loop touches it
}

// handle is the loop's side of a sizer.
type handle struct {
	*sizer
	stop func()
	sent *podcache.Pod
}

func New(opts Options) *Actor {
	return &Actor{opts: opts, copies: mailbox.NewKeyed[types.UID, *v1.Pod](), sizers: map[types.UID]*handle{}}
}

// Seen gives the API's copy of a pod, or nil if there is none any more.
func (a *Actor) Seen(uid types.UID, pod *v1.Pod) { a.copies.Put(uid, pod) }

// Run returns once ctx has ended and every brake is lifted.
func (a *Actor) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	changes := a.opts.PodCache.Changes()
	for {
		wanted := changes
		if len(a.sizers) == 0 {
			wanted = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-a.copies.Ready():
		case <-wanted:
		}
		for _, item := range a.copies.Take() {
			a.route(ctx, item.Key, item.Value, &running)
		}
		for uid, h := range a.sizers {
			if snapshot, ok := a.opts.PodCache.ByUID(uid); ok && snapshot != h.sent {
				h.sent = snapshot
				h.snapshots.Put(snapshot)
			}
		}
	}
}

func (a *Actor) route(ctx context.Context, uid types.UID, pod *v1.Pod, running *sync.WaitGroup) {
	h := a.sizers[uid]
	switch {
	// The node grants nothing to a pod that is being deleted. A mirror has another UID.
	case pod == nil || pod.UID != uid || pod.DeletionTimestamp != nil || podutil.IsTerminal(pod.Status.Phase):
		if h != nil {
			h.stop()
			delete(a.sizers, uid)
		}
	case h != nil:
		h.copies.Put(pod)
	case pod.Annotations[autosizeapi.Annotation] != "" || conditionOf(pod) != nil:
		ctx, stop := context.WithCancel(ctx)
		s := newSizer(&a.opts, pod)
		a.sizers[uid] = &handle{sizer: s, stop: stop}
		running.Go(func() { s.run(ctx) })
	}
}

func conditionOf(pod *v1.Pod) *v1.PodCondition {
	all := pod.Status.Conditions
	if i := slices.IndexFunc(all, func(c v1.PodCondition) bool { return c.Type == autosizeapi.ConditionType }); i >= 0 {
		return &all[i]
	}
	return nil
}
