package csi

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// Status is where a volume in a pod stands. It is zero until the pod's Want has been read.
type Status struct {
	plan.Status
	// NeedsGroup says that it is for the node to apply the pod's fsGroup, once Published.
	NeedsGroup bool
	name       string
}

// Status never blocks, and does not touch the volume. It fails if the pod's directory
// of that name is another volume's.
func (a *Actor) Status(spec Spec) (Status, error) {
	s := (*a.statuses.Load())[spec.Key()]
	if s.Volume != (plan.VolumeID{}) && s.Volume != spec.volumeID() {
		return Status{}, fmt.Errorf("another of the pod's CSI volumes has the name %q", spec.Name)
	}
	return s, nil
}

// WaitError is a volume that has not got to where its pod wants it.
type WaitError struct {
	Name string // in the pod's spec if that is known, or else its directory's
	plan.Status
}

func (e *WaitError) Error() string { return "waiting for " + e.What() }

// What says what the volume waits for.
func (e *WaitError) What() string {
	driver := e.Volume.Driver
	what := map[plan.Wait]string{
		plan.ForRegistration: fmt.Sprintf("the driver %s to register; its pod must run on this node", driver),
		plan.ForDriverObject: "the apiserver to list the CSIDrivers",
		plan.ForInUse:        "the apiserver to record it in the Node's volumesInUse",
		plan.ForAttachment:   fmt.Sprintf("the controller of %s to attach it to this node", driver),
		plan.ForOtherPod:     "another pod to give it up, as its access mode is ReadWriteOncePod",
		plan.ForOtherStaging: "the pods to end that have it with another SELinux label, volume mode or PersistentVolume",
		plan.ForCall:         fmt.Sprintf("%s of the driver %s", e.Call, driver),
	}[e.Wait]
	if e.Failure != "" {
		what += ", which has failed and is retried: " + e.Failure
	}
	return what
}

// overdue is when the wait is worth a warning.
func (e *WaitError) overdue() time.Time {
	switch {
	case e.Failure != "", e.Wait == plan.ForOtherPod, e.Wait == plan.ForOtherStaging:
		return e.Since
	case e.Wait == plan.ForRegistration: // drivers register again when the daemon starts
		return e.Since.Add(2 * time.Second)
	}
	return e.Since.Add(callTimeout)
}

// Waits returns what the pod's volumes wait for, by name.
func (a *Actor) Waits(pod types.UID) (waits []*WaitError) {
	for key, s := range *a.statuses.Load() {
		if key.Pod == pod && s.Wait != plan.Nothing {
			waits = append(waits, &WaitError{s.name, s.Status})
		}
	}
	slices.SortFunc(waits, func(a, b *WaitError) int { return strings.Compare(a.Name, b.Name) })
	return waits
}

// Problem is what a pod's owner should be warned of now, if anything. Otherwise again
// is when a wait will have lasted too long. The actor itself tells of a failed expansion.
func (s Status) Problem(now time.Time) (again time.Time, err error) {
	wait := &WaitError{s.name, s.Status}
	switch {
	case s.Wait == plan.Nothing, s.Wait == plan.ForCall && s.Call == plan.Expand, s.Mounted && s.Failure == "":
		return time.Time{}, nil
	case now.Before(wait.overdue()):
		return wait.overdue(), nil
	}
	return time.Time{}, wait
}
