package volume

import (
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// ErrTooFull says that a memory-backed emptyDir holds more than its new size,
// and has been shrunk only as far as its contents.
var ErrTooFull = errors.New("the volume holds more than its new size")

// Resize brings the downward API files and the memory-backed emptyDirs in line
// with the pod's size, without the network. It passes over volumes that are not
// set up yet. errors.Is(err, ErrTooFull) holds only if nothing else went wrong:
// call again later.
func (m *Manager) Resize(in Input) error {
	var failed, tooFull error
	for _, vol := range used(in.Pod) {
		if !followsSize(vol) {
			continue
		}
		d, _ := m.open(in.Pod, vol) // a volume without one was never set up
		r, ok := d.(resizer)
		if !ok {
			continue
		}
		if err := named(vol.Name, r.resize(in)); errors.Is(err, ErrTooFull) {
			tooFull = join(tooFull, err)
		} else {
			failed = join(failed, err)
		}
	}
	if failed != nil {
		return failed
	}
	return tooFull
}

// FollowsSize reports whether Resize has anything to do for the pod.
func FollowsSize(pod *v1.Pod) bool { return slices.ContainsFunc(used(pod), followsSize) }

func followsSize(vol *v1.Volume) bool {
	if vol.EmptyDir != nil {
		return vol.EmptyDir.Medium == v1.StorageMediumMemory
	}
	p := asProjection(vol)
	return p != nil && slices.ContainsFunc(p.Sources, func(s v1.VolumeProjection) bool {
		return s.DownwardAPI != nil && slices.ContainsFunc(s.DownwardAPI.Items, func(f v1.DownwardAPIVolumeFile) bool {
			return f.ResourceFieldRef != nil
		})
	})
}
