package csi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/csi/plan"
)

// resizeConditions are those of a claim that a finished expansion clears.
var resizeConditions = []v1.PersistentVolumeClaimConditionType{
	v1.PersistentVolumeClaimResizing, v1.PersistentVolumeClaimFileSystemResizePending,
	v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError,
}

// expand reads the claim afresh, and does what it asks, if anything. The claim's status
// is the only record, so an expansion that is cut short is found and made again.
func (j *job) expand(ctx context.Context) error {
	if j.claim == nil { // a migrated volume in a pod's own spec has none
		return nil
	}
	pvc, err := j.opts.Objects.PersistentVolumeClaim(ctx, j.spec.Pod.Namespace, j.spec.Claim)
	if err != nil {
		return err
	}
	switch j.claim.asks(pvc) {
	case plan.Pending:
		return j.expandPending(ctx, pvc)
	case plan.Reported:
		return j.expandTo(ctx, pvc, *pvc.Status.Capacity.Storage())
	case plan.NoExpansion:
	}
	return nil
}

func (j *job) expandPending(ctx context.Context, pvc *v1.PersistentVolumeClaim) error {
	pv, err := j.opts.Objects.PersistentVolume(ctx, pvc.Spec.VolumeName)
	if err != nil {
		return err
	}
	size := *pv.Spec.Capacity.Storage()
	if pvc, err = j.patchClaim(ctx, pvc, func(s *v1.PersistentVolumeClaimStatus) { setState(s, v1.PersistentVolumeClaimNodeResizeInProgress) }); err != nil {
		return err
	}
	failure := j.expandTo(ctx, pvc, size)
	if failure != nil && !isOver(failure) {
		return failure
	}
	_, err = j.patchClaim(ctx, pvc, func(s *v1.PersistentVolumeClaimStatus) {
		if failure != nil {
			markFailed(s, failure, pvc.Spec.Resources.Requests.Storage().Cmp(size) < 0)
			return
		}
		if s.Capacity == nil {
			s.Capacity = v1.ResourceList{}
		}
		s.Capacity[v1.ResourceStorage] = size
		delete(s.AllocatedResourceStatuses, v1.ResourceStorage)
		s.Conditions = slices.DeleteFunc(s.Conditions, func(c v1.PersistentVolumeClaimCondition) bool { return slices.Contains(resizeConditions, c.Type) })
	})
	return errors.Join(failure, err)
}

func (j *job) expandTo(ctx context.Context, pvc *v1.PersistentVolumeClaim, size resource.Quantity) error {
	secrets, err := j.secrets(ctx, j.spec.Source.NodeExpandSecretRef)
	if err == nil {
		err = j.call(ctx, func(ctx context.Context, node csipb.NodeClient) error {
			_, err := node.NodeExpandVolume(ctx, &csipb.NodeExpandVolumeRequest{
				VolumeId: j.Volume.Handle, VolumePath: j.target(), StagingTargetPath: j.stagingPath(),
				CapacityRange: &csipb.CapacityRange{RequiredBytes: size.Value()}, VolumeCapability: j.capability(), Secrets: secrets,
			})
			return err
		})
	}
	pod := podutil.Reference(j.spec.Pod, "")
	switch {
	case err == nil:
		j.claim.size.Store(size.Value())
		message := fmt.Sprintf("MountVolume.NodeExpandVolume succeeded for volume %q %s", j.spec.Name, j.opts.NodeName)
		j.opts.Recorder.Event(pod, v1.EventTypeNormal, "FileSystemResizeSuccessful", message)
		j.opts.Recorder.Event(pvc, v1.EventTypeNormal, "FileSystemResizeSuccessful", message)
	case ctx.Err() == nil:
		j.opts.Recorder.Eventf(pod, v1.EventTypeWarning, "VolumeResizeFailed", "NodeExpandVolume failed for volume %q: %v", j.spec.Name, err)
	}
	return err
}

// setState leaves alone the claim of an older resizer, which knows no states.
func setState(s *v1.PersistentVolumeClaimStatus, state v1.ClaimResourceStatus) {
	if s.AllocatedResourceStatuses[v1.ResourceStorage] != "" {
		s.AllocatedResourceStatuses[v1.ResourceStorage] = state
	}
}

// markFailed hands the claim back to the resizer if the size can never be had, or its
// owner has since asked for less.
func markFailed(s *v1.PersistentVolumeClaimStatus, failure error, withdrawn bool) {
	if code := status.Code(failure); withdrawn || code == codes.InvalidArgument || code == codes.OutOfRange || code == codes.NotFound {
		setState(s, v1.PersistentVolumeClaimNodeResizeInfeasible)
	}
	i := slices.IndexFunc(s.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return c.Type == v1.PersistentVolumeClaimNodeResizeError
	})
	if i < 0 {
		i = len(s.Conditions)
		s.Conditions = append(s.Conditions, v1.PersistentVolumeClaimCondition{Type: v1.PersistentVolumeClaimNodeResizeError, LastTransitionTime: metav1.Now()})
	}
	s.Conditions[i].Status, s.Conditions[i].Message = v1.ConditionTrue, "NodeExpandVolume failed: "+failure.Error()
}

// patchClaim fails if the claim has changed since it was read, as by a further expansion.
func (j *job) patchClaim(ctx context.Context, pvc *v1.PersistentVolumeClaim, edit func(*v1.PersistentVolumeClaimStatus)) (*v1.PersistentVolumeClaim, error) {
	after := v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{ResourceVersion: pvc.ResourceVersion}, Status: *pvc.Status.DeepCopy()}
	edit(&after.Status)
	from, fromErr := json.Marshal(v1.PersistentVolumeClaim{Status: pvc.Status})
	to, toErr := json.Marshal(after)
	patch, err := strategicpatch.CreateTwoWayMergePatch(from, to, after)
	if err := errors.Join(fromErr, toErr, err); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	patched, err := j.opts.API.PersistentVolumeClaims(pvc.Namespace).Patch(ctx, pvc.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil {
		return nil, fmt.Errorf("writing the status of claim %q: %w", pvc.Name, err)
	}
	return patched, nil
}
