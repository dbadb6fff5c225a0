package cri

import (
	"context"
	"errors"
	"syscall"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"google.golang.org/grpc/metadata"
)

// RemoveTask ends a container's process behind CRI's back. A start that is cut off
// can leave containerd with a task that its CRI plugin does not know of. The plugin
// can then neither stop nor remove the container, whose name the next start needs.
func (c *Client) RemoveTask(ctx context.Context, id string) error {
	ctx = metadata.AppendToOutgoingContext(ctx, "containerd-namespace", "k8s.io")
	tasks := tasksapi.NewTasksClient(c.conn)
	_, killErr := tasks.Kill(ctx, &tasksapi.KillRequest{ContainerID: id, Signal: uint32(syscall.SIGKILL), All: true})
	if killErr == nil {
		_, killErr = tasks.Wait(ctx, &tasksapi.WaitRequest{ContainerID: id})
	}
	if _, err := tasks.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id}); ignoreNotFound(err) != nil {
		return errors.Join(ignoreNotFound(killErr), err)
	}
	return nil
}
