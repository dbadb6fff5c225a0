package plan

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

var disk, other = VolumeID{Driver: "d", Handle: "a^b"}, VolumeID{Driver: "d", Handle: "other"}

// begin returns the state of a node that lists these volumes, and whose driver is away.
func begin(found []Found, listed ...VolumeID) *State {
	s := New(found, time.Time{})
	s.SetDrivers(map[string]Driver{})
	var node Node
	for _, id := range listed {
		node.InUse.Names = append(node.InUse.Names, id.UniqueName())
	}
	s.SetNode(node)
	return s
}

// expect lets every write and step succeed, and checks the steps and what is in use afterwards.
func expect(t *testing.T, s *State, kinds []Kind, inUse ...VolumeID) (steps []Step) {
	t.Helper()
	for busy := true; busy; {
		work := s.Next(time.Time{})
		if busy = work.InUse != nil || work.Steps != nil; work.InUse != nil {
			s.SetNode(Node{InUse: *work.InUse, Attached: work.InUse.Names})
		}
		for _, step := range work.Steps {
			steps = append(steps, step)
			s.Done(Outcome{Step: step}, time.Time{})
		}
	}
	if !slices.EqualFunc(steps, kinds, func(step Step, kind Kind) bool { return step.Kind == kind }) {
		t.Fatalf("got the steps %+v, want %v", steps, kinds)
	}
	if names := s.inUse.sent.Names; !slices.EqualFunc(names, inUse, func(name v1.UniqueVolumeName, id VolumeID) bool { return name == id.UniqueName() }) {
		t.Fatalf("%v are in use, want %v", names, inUse)
	}
	return steps
}

func request(pod types.UID) Request { return Request{Key: Key{Pod: pod, Name: "pv"}, Volume: disk} }

func TestAFileSystemWithoutARecordIsInUseUntilItIsUnstaged(t *testing.T) {
	s := begin([]Found{{Dir: disk.StagingDir()}}, disk, other)
	expect(t, s, nil, disk)
	s.Register("d", Plugin{})
	if steps := expect(t, s, []Kind{Unstage}); steps[0].Volume != disk {
		t.Errorf("got %+v", steps)
	}
}

func TestADeviceWithoutARecordIsInUseUntilAPodNamesIt(t *testing.T) {
	device := Staging{Device: "pv"}
	s := begin([]Found{{Request: Request{Staging: device}}, {Request: Request{Volume: other}}}, disk, other)
	s.Register("d", Plugin{})
	expect(t, s, []Kind{Unstage}, disk)
	r := request("p")
	r.Staging = device
	s.Want(r, time.Time{})
	s.Release("p", time.Time{})
	if steps := expect(t, s, []Kind{Unstage}); steps[0].Volume != disk || steps[0].Staging != device {
		t.Errorf("got %+v", steps)
	}
}

func TestASuspendedPodHasNoVolumeUntilItIsResumed(t *testing.T) {
	s := begin(nil)
	s.Register("d", Plugin{})
	s.Want(request("p"), time.Time{})
	expect(t, s, []Kind{Stage, Publish}, disk)
	s.Suspend("p", time.Time{})
	expect(t, s, []Kind{Unpublish, Unstage})
	s.Want(request("p"), time.Time{})
	if expect(t, s, nil); !s.Drained([]types.UID{"p"}) || !s.Resume("p") {
		t.Error("the pod is not drained, or not suspended")
	}
	s.Want(request("p"), time.Time{})
	expect(t, s, []Kind{Stage, Publish}, disk)
}

func TestAVolumeIsExpandedThroughAWritableMount(t *testing.T) {
	s, reader := begin(nil), request("reader")
	reader.ReadOnly = true
	s.Register("d", Plugin{})
	s.Want(reader, time.Time{})
	s.Want(request("writer"), time.Time{})
	expect(t, s, []Kind{Stage, Publish, Publish}, disk)
	s.Expand(disk)
	if steps := expect(t, s, []Kind{Expand}, disk); steps[0].Key.Pod != "writer" {
		t.Errorf("got %+v", steps)
	}
}
