package plan

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Wait is what a publication waits for.
type Wait uint8

const (
	Nothing         Wait = iota
	ForRegistration      // of its driver
	ForDriverObject      // the list of CSIDrivers
	ForInUse             // the write of the Node's volumesInUse
	ForAttachment
	ForOtherPod     // which has a ReadWriteOncePod volume
	ForOtherStaging // in another volume mode, or with another SELinux label
	ForCall         // Status.Call, to be made or to return
)

// Status is where a publication stands.
type Status struct {
	Volume VolumeID
	// Mounted says that the target was a mount point at start, or has been published since.
	Mounted bool
	// Published says that this daemon has done all that a new pod needs.
	Published bool
	// Expands says that the volume would follow its claim's size.
	Expands bool

	Wait Wait
	Call Kind
	// Since is when the pod asked for the volume, or gave it up.
	Since time.Time
	// Failure is that of the last try of Call.
	Failure string
}

// Statuses returns the status of every publication. Call it after Next.
func (s *State) Statuses() map[Key]Status {
	all := map[Key]Status{}
	for _, v := range s.volumes {
		for _, p := range v.publications {
			all[p.Key] = s.status(v, p)
		}
	}
	return all
}

func (s *State) status(v *volume, p *publication) Status {
	plugin, registered := s.plugins[v.id.Driver]
	status := Status{
		Volume: v.id, Since: p.since, Published: p.live() && !p.awaitsExpand, Mounted: p.mounted && !p.awaitsExpand && p.intent != released,
		Expands: p.live() && !v.inline && plugin.Expands,
	}
	call := func(kind Kind, r retry) { status.Wait, status.Call, status.Failure = ForCall, kind, r.failure }
	switch obstacle := s.obstacle(v, p); {
	case p.intent == undecided:
	case p.live() && p.retry.failures == 0 && !v.expandDue && (v.busy == nil || v.busy.Kind != Expand):
	case !registered && v.id != VolumeID{}:
		status.Wait = ForRegistration
	case p.intent == released && v.publishing(p):
		call(Publish, retry{})
	case p.intent == released:
		call(Unpublish, p.retry)
	case p.live() && p.retry.failures == 0:
		call(Expand, v.expandRetry)
	case obstacle != Nothing:
		status.Wait = obstacle
	case v.busy != nil && v.busy.Kind == Unstage:
		call(Unstage, v.stageRetry)
	case !v.inline && v.staged != present:
		call(Stage, v.stageRetry)
	default:
		call(Publish, p.retry)
	}
	return status
}

// Holds reports whether the pod has, or has asked for, a publication.
func (s *State) Holds(pod types.UID) bool {
	return slices.ContainsFunc(s.volumes, func(v *volume) bool {
		return v.find(func(p *publication) bool { return p.Pod == pod }) != nil
	})
}

// Drained reports whether the pods hold nothing, and every volume that no pod holds is
// unstaged and out of the Node's volumesInUse. Call it after Next.
func (s *State) Drained(pods []types.UID) bool {
	if slices.ContainsFunc(pods, s.Holds) || slices.ContainsFunc(s.volumes, func(v *volume) bool { return len(v.publications) == 0 }) {
		return false
	}
	u := &s.inUse
	return u.node.InUse.Revision == u.sent.Revision && !slices.ContainsFunc(u.node.InUse.Names, func(name v1.UniqueVolumeName) bool {
		return IsCSI(name) && !slices.Contains(u.sent.Names, name)
	})
}
