package node

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestVolumesOfOtherKindsStayInUse(t *testing.T) {
	type names = []v1.UniqueVolumeName
	listed, f := names{"kubernetes.io/csi/d^old", "kubernetes.io/iscsi/disk"}, facts{}
	if got := f.volumesInUse(slices.Clone(listed)); !slices.Equal(got, listed) {
		t.Errorf("before any contribution: %v", got)
	}
	f.contributions = map[Source]Contribution{"csi": {VolumesInUse: &VolumesInUse{Names: names{"kubernetes.io/csi/d^new"}}}}
	if got := f.volumesInUse(listed); !slices.Equal(got, names{"kubernetes.io/iscsi/disk", "kubernetes.io/csi/d^new"}) {
		t.Errorf("got %v", got)
	}
}

func TestVolumesAreNotConfirmedDuringAWrite(t *testing.T) {
	a := &Actor{seen: &v1.Node{}, writer: writer{exists: true}}
	for revision, w := range []writer{{exists: true}, {exists: true, busy: true}, {exists: true, failures: 1}, {}} {
		a.writer = w
		a.facts.contributions = map[Source]Contribution{"csi": {VolumesInUse: &VolumesInUse{Revision: uint64(revision + 1)}}}
		if a.settleVolumes(); a.facts.settledVolumes.Revision != 1 {
			t.Errorf("%+v has confirmed revision %d", w, a.facts.settledVolumes.Revision)
		}
	}
}
