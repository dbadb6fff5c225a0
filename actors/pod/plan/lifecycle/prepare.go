package lifecycle

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

var prepareRetries = backoff.Exponential{First: 500 * time.Millisecond, Max: time.Minute}

// preparation is how far one of the executor's preparers is with the pod.
type preparation struct {
	preparer string
	ready    bool      // containers can start
	due      bool      // something that it depends on has changed
	dueAt    time.Time // when it must be refreshed, or a failure retried
	failures int       // in a row
	failure  string    // the last of those
	// How many containers the pod had when the last Prepare began, and the last that ended.
	syncing, synced int
}

func (r *preparation) key() op.Key { return op.Prepare{Preparer: r.preparer}.Key() }

// newPreparations puts the volumes first.
func newPreparations(preparers []string) []*preparation {
	all := []*preparation{{preparer: op.Volumes}}
	for _, name := range preparers {
		if name != op.Volumes {
			all = append(all, &preparation{preparer: name})
		}
	}
	return all
}

func (p *Pod) volumes() *preparation { return p.preparations[0] }

// PrepareAgain says that something has changed from which volumes, or other
// preparations, are made.
func (p *Pod) PrepareAgain() {
	for _, r := range p.preparations {
		r.due = true
	}
}

// ObjectsChanged says that a ConfigMap or Secret that the pod names has changed or
// turned up.
func (p *Pod) ObjectsChanged() {
	p.PrepareAgain()
	for _, c := range p.Containers {
		p.ops.RetryNow(op.Start{Container: c.Spec.Name}.Key())
		if c.Running != nil {
			p.ops.RetryNow(op.CheckStart{ID: c.Running.ID}.Key())
		}
	}
}

// HasVolumes reports whether the volumes have been set up, by this daemon or another.
func (p *Pod) HasVolumes() bool { return p.volumes().synced > 0 || p.AnyRunning() }

// VolumeFailure is why the volumes of a pod that needs them could not be set up or refreshed.
func (p *Pod) VolumeFailure() string {
	if p.Phase >= Stopped {
		return ""
	}
	return p.volumes().failure
}

// prepared reports whether every preparer has been ready.
func (p *Pod) prepared() bool {
	return !slices.ContainsFunc(p.preparations, func(r *preparation) bool { return !r.ready })
}

// preparedToStart reports whether a container that starts now finds all as it should.
// A volume that cannot be resized is no reason to keep a container down.
func (p *Pod) preparedToStart() bool {
	return !slices.ContainsFunc(p.preparations, func(r *preparation) bool { return !r.ready || r.synced != len(p.Containers) }) &&
		(!p.resizer.VolumesBehind() || p.ops.Failing(p.volumes().key()))
}

// prepare keeps each preparation current. A resize of the volumes goes first, as it
// needs no apiserver.
func (p *Pod) prepare() {
	for _, r := range p.preparations {
		due := r.due || r.synced == 0 || !r.dueAt.IsZero() && p.ops.Passed(r.dueAt)
		behind := r == p.volumes() && p.resizer.VolumesBehind()
		switch {
		case len(p.in.Desired.Unsupported) > 0 && !p.AnyRunning(), !due && !behind, !p.ops.CanBegin(r.key()):
		case behind && (!due || !p.ops.Failing(r.key())):
			p.resizer.ResizeVolumes()
		default:
			p.ops.Begin(op.Prepare{Preparer: r.preparer, VolumeSizes: p.resizer.VolumeSizes(), Refresh: r.ready || p.AnyRunning()})
			r.due, r.syncing = false, len(p.Containers)
		}
	}
}

func (p *Pod) cancelPrepares() {
	for _, r := range p.preparations {
		p.ops.Cancel(r.key())
	}
}

func (p *Pod) prepareDone(s op.Prepare, o op.Outcome) {
	r := p.preparations[slices.IndexFunc(p.preparations, func(r *preparation) bool { return r.preparer == s.Preparer })]
	r.ready, r.dueAt, r.synced = r.ready || o.Prepared.Ready, o.Prepared.Again, r.syncing
	if o.Failure == nil {
		r.failures, r.failure = 0, ""
	}
	if !p.ops.Failing(r.key()) {
		return
	}
	p.ops.ForgetFailures(r.key()) // its back-off is its own, and holds up no resize
	r.failures, r.failure = r.failures+1, o.Failure.Message
	r.dueAt = p.ops.Now.Add(prepareRetries.Delay(r.failures))
	if r == p.volumes() {
		p.ops.Warn("", "FailedMount", "MountVolume.SetUp failed: "+o.Failure.Message)
	} else {
		p.ops.Warn("", "FailedPrepare"+r.preparer, o.Failure.Message)
	}
}
