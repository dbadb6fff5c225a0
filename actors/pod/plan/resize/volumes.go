package resize

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// volumes is the size that the pod's volumes show, or have.
type volumes struct {
	at          op.VolumeSizes // zero if unknown
	behindSince time.Time      // zero unless running containers are shown another size
}

// VolumeSizes implements lifecycle.Resizer, with the smaller of what is allocated and
// what is in force. A program hears of a shrink in time to make way, and of more only
// once it has it. A tmpfs follows the limit in force alone: a blocked shrink must not
// leave it full.
func (p *Pod) VolumeSizes() op.VolumeSizes {
	v := op.VolumeSizes{Sizes: p.in.Allocated, MemoryLimit: p.PodInForce()[resources.Memory].Limit.Value()}
	v.Sizes.Containers = slices.Clone(v.Sizes.Containers)
	for i, c := range p.containers {
		size := &v.Sizes.Containers[i].Size
		for _, r := range resources.All {
			size[r] = c.current()[r].Min(c.target[r])
		}
		*size = size.Only(p.in.Allocated.Containers[i].Size)
	}
	return v
}

// VolumesBehind implements lifecycle.Resizer.
func (p *Pod) VolumesBehind() bool {
	if !p.in.Desired.SizedVolumes || !p.life.HasVolumes() {
		return false
	}
	// After a revert they may have the right size, and be about to lose it.
	coming := p.volumes.at
	switch s := p.ops.Get(op.ResizeVolumes{}.Key()).Step.(type) {
	case op.ResizeVolumes:
		coming = s.VolumeSizes
	case op.Prepare:
		coming = s.VolumeSizes
	}
	want := p.VolumeSizes()
	return !sameVolumeSizes(p.volumes.at, want) || !sameVolumeSizes(coming, want)
}

func sameVolumeSizes(a, b op.VolumeSizes) bool {
	return a.MemoryLimit == b.MemoryLimit && a.Sizes.Equal(b.Sizes)
}

// ResizeVolumes implements lifecycle.Resizer.
func (p *Pod) ResizeVolumes() {
	if !p.writing() || p.ops.Passed(p.progress.since.Add(StatusDelay)) {
		p.ops.Begin(op.ResizeVolumes{VolumeSizes: p.VolumeSizes()})
	}
}

func (p *Pod) updateVolumesBehind() {
	switch v := &p.volumes; {
	case p.life.Phase != lifecycle.Admitted || !p.life.AnyRunning() || !p.VolumesBehind():
		v.behindSince = time.Time{}
	case v.behindSince.IsZero():
		v.behindSince = p.ops.Now
	}
}

// volumesLag reports whether running containers have been shown another size for
// longer than a write takes, as after a daemon died on the last step of a resize.
func (p *Pod) volumesLag() bool {
	return !p.volumes.behindSince.IsZero() && p.ops.Passed(p.volumes.behindSince.Add(StatusDelay))
}

func (p *Pod) volumesSynced(s op.Prepare) {
	if !sameVolumeSizes(p.volumes.at, s.VolumeSizes) {
		p.volumes.at = op.VolumeSizes{} // only a resize tells whether a tmpfs has got there
	}
}

func (p *Pod) volumesResized(s op.ResizeVolumes, o op.Outcome) {
	p.volumes.at = op.VolumeSizes{} // one that fails has gone part of the way, which a revert must undo
	switch {
	case o.Failure == nil:
		p.volumes.at = s.VolumeSizes
	case o.Is(op.InUse):
		p.ops.RetryAfter(s.Key(), blockedRetry)
	}
}
