package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri"
)

// checkStart works out as much of a start as can be done beside the running instance.
func (j *job) checkStart(ctx context.Context, step op.CheckStart) error {
	if err := j.Devices.Manager.CheckPreStart(ctx, j.pod.UID, step.Start.Container); err != nil {
		return err
	}
	s := starting{Start: step.Start, pod: j.pod, container: j.container(step.Start.Container)}
	if _, _, err := j.containerConfig(ctx, s); errors.Is(err, errImageRemoved) {
		return fmt.Errorf("%w: %w", err, cri.ErrNotFound)
	} else if err != nil {
		return err
	}
	services, err := j.Objects.Services(ctx)
	j.outcome.InService = err != nil || slices.ContainsFunc(services, func(s *v1.Service) bool {
		return s.Namespace == j.pod.Namespace && len(s.Spec.Selector) > 0 && labels.ValidatedSetSelector(s.Spec.Selector).Matches(labels.Set(j.pod.Labels))
	})
	return nil
}
