package static

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/apiclient"
)

// dryRunTimeout is for all of a directory's new pods together. One of them may be the
// very apiserver that is being asked.
const dryRunTimeout = 5 * time.Second

// policyFields are those in which the cluster's policy can make a valid pod invalid:
// a LimitRange's defaults, and --allow-privileged. validate has the rules for both.
var policyFields = regexp.MustCompile(`\.resources\b|\.securityContext\.privileged$`)

// DryRun returns a DirOptions.DryRun that has the apiserver validate a pod's
// mirror pod. Only a field that it finds invalid counts against the pod: static
// pods are not subject to admission, and need no apiserver.
func DryRun(core *apiclient.Client) func(context.Context, *v1.Pod) error {
	return func(ctx context.Context, pod *v1.Pod) error {
		// Admission stops a mirror pod before validation unless its owner is the
		// Node, and a daemon that has just started does not know the Node's UID.
		node, err := core.Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
		if err == nil {
			// A name that is taken is noticed only after validation.
			options := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
			_, err = core.Pods(pod.Namespace).Create(ctx, mirrorFor(pod, node.Name, node.UID), options)
		}
		if !namesInvalidField(err) {
			return nil
		}
		return fmt.Errorf("the apiserver refuses the pod: %w", err)
	}
}

func namesInvalidField(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil {
		return false
	}
	// An admission policy answers Invalid too, but names no field.
	return slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool {
		return cause.Field != "" && !policyFields.MatchString(cause.Field)
	})
}
