package node

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// VolumesInUse is the list of CSI volumes for the Node's status. Those of other kinds,
// which the kubelet has listed, stay there.
type VolumesInUse = plan.InUse

func (f *facts) contributedVolumes() *VolumesInUse {
	for _, c := range f.contributions {
		if c.VolumesInUse != nil {
			return c.VolumesInUse
		}
	}
	return nil
}

func (f *facts) volumesInUse(listed []v1.UniqueVolumeName) []v1.UniqueVolumeName {
	contributed := f.contributedVolumes()
	if contributed == nil {
		return listed
	}
	return slices.Concat(slices.DeleteFunc(listed, plan.IsCSI), contributed.Names)
}

// settleVolumes notes the Node's list at a time when no write can change it. The Node
// alone would not do: it may show a volume that a write in flight is about to drop.
func (a *Actor) settleVolumes() {
	if w := &a.writer; w.busy || w.failures > 0 || !w.exists {
		return
	}
	a.facts.settledVolumes = &VolumesInUse{Names: a.seen.Status.VolumesInUse}
	if contributed := a.facts.contributedVolumes(); contributed != nil {
		a.facts.settledVolumes.Revision = contributed.Revision
	}
}
