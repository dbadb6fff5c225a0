package plan

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// StagingDir names the directory in which the volume is staged as a file system.
func (id VolumeID) StagingDir() string {
	return fmt.Sprintf("%s/%x", id.Driver, sha256.Sum256([]byte(id.Handle)))
}

// idOf is the reverse of UniqueName. A handle may contain the separator, and a driver's name cannot.
func idOf(name v1.UniqueVolumeName) VolumeID {
	driver, handle, _ := strings.Cut(strings.TrimPrefix(string(name), namePrefix), "^")
	return VolumeID{Driver: driver, Handle: handle}
}

func (s *State) unrecordedOf(r Request) int {
	return slices.IndexFunc(s.unrecorded, func(f Found) bool {
		return f.Dir == r.Volume.StagingDir() || f.Device != "" && f.Device == r.Device
	})
}

// recognize gives a new volume the staging without a record that is its own, if there is one.
func (s *State) recognize(v *volume, r Request) {
	if i := s.unrecordedOf(r); i >= 0 && !v.inline {
		v.staged, v.staging = uncertain, Staging{Device: s.unrecorded[i].Device, Label: s.stagingFor(r).Label}
		s.unrecorded = slices.Delete(s.unrecorded, i, i+1)
	}
}

// inherit takes from the Node's first list the handles that lost records had. It returns
// the names that nothing on the node accounts for.
func (s *State) inherit(names []v1.UniqueVolumeName) (unexplained []v1.UniqueVolumeName) {
	for _, name := range names {
		if r := (Request{Volume: idOf(name)}); s.unrecordedOf(r) >= 0 {
			s.volume(r)
		} else if s.byID(r.Volume) == nil {
			unexplained = append(unexplained, name)
		}
	}
	return unexplained
}
