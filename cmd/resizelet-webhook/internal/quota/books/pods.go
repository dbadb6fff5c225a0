package books

import (
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
)

const (
	groupAnnotation = "pod-group-name"
	// UpsizeWindow is how long an upsize is remembered.
	UpsizeWindow = time.Minute
)

// Version is a pod's resourceVersion. Those of all pods are in one order.
type Version uint64

// ParseVersion returns 0, which precedes every version, for what is none.
func ParseVersion(resourceVersion string) Version {
	version, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		return 0
	}
	return Version(version)
}

// Pod is the little that is kept of a pod.
type Pod struct {
	UID             types.UID
	Namespace, Name string
	Version         Version
	Generation      int64
	// Group is empty if no queue applies.
	Group        string
	Spec, Charge charge.Amount
	// upsizes are when the spec was seen to rise, oldest first.
	upsizes []time.Time
}

// PodOf reduces a pod. Only the pods of the given scheduler have a group.
func PodOf(pod *v1.Pod, scheduler string) *Pod {
	p := &Pod{
		UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, Version: ParseVersion(pod.ResourceVersion),
		Generation: pod.Generation, Spec: charge.Spec(pod), Charge: charge.Of(pod),
	}
	if pod.Spec.SchedulerName == scheduler {
		p.Group = pod.Annotations[groupAnnotation]
	}
	return p
}

// GroupName is the name of the pod's group.
func (p *Pod) GroupName() types.NamespacedName {
	return types.NamespacedName{Namespace: p.Namespace, Name: p.Group}
}

// Upsizes lists when the pod's requests rose within the UpsizeWindow, oldest first.
func (p *Pod) Upsizes(now time.Time) []time.Time {
	recent := p.upsizes
	for len(recent) > 0 && now.Sub(recent[0]) >= UpsizeWindow {
		recent = recent[1:]
	}
	return recent
}

// Pod returns nil for a pod that does not count. What it returns never changes.
func (b *Books) Pod(uid types.UID) *Pod { return b.pods[uid] }

// Version is how far the pods are known: no change up to it is missing.
func (b *Books) Version() Version { return b.version }

// KnownPod returns the books' own copy of that version of a pod, or else the argument.
func (b *Books) KnownPod(pod *Pod) *Pod {
	if own := b.pods[pod.UID]; own != nil && own.Version == pod.Version {
		return own
	}
	return pod
}

// SetPod takes over a new version of a pod that counts.
func (b *Books) SetPod(pod *Pod, now time.Time) {
	if old := b.pods[pod.UID]; old != nil {
		b.bill(old, old.Charge.Sum().Negated())
		pod.upsizes = old.Upsizes(now)
		if !pod.Spec.Above(old.Spec).IsZero() {
			pod.upsizes = append(slices.Clip(pod.upsizes), now)
		}
	}
	b.pods[pod.UID], b.version = pod, pod.Version
	b.bill(pod, pod.Charge.Sum())
}

// RemovePod forgets a pod that stopped counting at a version.
func (b *Books) RemovePod(uid types.UID, version Version) {
	if old := b.pods[uid]; old != nil {
		b.bill(old, old.Charge.Sum().Negated())
		delete(b.pods, uid)
	}
	b.version = version
}

// ReplacePods takes over all the pods that count at a version.
func (b *Books) ReplacePods(pods []*Pod, version Version, now time.Time) {
	listed := make(map[types.UID]bool, len(pods))
	for _, pod := range pods {
		listed[pod.UID] = true
		if b.pods[pod.UID] != pod {
			b.SetPod(pod, now)
		}
	}
	for uid := range b.pods {
		if !listed[uid] {
			b.RemovePod(uid, version)
		}
	}
	b.version = version
}

func (b *Books) bill(pod *Pod, sum charge.Sum) {
	if pod.Group == "" {
		return
	}
	group := pod.GroupName()
	b.post(group, sum)
	if b.charged[group] = b.charged[group].Plus(sum); b.charged[group] == (charge.Sum{}) {
		delete(b.charged, group)
	}
}
