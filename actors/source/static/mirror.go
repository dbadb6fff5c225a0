package static

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/mailbox"
)

const apiTimeout = 10 * time.Second

// A step is done once the watch shows its result. Until then it is taken again.
var stepDelays = backoff.Exponential{First: time.Second, Max: 30 * time.Second}

type MirrorOptions struct {
	Pods     apiclient.PodsGetter
	NodeName string
	Log      *slog.Logger
}

// Mirrors keeps one mirror pod in the API for each static pod. None of its
// methods but Run blocks.
type Mirrors struct {
	opts    MirrorOptions
	static  *mailbox.Latest[Pods]
	node    *mailbox.Latest[types.UID]
	mirrors *mailbox.Keyed[types.UID, *v1.Pod] // nil: gone
}

// NewMirrors returns a Mirrors that does nothing until it has been told both the
// static pods and the Node.
func NewMirrors(opts MirrorOptions) *Mirrors {
	return &Mirrors{
		opts:    opts,
		static:  mailbox.NewLatest[Pods](),
		node:    mailbox.NewLatest[types.UID](),
		mirrors: mailbox.NewKeyed[types.UID, *v1.Pod](),
	}
}

// Pods are the static pods that the node has.
type Pods struct {
	// Active ones are given a mirror pod. Terminating ones only keep theirs.
	Active, Terminating []*v1.Pod
}

func (m *Mirrors) SetStatic(pods Pods) { m.static.Put(pods) }

// SetNode gives the UID of the Node, which owns the mirror pods. It is empty
// while the Node is not registered.
func (m *Mirrors) SetNode(uid types.UID) { m.node.Put(uid) }

// Seen passes on a mirror pod that the watch saw added or changed.
func (m *Mirrors) Seen(mirror *v1.Pod) { m.mirrors.Put(mirror.UID, mirror) }

// Gone passes on the UID of a mirror pod that the watch saw deleted.
func (m *Mirrors) Gone(uid types.UID) { m.mirrors.Put(uid, nil) }

// step is the creation of a static pod's mirror, or the removal of a mirror pod.
type step struct {
	pod    *v1.Pod
	remove bool
}

type retry struct {
	at    time.Time
	tries int
}

// Run keeps the mirror pods until ctx ends.
func (m *Mirrors) Run(ctx context.Context) {
	var static Pods
	select {
	case <-ctx.Done():
		return
	case static = <-m.static.C():
	}
	var node types.UID
	mirrors := map[types.UID]*v1.Pod{}
	var retries map[types.UID]retry // by the UID of the step's pod
	for {
		var due <-chan time.Time
		if len(retries) > 0 {
			first := slices.MinFunc(slices.Collect(maps.Values(retries)), func(a, b retry) int { return a.at.Compare(b.at) })
			due = time.After(time.Until(first.at))
		}
		select {
		case <-ctx.Done():
			return
		case static = <-m.static.C():
		case node = <-m.node.C():
		case <-m.mirrors.Ready():
		case <-due:
		}
		for _, item := range m.mirrors.Take() {
			if mirrors[item.Key] = item.Value; item.Value == nil {
				delete(mirrors, item.Key)
			}
		}
		retries = m.takeDue(ctx, plan(static, mirrors, node), retries, node)
	}
}

// plan removes the mirror pods that show no present static pod, and creates a
// missing one once its name is free.
func plan(static Pods, mirrors map[types.UID]*v1.Pod, node types.UID) []step {
	if node == "" {
		return nil
	}
	var steps []step
	taken := map[types.NamespacedName]bool{}
	for _, mirror := range mirrors {
		taken[nameOf(mirror)] = true
		shown, _ := podutil.MirrorOf(mirror)
		shows := func(pod *v1.Pod) bool { return pod.UID == shown && nameOf(pod) == nameOf(mirror) }
		wanted := slices.ContainsFunc(static.Active, shows) || slices.ContainsFunc(static.Terminating, shows)
		owner := metav1.GetControllerOfNoCopy(mirror)
		if !wanted || mirror.DeletionTimestamp != nil || owner != nil && owner.UID != node {
			steps = append(steps, step{pod: mirror, remove: true})
		}
	}
	for _, pod := range static.Active {
		if !taken[nameOf(pod)] {
			steps = append(steps, step{pod: pod})
		}
	}
	return steps
}

// takeDue takes each step that is new or due, and returns when to take them again.
func (m *Mirrors) takeDue(ctx context.Context, steps []step, retries map[types.UID]retry, node types.UID) map[types.UID]retry {
	next := map[types.UID]retry{}
	for _, s := range steps {
		r := retries[s.pod.UID]
		if !time.Now().Before(r.at) {
			// After a restart a mirror pod exists before the watch has shown it.
			if err := m.take(ctx, s, node); err != nil && ctx.Err() == nil && (r.tries > 1 || !apierrors.IsAlreadyExists(err)) {
				m.opts.Log.Warn("Cannot update a mirror pod", "pod", nameOf(s.pod).String(), "err", err)
			}
			r.tries++
			r.at = time.Now().Add(stepDelays.Delay(r.tries))
		}
		next[s.pod.UID] = r
	}
	return next
}

func (m *Mirrors) take(ctx context.Context, s step, node types.UID) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	pods := m.opts.Pods.Pods(s.pod.Namespace)
	if !s.remove {
		_, err := pods.Create(ctx, mirrorFor(s.pod, m.opts.NodeName, node), metav1.CreateOptions{})
		return err
	}
	err := pods.Delete(ctx, s.pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(s.pod.UID)),
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // gone already, or replaced
	}
	return err
}

func mirrorFor(pod *v1.Pod, nodeName string, node types.UID) *v1.Pod {
	mirror := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            pod.Name,
			Namespace:       pod.Namespace,
			Labels:          pod.Labels,
			Annotations:     maps.Clone(pod.Annotations),
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: nodeName, UID: node, Controller: new(true)}},
		},
		Spec: pod.Spec,
	}
	delete(mirror.Annotations, fileAnnotation)
	delete(mirror.Annotations, contentAnnotation)
	metav1.SetMetaDataAnnotation(&mirror.ObjectMeta, v1.MirrorPodAnnotationKey, string(pod.UID))
	return mirror
}
