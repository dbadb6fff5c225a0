package plan

import (
	"maps"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/podcache"
)

// quiet is how long a pod that is busy keeps its news to itself. A quick resize
// is over by then, and costs one write to the API.
const quiet = 100 * time.Millisecond

// shown is what the pod has told the world.
type shown struct {
	seeded       bool
	inherited    *v1.PodStatus // to seed from, in the place of the API's
	startTime    time.Time
	networkFault string

	snapshot *podcache.Pod
	// status is the last that was published, or the API's before the first.
	status    v1.PodStatus
	published bool
	removable bool
	newsSince time.Time // since when a newer one has been held back
}

// Report is what is true of the pod.
type Report struct {
	// Snapshot is for the roster; nil if it has not changed.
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
	s := &p.shown
	status := p.status()
	if snapshot := p.snapshot(status); s.snapshot == nil || !sameSnapshot(s.snapshot, snapshot) {
		s.snapshot, report.Snapshot = snapshot, snapshot
	}
	if !s.seeded || p.node.Runtime == "" || p.desired.Source == Removed {
		return report
	}
	if s.published && s.removable == p.end.purged && reflect.DeepEqual(status, s.status) {
		s.newsSince = time.Time{}
		return report
	}
	if s.newsSince.IsZero() {
		s.newsSince = p.now
	}
	if until := s.newsSince.Add(quiet); p.unsettled() && p.now.Before(until) {
		report.Wake = until
		return report
	}
	s.status, s.published, s.removable, s.newsSince = status, true, p.end.purged, time.Time{}
	report.Status, report.Removable = &status, s.removable
	return report
}

// unsettled reports whether the status is about to change again.
func (p *Pod) unsettled() bool {
	if p.end.stopped {
		return p.deleted() && !p.end.purged
	}
	a := &p.account
	return a.answer.RequestID != a.claim.ID || p.resize.active == nil && !p.volumes.behindSince.IsZero() || p.resize.active != nil && p.resize.fault == "" ||
		p.stage == podcache.Stopping && !p.anyRunning() ||
		p.anyBusy(AdmitKind, SetUpKind, VolumeKind, SandboxKind, PullKind, StartKind)
}

func (p *Pod) snapshot(status v1.PodStatus) *podcache.Pod {
	pod := *p.spec
	pod.Status = status
	snapshot := &podcache.Pod{Pod: &pod, Stage: p.stage, Sizing: p.sizing(), Containers: make(map[string]podcache.Container, len(p.containers))}
	if grant := p.account.grant; grant != nil {
		snapshot.CostProbe = grant.CostProbe
	}
	if s := p.sandbox(); s != nil {
		snapshot.SandboxID = s.ID
	}
	shown := func(r *run) podcache.ContainerInstance {
		if r == nil || r.gone {
			return podcache.ContainerInstance{}
		}
		return podcache.ContainerInstance{ID: r.ID, LogPath: r.LogPath, Running: r.State == Running}
	}
	for _, c := range p.containers {
		snapshot.Containers[c.spec.Name] = podcache.Container{Current: shown(c.back(0)), Previous: shown(c.back(1))}
	}
	return snapshot
}

func sameSnapshot(a, b *podcache.Pod) bool {
	// Each rebuilt spec has a list of containers of its own.
	sameSpec := len(a.Spec.Containers) == 0 || &a.Spec.Containers[0] == &b.Spec.Containers[0]
	return sameSpec && a.Stage == b.Stage && a.SandboxID == b.SandboxID && sameSizing(&a.Sizing, &b.Sizing) &&
		maps.Equal(a.Containers, b.Containers) && reflect.DeepEqual(a.Status, b.Status)
}
