// Package plan decides the order of the calls to CSI drivers, and does nothing. It
// has no clock, no goroutine and no I/O, so a simulation drives the very code that
// runs on a node.
//
// A volume is listed in the Node's volumesInUse, seen attached, staged, and published
// to each pod. It comes down in the reverse order. It has one step in flight, and
// waits for no other volume's. Next looks only at the state, so an input may be repeated.
package plan

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// VolumeID is a volume as its driver knows it. It is zero for a publication whose
// record cannot be read.
type VolumeID struct{ Driver, Handle string }

const namePrefix = "kubernetes.io/csi/"

// IsCSI reports whether a name in a Node's status is that of a CSI volume.
func IsCSI(name v1.UniqueVolumeName) bool { return strings.HasPrefix(string(name), namePrefix) }

// UniqueName is the volume's name in a Node's status.
func (id VolumeID) UniqueName() v1.UniqueVolumeName {
	return v1.UniqueVolumeName(namePrefix + id.Driver + "^" + id.Handle)
}

// Key names a publication, which is one volume in one pod.
type Key struct {
	Pod  types.UID
	Name string // of its directory: the PersistentVolume's, or an inline volume's own
}

// Staging is how a volume is staged. All pods that have it at one time must agree.
type Staging struct {
	// Device is empty for a file system. For a raw block device it is the
	// PersistentVolume's name, after which the directories are named.
	Device string
	// Label is the SELinux context that it is mounted with, if any.
	Label string
}

// Request is what a pod asks of a volume.
type Request struct {
	Key
	Volume VolumeID
	Staging
	// Inline volumes are neither attached nor staged.
	Inline bool
	// Exclusive is ReadWriteOncePod.
	Exclusive bool
	ReadOnly  bool
}

// Found is what the disk has of a volume at start: a publication or, without a Key,
// a staging. A record is written before its call, so the call may or may not have worked.
type Found struct {
	Request
	// Mounted says that the publication's target is a mount point.
	Mounted bool
	// Orphaned says that the pod's directory is gone, so that nobody will release it.
	Orphaned bool
	// Dir is the StagingDir of a staged file system that has no record, and so no Volume.
	// Of such a raw block device only the Device is known.
	Dir string
}

// Plugin is what a registered driver can do.
type Plugin struct{ Expands bool }

// Driver is what a CSIDriver object says. The zero value stands for a missing one.
type Driver struct{ SkipsAttach, Republishes, SELinuxMount bool }

// progress is how far a stage or a publish is known to have come.
type progress uint8

const (
	absent    progress = iota
	uncertain          // a call may have done all, some or none of its work
	present
)

// intent is what a pod has said of a publication.
type intent uint8

const (
	undecided intent = iota // found on disk, and left as it is until its pod speaks
	wanted
	released
)

type volume struct {
	id           VolumeID
	inline       bool
	publications []*publication // oldest first
	busy         *Step

	staged     progress
	staging    Staging // unless staged is absent
	stageRetry retry

	expandDue   bool
	expandRetry retry

	// listedAt is the revision of volumesInUse that first had it; 0 if none has.
	listedAt uint64
}

type publication struct {
	Request
	intent intent
	since  time.Time // of the intent
	state  progress
	retry  retry
	// mounted says that a pod can use the target, as far as is known.
	mounted bool
	// awaitsExpand holds a new pod back until the claim has been checked for a pending expansion.
	awaitsExpand bool
	republishAt  time.Time // zero if it is not due
	queried      bool
}

// State is all of a node's CSI volumes. It is not safe for concurrent use.
type State struct {
	volumes []*volume // oldest first
	plugins map[string]Plugin
	drivers map[string]Driver // nil until they have been listed
	inUse   inUse
	// unrecorded are the stagings whose volume is not known yet.
	unrecorded []Found
	suspended  map[types.UID]bool
}

// New begins with what the disk has.
func New(found []Found, now time.Time) *State {
	s := &State{plugins: map[string]Plugin{}, suspended: map[types.UID]bool{}}
	for _, f := range found {
		if f.Key == (Key{}) && f.Volume == (VolumeID{}) {
			s.unrecorded = append(s.unrecorded, f)
			continue
		}
		v := s.volume(f.Request)
		if !v.inline && (v.staged == absent || f.Key == Key{}) {
			v.staged, v.staging = uncertain, f.Staging
		}
		if f.Key == (Key{}) {
			continue
		}
		p := &publication{Request: f.Request, since: now, state: uncertain, mounted: f.Mounted}
		if f.Orphaned {
			p.intent = released
		}
		v.publications = append(v.publications, p)
	}
	return s
}

