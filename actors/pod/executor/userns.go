package executor

import (
	"context"
	"fmt"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (j *job) hostUsers() bool { return ptr.Deref(j.pod.Spec.HostUsers, true) }

// checkUserNamespaces refuses a runtime that might run the pod as the node's own users.
func (j *job) checkUserNamespaces(handler string) error {
	if j.hostUsers() || slices.ContainsFunc(j.View().Runtime.Handlers, func(h node.Handler) bool { return h.Name == handler && h.UserNamespaces }) {
		return nil
	}
	return fmt.Errorf("hostUsers is false, and the runtime's handler %q does not support user namespaces, which need containerd 2 and runc 1.2", handler)
}

// mapUsers gives a pod with hostUsers: false its user namespace. container may be nil.
func (j *job) mapUsers(ctx context.Context, sandbox *runtimeapi.PodSandboxConfig, container *runtimeapi.ContainerConfig) error {
	if j.hostUsers() {
		return nil
	}
	ids, err := j.UserIDs.Acquire(ctx, j.pod.UID)
	if err != nil {
		return fmt.Errorf("finding IDs for the pod's user namespace: %w", err)
	}
	podspec.EnterUserNamespace(podspec.UserNamespace(ids.First, ids.Length), sandbox, container)
	return nil
}
