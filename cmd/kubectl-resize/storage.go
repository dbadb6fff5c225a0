package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const storageAnnotation = "resizelet.io/storage-requested"

// storageFlag is what the user asks of one volume of a pod.
type storageFlag struct {
	volume string
	size   *figure
}

func parseStorageFlag(text string) (w storageFlag, err error) {
	volume, size, _ := strings.Cut(text, "=")
	if volume == "" || size == "" {
		return w, errors.New("give VOLUME=SIZE, such as data=20Gi")
	}
	w.volume = volume
	w.size, err = parseFigure(v1.ResourceStorage, size)
	return w, err
}

// claimChange is the expansion of one volume.
type claimChange struct {
	volume string
	claim  *v1.PersistentVolumeClaim // as it was read
	size   resource.Quantity
}

func (c claimChange) String() string {
	if has := c.claim.Status.Capacity.Storage(); has.Cmp(c.size) != 0 {
		return fmt.Sprintf("volume %s: %s -> %s", c.volume, has, &c.size)
	}
	return fmt.Sprintf("volume %s has %s already", c.volume, &c.size)
}

func (c *client) planClaims(ctx context.Context, pod *v1.Pod, flags []storageFlag) (changes []claimChange, err error) {
	for _, w := range flags {
		name, err := claimName(pod, w.volume)
		if err != nil {
			return nil, err
		}
		claim, err := c.claims.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		size, err := w.size.resolve(v1.ResourceStorage, claim.Status.Capacity)
		switch has := claim.Status.Capacity.Storage(); {
		case err != nil:
			return nil, fmt.Errorf("volume %s: %w", w.volume, err)
		case claim.Status.Phase != v1.ClaimBound || size == nil:
			return nil, fmt.Errorf("the claim %s is not bound to a volume", name)
		case size.Cmp(*has) < 0:
			return nil, fmt.Errorf("volume %s has %s, and a volume cannot shrink", w.volume, has)
		}
		changes = append(changes, claimChange{w.volume, claim, *size})
	}
	return changes, nil
}

func claimName(pod *v1.Pod, volume string) (string, error) {
	var others []string
	for _, v := range pod.Spec.Volumes {
		var claim string
		switch {
		case v.PersistentVolumeClaim != nil:
			claim = v.PersistentVolumeClaim.ClaimName
		case v.Ephemeral != nil:
			claim = ephemeral.VolumeClaimName(pod, &v)
		default:
			continue
		}
		if v.Name == volume {
			return claim, nil
		}
		others = append(others, v.Name)
	}
	if others == nil {
		return "", errors.New("the pod has no volume with a claim")
	}
	return "", fmt.Errorf("the pod has no volume %q with a claim, only %s", volume, strings.Join(others, ", "))
}

// expand patches claims, and waits until each has its size. The node sets a claim's
// capacity only once the file system has grown.
func (c *client) expand(ctx context.Context, o *options, pod *v1.Pod, changes []claimChange) answer {
	for _, ch := range changes {
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"resources":{"requests":{"storage":%q}}}}`, ch.claim.UID, &ch.size)
		switch _, err := c.claims.Patch(ctx, ch.claim.Name, types.MergePatchType, patch, o.patchOptions()); {
		case err != nil && ctx.Err() != nil:
			return answer{timedOut, "the apiserver has not answered the patch of the claim " + ch.claim.Name + ", which may still take effect"}
		case err != nil:
			return answer{refused, fmt.Sprintf("volume %s: %v", ch.volume, err)}
		}
	}
	if o.dryRun == dryServer {
		return answer{outcome: possible}
	}
	// A node may not watch claims by default, and reads them again when their pod changes.
	// Without this it finds the new size a little later, so a failure does not count.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`, pod.UID, storageAnnotation, join(changes))
	_, _ = c.pods.Patch(ctx, pod.Name, types.MergePatchType, patch, o.patchOptions())
	if !o.wait {
		return answer{outcome: patched}
	}
	for _, ch := range changes {
		if a := c.awaitClaim(ctx, ch); a.outcome != done {
			return answer{a.outcome, fmt.Sprintf("volume %s: %s", ch.volume, a.reason)}
		}
	}
	return answer{outcome: done}
}

func (c *client) awaitClaim(ctx context.Context, ch claimChange) answer {
	last := answer{waiting, "the apiserver has not answered"}
	for {
		switch claim, err := c.claims.Get(ctx, ch.claim.Name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err) || err == nil && claim.UID != ch.claim.UID:
			return answer{failed, "the claim was deleted"}
		case err == nil:
			last = ch.evaluate(claim)
		case ctx.Err() == nil:
			last.reason = "the claim cannot be read: " + err.Error()
		}
		if last.outcome != waiting {
			return last
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return answer{timedOut, last.reason}
		}
	}
}

func (c claimChange) evaluate(claim *v1.PersistentVolumeClaim) answer {
	status := claim.Status
	stage, cause := status.AllocatedResourceStatuses[v1.ResourceStorage], ""
	onNode := stage == v1.PersistentVolumeClaimNodeResizePending || stage == v1.PersistentVolumeClaimNodeResizeInProgress
	for _, condition := range status.Conditions {
		switch condition.Type {
		case v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError:
			cause = ": " + condition.Message
		case v1.PersistentVolumeClaimFileSystemResizePending:
			onNode = true
		}
	}
	// A refusal may still be of an earlier size.
	current := status.AllocatedResources.Storage().Cmp(c.size) == 0
	switch {
	case status.Capacity.Storage().Cmp(c.size) >= 0:
		return answer{outcome: done}
	case claim.Spec.Resources.Requests.Storage().Cmp(c.size) < 0:
		return answer{failed, "someone else has given the claim another size since"}
	case current && (stage == v1.PersistentVolumeClaimControllerResizeInfeasible || stage == v1.PersistentVolumeClaimNodeResizeInfeasible):
		return answer{infeasible, "the driver refuses the size" + cause}
	case onNode:
		return answer{waiting, "the disk has grown, and the node has yet to grow the file system" + cause}
	}
	return answer{waiting, "the driver's controller has yet to grow the disk" + cause}
}
