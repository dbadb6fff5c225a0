package plan

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
)

// volumes is the state of a pod's volumes.
type volumes struct {
	ready       bool        // containers can start
	due         bool        // something that they are made from has changed
	dueAt       time.Time   // when a token must be renewed, or a failed sync retried
	failures    int         // of syncs in a row
	at          VolumeSizes // what they are known to show; zero if unknown
	behindSince time.Time   // zero unless running containers are shown another size
	// How many containers the pod had when the last sync began, and the last that ended.
	syncing, synced int
}

// ObjectsChanged says that a ConfigMap or Secret that the pod names has changed
// or turned up.
func (p *Pod) ObjectsChanged() {
	p.volumes.due = true
	for _, c := range p.containers {
		p.hurry(Start{Container: c.spec.Name}.Key())
	}
}

// volumeSizes is the smaller of what is allocated and what is in force. A program
// hears of a shrink in time to make way, and of more only once it has it. A tmpfs
// follows the limit in force alone: a held shrink must not leave it full.
func (p *Pod) volumeSizes() VolumeSizes {
	v := VolumeSizes{Sizes: p.allocated, MemoryLimit: p.group.target[resources.Memory].Limit.Value()}
	v.Sizes.Containers = slices.Clone(v.Sizes.Containers)
	for i, c := range p.sized() {
		size := &v.Sizes.Containers[i].Size
		for _, r := range resources.All {
			size[r] = c.inKernel()[r].Min(c.target[r])
		}
		*size = size.Only(p.allocated.Containers[i].Size)
	}
	if p.group.made {
		v.MemoryLimit = p.group.kernel[resources.Memory].Limit.Value()
	}
	return v
}

// volumesBehind reports whether some volume does not show the pod's size.
func (p *Pod) volumesBehind() bool {
	if !p.desired.SizedVolumes || p.volumes.synced == 0 && !p.anyRunning() {
		return false
	}
	return !equalSizes(p.volumes.at, p.volumeSizes())
}

// volumesLag reports whether running containers have been shown another size for
// longer than a write takes, as after a daemon died on the last step of a resize.
func (p *Pod) volumesLag() bool {
	v := &p.volumes
	if p.stage != podcache.Active || !p.anyRunning() || !p.volumesBehind() {
		v.behindSince = time.Time{}
		return false
	}
	if v.behindSince.IsZero() {
		v.behindSince = p.now
	}
	return p.reached(v.behindSince.Add(quiet))
}

func equalSizes(v, other VolumeSizes) bool {
	return v.MemoryLimit == other.MemoryLimit && v.Sizes.Equal(other.Sizes)
}

// volumesReady reports whether a container that starts now finds them as it
// should. One that cannot be resized is no reason to keep a container down.
func (p *Pod) volumesReady() bool {
	v := &p.volumes
	return v.ready && v.synced == len(p.containers) && (!p.volumesBehind() || p.failure(VolumeSizes{}.Key()) != nil)
}

// syncVolumes keeps the volumes current. A resize goes first, as it needs no apiserver.
func (p *Pod) syncVolumes() {
	v, lane := &p.volumes, VolumeSizes{}.Key()
	due := v.due || v.synced == 0 || !v.dueAt.IsZero() && p.reached(v.dueAt)
	switch {
	case len(p.desired.Unsupported) > 0 && !p.anyRunning(), !due && !p.volumesBehind(), !p.free(lane):
	case p.volumesBehind() && (!due || p.failure(lane) == nil):
		if !p.anyBusy(CPUKind, MemoryKind) || p.reached(p.resize.since.Add(quiet)) {
			p.try(ResizeVolumes{p.volumeSizes()})
		}
	default:
		p.try(SyncVolumes{p.volumeSizes()})
		v.due, v.syncing = false, len(p.containers)
	}
}

func (p *Pod) doneSyncVolumes(s SyncVolumes, o Outcome) {
	v := &p.volumes
	v.ready, v.dueAt, v.synced = v.ready || o.VolumesReady, o.VolumesDue, v.syncing
	if !equalSizes(v.at, s.VolumeSizes) {
		v.at = VolumeSizes{} // only a resize tells whether a tmpfs has got there
	}
	if o.Failure == nil {
		v.failures = 0
	} else if p.failure(s.Key()) != nil {
		p.cancel(s.Key()) // its back-off is its own, and holds up no resize
		v.dueAt = p.now.Add(doubled(500*time.Millisecond, v.failures, time.Minute))
		v.failures++
		p.event(v1.EventTypeWarning, "FailedMount", "MountVolume.SetUp failed: "+o.Failure.Message, nil)
	}
}

func (p *Pod) doneResizeVolumes(s ResizeVolumes, o Outcome) {
	p.volumes.at = VolumeSizes{} // one that fails has gone part of the way, which a revert must undo
	switch {
	case o.Failure == nil:
		p.volumes.at = s.VolumeSizes
	case o.Is(InUse):
		p.delay(s.Key(), holdRetry)
	}
}