// volume finds or adds the request's volume.
func (s *State) volume(r Request) *volume {
	v := s.byID(r.Volume)
	if v == nil {
		v = &volume{id: r.Volume, inline: r.Inline || r.Volume == VolumeID{}}
		s.volumes = append(s.volumes, v)
		s.recognize(v, r)
	}
	return v
}

func (s *State) byID(id VolumeID) *volume {
	if i := slices.IndexFunc(s.volumes, func(v *volume) bool { return v.id == id }); i >= 0 {
		return s.volumes[i]
	}
	return nil
}

func (s *State) byKey(key Key) (*volume, *publication) {
	for _, v := range s.volumes {
		if p := v.find(func(p *publication) bool { return p.Key == key }); p != nil {
			return v, p
		}
	}
	return nil, nil
}

func (v *volume) find(match func(*publication) bool) *publication {
	if i := slices.IndexFunc(v.publications, match); i >= 0 {
		return v.publications[i]
	}
	return nil
}

// Want asks for a publication. It reports false if the pod has been released or
// suspended, or has another volume under that name.
func (s *State) Want(r Request, now time.Time) bool {
	v, p := s.byKey(r.Key)
	switch {
	case s.suspended[r.Pod]:
		return false
	case p == nil:
		v, p = s.volume(r), &publication{}
		v.publications = append(v.publications, p)
	case p.intent == released, v.id != r.Volume && v.id != VolumeID{}:
		return false
	case p.intent == wanted:
		return true
	case v.id == VolumeID{}: // the pod says what the damaged record could not
		v.publications = slices.DeleteFunc(v.publications, func(q *publication) bool { return q == p })
		v = s.volume(r)
		v.publications = append(v.publications, p)
		if !v.inline && v.staged == absent {
			v.staged, v.staging = uncertain, s.stagingFor(r)
		}
	}
	p.Request, p.intent, p.since = r, wanted, now
	v.stageRetry = retry{} // it may be that of an unstage
	return true
}

// Release gives up all of a pod's publications. Nothing of the pod may run.
func (s *State) Release(pod types.UID, now time.Time) {
	for _, v := range s.volumes {
		for _, p := range v.publications {
			if p.Pod == pod && p.intent != released {
				p.intent, p.since, p.retry = released, now, retry{}
				v.stageRetry = retry{} // an unstage need not wait out the back-off of a stage
			}
		}
	}
}

// Suspend is Release for a pod that lives on, and so would ask again. Until Resume it gets nothing.
func (s *State) Suspend(pod types.UID, now time.Time) {
	s.suspended[pod] = true
	s.Release(pod, now)
}

// Resume reports whether the pod was suspended.
func (s *State) Resume(pod types.UID) bool {
	was := s.suspended[pod]
	delete(s.suspended, pod)
	return was
}

// Register says that a driver has registered, or has done so again. What has failed
// is tried again at once.
func (s *State) Register(driver string, plugin Plugin) {
	s.plugins[driver] = plugin
	s.retryNow(func(v *volume) bool { return v.id.Driver == driver })
}

func (s *State) Deregister(driver string) { delete(s.plugins, driver) }

// SetDrivers takes all of the cluster's CSIDriver objects.
func (s *State) SetDrivers(drivers map[string]Driver) {
	s.retryNow(func(v *volume) bool {
		was, had := s.drivers[v.id.Driver]
		is, has := drivers[v.id.Driver]
		return was != is || had != has
	})
	s.drivers = drivers
}

func (s *State) retryNow(match func(*volume) bool) {
	for _, v := range s.volumes {
		if match(v) {
			v.stageRetry.at, v.expandRetry.at = time.Time{}, time.Time{}
			for _, p := range v.publications {
				p.retry.at = time.Time{}
			}
		}
	}
}

// Expand says that the volume's claim calls for an expansion on the node.
func (s *State) Expand(id VolumeID) {
	if v := s.byID(id); v != nil {
		v.expandDue = true
	}
}

// Republish brings the next NodePublishVolume forward, if the driver asks for such calls.
func (s *State) Republish(key Key, now time.Time) {
	if _, p := s.byKey(key); p != nil && p.state == present {
		p.republishAt = now
	}
}

// Query asks for a turn in which the driver may be asked about a publication.
func (s *State) Query(key Key) {
	if _, p := s.byKey(key); p != nil {
		p.queried = true
	}
}
