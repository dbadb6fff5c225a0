package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// Work is what Next asks for.
type Work struct {
	// Steps are to be begun side by side. Each must end in one Outcome.
	Steps []Step
	// InUse, if set, is for the Node's status.
	InUse *InUse
	// Wake is when to call Next if no input comes first; zero if never.
	Wake time.Time
}

// Next returns what is to be done now.
func (s *State) Next(now time.Time) (work Work) {
	s.forget()
	work.InUse = s.list()
	for _, v := range s.volumes {
		if _, registered := s.plugins[v.id.Driver]; v.busy != nil || !registered && v.id != (VolumeID{}) {
			continue
		}
		if step := s.choose(v, now); step != nil {
			v.begin(step)
			work.Steps = append(work.Steps, *step)
		} else {
			work.Wake = backoff.Earlier(work.Wake, s.wake(v, now))
		}
	}
	return work
}

// forget drops what is neither wanted nor left on the node.
func (s *State) forget() {
	s.volumes = slices.DeleteFunc(s.volumes, func(v *volume) bool {
		v.publications = slices.DeleteFunc(v.publications, func(p *publication) bool {
			return p.intent == released && p.state == absent && !v.publishing(p)
		})
		return len(v.publications) == 0 && v.staged == absent && v.busy == nil
	})
}

func (v *volume) publishing(p *publication) bool {
	return v.busy != nil && v.busy.Kind == Publish && v.busy.Key == p.Key
}

// choose puts undoing first, since another pod or node may wait for it, and last
// what only looks at the volume.
func (s *State) choose(v *volume, now time.Time) *Step {
	step := func(kind Kind, p *publication) *Step {
		step := &Step{Kind: kind, Volume: v.id, Key: p.Key, Staging: v.staging, Repeat: p.state != absent}
		if v.inline || kind == Unpublish {
			step.Staging = p.Staging
		}
		return step
	}
	if p := v.find(func(p *publication) bool { return p.intent == released && p.retry.due(now) }); p != nil {
		return step(Unpublish, p)
	}
	if s.mustUnstage(v) {
		if !v.stageRetry.due(now) {
			return nil
		}
		return &Step{Kind: Unstage, Volume: v.id, Staging: v.staging}
	}
	clearToPublish := func(p *publication) bool {
		return p.intent == wanted && p.retry.due(now) && s.obstacle(v, p) == Nothing
	}
	switch p := v.find(func(p *publication) bool { return p.state != present && clearToPublish(p) }); {
	case p == nil:
	case v.inline || v.staged == present:
		return step(Publish, p)
	case !v.stageRetry.due(now):
	case v.staged == absent:
		return &Step{Kind: Stage, Volume: v.id, Key: p.Key, Staging: s.stagingFor(p.Request)}
	default:
		return &Step{Kind: Stage, Volume: v.id, Key: p.Key, Staging: v.staging, Repeat: true}
	}
	if p := v.find((*publication).live); p != nil && v.expandDue && v.expandRetry.due(now) {
		// A file system cannot be grown through a read-only mount.
		return step(Expand, cmp.Or(v.find(func(p *publication) bool { return p.live() && !p.ReadOnly }), p))
	}
	if p := v.find(func(p *publication) bool {
		return s.republishes(v, p) && !now.Before(p.republishAt) && clearToPublish(p)
	}); p != nil {
		return step(Publish, p)
	}
	if p := v.find(func(p *publication) bool { return p.queried && p.live() }); p != nil {
		p.queried = false
		return step(Query, p)
	}
	return nil
}

func (v *volume) begin(step *Step) {
	v.busy = step
	switch step.Kind {
	case Stage:
		v.staging = step.Staging
	case Expand:
		v.expandDue = false
	default:
	}
}

// live reports whether the publication is done, and is to stay.
func (p *publication) live() bool { return p.intent == wanted && p.state == present }

func (s *State) republishes(v *volume, p *publication) bool {
	return p.live() && s.drivers[v.id.Driver].Republishes
}

// mustUnstage reports whether no pod has, or could have, the volume as it is staged.
func (s *State) mustUnstage(v *volume) bool {
	// A publication without a record may be of any volume that this daemon has not staged.
	if v.staged == absent || v.staged == uncertain && s.byID(VolumeID{}) != nil {
		return false
	}
	return v.find(func(p *publication) bool {
		return p.state != absent || p.intent == wanted && (s.drivers == nil || s.stagingFor(p.Request) == v.staging)
	}) == nil
}

func (s *State) stagingFor(r Request) Staging {
	if !s.drivers[r.Volume.Driver].SELinuxMount {
		r.Label = ""
	}
	return r.Staging
}

// obstacle is what must change before the volume is staged or published for p.
func (s *State) obstacle(v *volume, p *publication) Wait {
	_, registered := s.plugins[v.id.Driver]
	attaches := !v.inline && !s.drivers[v.id.Driver].SkipsAttach
	switch {
	case !registered:
		return ForRegistration
	case s.drivers == nil:
		return ForDriverObject
	case attaches && !s.inUse.confirms(v):
		return ForInUse
	case attaches && !slices.Contains(s.inUse.node.Attached, v.id.UniqueName()):
		return ForAttachment
	case p.state != absent || v.inline: // it has been let in before
		return Nothing
	case v.find(func(q *publication) bool {
		return q != p && (q.state != absent || v.publishing(q)) && (p.Exclusive || q.Exclusive)
	}) != nil:
		return ForOtherPod
	case v.staged != absent && v.staging != s.stagingFor(p.Request), s.deviceTaken(v, p.Device):
		return ForOtherStaging
	}
	return Nothing
}

// deviceTaken reports whether an earlier PersistentVolume of the same name still has the directories.
func (s *State) deviceTaken(v *volume, device string) bool {
	return device != "" && slices.ContainsFunc(s.volumes, func(w *volume) bool {
		return w != v && w.staging.Device == device && (w.staged != absent || w.busy != nil)
	})
}

// wake is the next time at which an idle volume may have a step to begin.
func (s *State) wake(v *volume, now time.Time) (at time.Time) {
	consider := func(t time.Time) {
		if t.After(now) {
			at = backoff.Earlier(at, t)
		}
	}
	consider(v.stageRetry.at)
	consider(v.expandRetry.at)
	for _, p := range v.publications {
		consider(p.retry.at)
		if s.republishes(v, p) {
			consider(p.republishAt)
		}
	}
	return at
}
