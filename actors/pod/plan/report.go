package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/plan/podstatus"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
	"github.com/resizelet/resizelet/actors/podcache"
)

// publisher is what the pod has told others of itself.
type publisher struct {
	state     publishState
	inherited *v1.PodStatus // to restore from, in the place of the API's
	// delayedSince is since when a newer status has been held back; zero if none is.
	delayedSince time.Time

	snapshot    *podcache.Pod
	specChanged bool // since that snapshot
}

type publishState uint8

const (
	unrestored publishState = iota // the pod's last status has yet to be read
	restored
	published
	publishedRemovable
)

// restore takes from the pod's last status what the node cannot know by itself. It
// is done once, and no status is published before.
func (p *Pod) restore() {
	last := cmp.Or(p.publisher.inherited, p.in.Desired.Reported)
	if last == nil || p.publisher.state != unrestored {
		return
	}
	p.publisher.state, p.in.Published = restored, *last
	p.life.Restore(last)
	if c := podstatus.Condition(last, v1.PodResizeInProgress); c != nil {
		p.sizes.Resume(c)
	} else {
		p.sizes.ResumeUnpublished(last.ObservedGeneration)
	}
	p.sizes.ResumeWait(podstatus.Condition(last, v1.PodResizePending))
}

// Report is what is true of the pod.
type Report struct {
	// Snapshot is for the pod cache; nil if it has not changed.
	Snapshot *podcache.Pod
	// Status is for the API; nil if there is nothing to publish yet.
	Status *v1.PodStatus
	// Removable means that the pod may leave the API, once Status is there.
	Removable bool
	// Wake is when to call Next and Report again; zero if there is no need.
	Wake time.Time
}

// Report is to be called after each Next, once its steps are under way.
func (p *Pod) Report() (report Report) {
	pub, now := &p.publisher, p.ops.Now
	status := podstatus.View{State: &p.in, Life: p.life, Sizes: p.sizes, Now: now}.Status()
	if snapshot := p.snapshot(status); pub.specChanged || !sameSnapshot(pub.snapshot, snapshot) {
		pub.snapshot, pub.specChanged, report.Snapshot = snapshot, false, snapshot
	}
	if pub.state == unrestored || p.in.Node.Runtime == "" || p.in.Desired.Source == Removed {
		return report
	}
	next := published
	if p.life.Phase == lifecycle.Purged {
		next = publishedRemovable
	}
	if pub.state == next && reflect.DeepEqual(status, p.in.Published) {
		pub.delayedSince = time.Time{}
		return report
	}
	if pub.delayedSince.IsZero() {
		pub.delayedSince = now
	}
	if until := pub.delayedSince.Add(resize.StatusDelay); p.changing() && now.Before(until) {
		report.Wake = until
		return report
	}
	p.in.Published, pub.state, pub.delayedSince = status, next, time.Time{}
	report.Status, report.Removable = &status, next == publishedRemovable
	return report
}

// changing reports whether the status is about to change again.
func (p *Pod) changing() bool {
	if phase := p.life.Phase; phase >= lifecycle.Stopped {
		return p.in.Deleted() && phase != lifecycle.Purged
	}
	if slices.ContainsFunc(p.life.Containers, func(c *lifecycle.Container) bool { return !c.Running.DrainingSince().IsZero() }) {
		return false // the next change waits for this one to be seen
	}
	return p.in.Decision.RequestID != p.in.Request.ID || p.sizes.Busy() || p.life.Phase == lifecycle.Terminating && !p.life.AnyRunning() ||
		p.ops.AnyBusy(op.AdmitKind, op.SetUpKind, op.PrepareKind, op.SandboxKind, op.PullKind, op.StartKind)
}

func (p *Pod) snapshot(status v1.PodStatus) *podcache.Pod {
	pod := *p.in.Spec
	pod.Status = status
	snapshot := &podcache.Pod{
		Pod: &pod, Phase: p.life.Phase, SandboxID: p.life.SandboxID(), Sizing: p.sizes.Sizing(), VolumeFailure: p.life.VolumeFailure(),
		Containers: make(map[string]podcache.Container, len(p.life.Containers)),
	}
	if p.in.Grant != nil {
		snapshot.CostProbe = p.in.Grant.CostProbe
	}
	instance := func(i *lifecycle.Instance) podcache.ContainerInstance {
		if i == nil || i.Removed {
			return podcache.ContainerInstance{}
		}
		return podcache.ContainerInstance{ID: i.ID, LogPath: i.LogPath, Running: i.State == op.Running}
	}
	for _, c := range p.life.Containers {
		snapshot.Containers[c.Spec.Name] = podcache.Container{Current: instance(c.Newest()), Previous: instance(c.Previous()), OOMKills: p.oom.Kills[c.Spec.Name]}
	}
	return snapshot
}

// sameSnapshot compares all but the specs.
func sameSnapshot(a, b *podcache.Pod) bool {
	return a.Phase == b.Phase && a.SandboxID == b.SandboxID && a.VolumeFailure == b.VolumeFailure && maps.Equal(a.Containers, b.Containers) &&
		reflect.DeepEqual(a.Sizing, b.Sizing) && reflect.DeepEqual(a.Status, b.Status)
}
