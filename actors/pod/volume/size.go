package volume

import (
	"errors"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ErrTooFull says that a memory-backed emptyDir holds more than its new size,
// and has been shrunk only as far as its contents.
var ErrTooFull = errors.New("it holds more than its new size")

// Resize brings the downward API files and the memory-backed emptyDirs in line
// with the pod's size, and never waits for the network. Volumes that are not set
// up yet get that size when they are: a Sync of the same or an older generation
// of the pod does not undo it. errors.Is(err, ErrTooFull) holds only if nothing
// else went wrong: call again later.
func (m *Manager) Resize(in Input) error {
	s := m.sizingOf(in.Pod.UID)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resized = in
	var failed, tooFull error
	for _, vol := range used(in.Pod) {
		if !followsSize(vol) {
			continue
		}
		d, _ := m.driverFor(in.Pod, vol) // a volume without one was never set up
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
	_, p := asProjection(vol)
	return p != nil && slices.ContainsFunc(p.Sources, func(s v1.VolumeProjection) bool {
		return s.DownwardAPI != nil && slices.ContainsFunc(s.DownwardAPI.Items, func(f v1.DownwardAPIVolumeFile) bool {
			return f.ResourceFieldRef != nil
		})
	})
}

// sizing orders one pod's Resize against its Sync, which may have been waiting
// for the apiserver since before the size changed.
type sizing struct {
	mu      sync.Mutex // held for local work only
	resized Input      // of the latest Resize
}

// write runs f, which puts sizes on disk, with the newest that are known.
func (s *sizing) write(in Input, f func(sized Input) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.resized; r.Pod != nil && r.Pod.Generation >= in.Pod.Generation {
		return f(r)
	}
	return f(in)
}

func (m *Manager) sizingOf(uid types.UID) *sizing {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sizings[uid] == nil {
		m.sizings[uid] = &sizing{}
	}
	return m.sizings[uid]
}

func (m *Manager) forget(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sizings, uid)
}
