package usagecache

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
func (c *Cache) Pod(uid types.UID) *Pod { return c.pods[uid] }

// Version is how far the pods are known: no change up to it is missing.
func (c *Cache) Version() Version { return c.version }

// KnownPod returns the cache's own copy of that version of a pod, or else the argument.
func (c *Cache) KnownPod(pod *Pod) *Pod {
	if own := c.pods[pod.UID]; own != nil && own.Version == pod.Version {
		return own
	}
	return pod
}

// SetPod takes over a new version of a pod that counts.
func (c *Cache) SetPod(pod *Pod, now time.Time) {
	if old := c.pods[pod.UID]; old != nil {
		c.chargeGroup(old, old.Charge.Sum().Negated())
		pod.upsizes = old.Upsizes(now)
		if !pod.Spec.Above(old.Spec).IsZero() {
			pod.upsizes = append(slices.Clip(pod.upsizes), now)
		}
	}
	c.pods[pod.UID], c.version = pod, pod.Version
	c.chargeGroup(pod, pod.Charge.Sum())
}

// RemovePod forgets a pod that stopped counting at a version.
func (c *Cache) RemovePod(uid types.UID, version Version) {
	if old := c.pods[uid]; old != nil {
		c.chargeGroup(old, old.Charge.Sum().Negated())
		delete(c.pods, uid)
	}
	c.version = version
}

// ReplacePods takes over all the pods that count at a version.
func (c *Cache) ReplacePods(pods []*Pod, version Version, now time.Time) {
	listed := make(map[types.UID]bool, len(pods))
	for _, pod := range pods {
		listed[pod.UID] = true
		if c.pods[pod.UID] != pod {
			c.SetPod(pod, now)
		}
	}
	for uid := range c.pods {
		if !listed[uid] {
			c.RemovePod(uid, version)
		}
	}
	c.version = version
}

func (c *Cache) chargeGroup(pod *Pod, sum charge.Sum) {
	if pod.Group == "" {
		return
	}
	group := pod.GroupName()
	c.addUsage(group, sum)
	if c.charged[group] = c.charged[group].Plus(sum); c.charged[group] == (charge.Sum{}) {
		delete(c.charged, group)
	}
}
