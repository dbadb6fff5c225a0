package lifecycle

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

var volumeRetries = backoff.Exponential{First: 500 * time.Millisecond, Max: time.Minute}

type volumes struct {
	ready    bool      // containers can start
	due      bool      // something that they are made from has changed
	dueAt    time.Time // when a token must be renewed, or a failed sync retried
	failures int       // of syncs in a row
	// How many containers the pod had when the last sync began, and the last that ended.
	syncing, synced int
}

// VolumesChanged says that something has changed from which volumes are made.
func (p *Pod) VolumesChanged() { p.volumes.due = true }

// ObjectsChanged says that a ConfigMap or Secret that the pod names has changed or
// turned up.
func (p *Pod) ObjectsChanged() {
	p.VolumesChanged()
	for _, c := range p.Containers {
		p.ops.RetryNow(op.Start{Container: c.Spec.Name}.Key())
	}
}

// HasVolumes reports whether the volumes have been set up, by this daemon or another.
func (p *Pod) HasVolumes() bool { return p.volumes.synced > 0 || p.AnyRunning() }

// volumesReady reports whether a container that starts now finds them as it should.
// One that cannot be resized is no reason to keep a container down.
func (p *Pod) volumesReady() bool {
	v := &p.volumes
	return v.ready && v.synced == len(p.Containers) && (!p.resizer.VolumesBehind() || p.ops.Failing(op.SyncVolumes{}.Key()))
}

// syncVolumes keeps the volumes current. A resize goes first, as it needs no apiserver.
func (p *Pod) syncVolumes() {
	v, key := &p.volumes, op.SyncVolumes{}.Key()
	due, behind := v.due || v.synced == 0 || !v.dueAt.IsZero() && p.ops.Passed(v.dueAt), p.resizer.VolumesBehind()
	switch {
	case len(p.in.Desired.Unsupported) > 0 && !p.AnyRunning(), !due && !behind, !p.ops.CanBegin(key):
	case behind && (!due || !p.ops.Failing(key)):
		p.resizer.ResizeVolumes()
	default:
		p.ops.Begin(op.SyncVolumes{VolumeSizes: p.resizer.VolumeSizes()})
		v.due, v.syncing = false, len(p.Containers)
	}
}

func (p *Pod) volumesSynced(o op.Outcome) {
	v := &p.volumes
	v.ready, v.dueAt, v.synced = v.ready || o.VolumesReady, o.VolumesDue, v.syncing
	if o.Failure == nil {
		v.failures = 0
	} else if p.ops.Failing(o.Step.Key()) {
		p.ops.ForgetFailures(o.Step.Key()) // its back-off is its own, and holds up no resize
		v.failures++
		v.dueAt = p.ops.Now.Add(volumeRetries.Delay(v.failures))
		p.ops.Warn("", "FailedMount", "MountVolume.SetUp failed: "+o.Failure.Message)
	}
}
