package plan

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// InUse is the CSI part of a Node's volumesInUse. The controller that attaches
// volumes detaches none that is listed there.
type InUse struct {
	Revision uint64 // rises with each change, from 1
	Names    []v1.UniqueVolumeName
}

// Node is what the API's Node says of volumes.
type Node struct {
	Attached []v1.UniqueVolumeName
	// InUse is the Node's list at a time when no write was in flight, with the newest
	// revision that its writer had been given by then. No later write can drop a
	// volume that the revision has.
	InUse InUse
}

type inUse struct {
	node  Node
	known bool // the Node has been seen
	// inherited is what the Node listed when it was first seen.
	inherited []v1.UniqueVolumeName
	// unexplained is the part of that for which the node had no volume.
	unexplained []v1.UniqueVolumeName
	sent        InUse
}

// SetNode takes in the Node's newest state.
func (s *State) SetNode(node Node) {
	u := &s.inUse
	if !u.known {
		u.inherited = slices.DeleteFunc(slices.Clone(node.InUse.Names), func(name v1.UniqueVolumeName) bool { return !IsCSI(name) })
		u.unexplained = s.inherit(u.inherited)
	}
	u.node, u.known = node, true
}

func (u *inUse) confirms(v *volume) bool {
	return v.listedAt != 0 && v.listedAt <= u.node.InUse.Revision && slices.Contains(u.node.InUse.Names, v.id.UniqueName())
}

// list returns the volumes in use, if they have changed. One that has been listed
// stays so until it is forgotten, whatever becomes of its CSIDriver.
func (s *State) list() *InUse {
	u := &s.inUse
	if !u.known {
		return nil
	}
	next := InUse{Revision: u.sent.Revision + 1}
	added := false
	for _, v := range s.volumes {
		name := v.id.UniqueName()
		attaches := s.drivers != nil && !s.drivers[v.id.Driver].SkipsAttach
		if v.listedAt == 0 && !v.inline && (attaches || slices.Contains(u.inherited, name) || slices.Contains(u.unexplained, name)) {
			v.listedAt, added = next.Revision, true
		}
		if v.listedAt != 0 {
			next.Names = append(next.Names, name)
		}
	}
	// A publication without a record may be of any of the inherited volumes.
	if s.byID(VolumeID{}) == nil {
		u.inherited = nil
	}
	// The directories of a raw block device do not tell its handle.
	if !slices.ContainsFunc(s.unrecorded, func(f Found) bool { return f.Device != "" }) {
		u.unexplained = nil
	}
	next.Names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(next.Names, u.inherited, u.unexplained))))
	if u.sent.Revision != 0 && !added && slices.Equal(next.Names, u.sent.Names) {
		return nil
	}
	u.sent = next
	return &next
}
