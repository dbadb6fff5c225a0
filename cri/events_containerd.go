package cri

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/containerd/api/events"
	eventsapi "github.com/containerd/containerd/api/services/events/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	topicExit = "/tasks/exit"
	topicOOM  = "/tasks/oom"

	// exitLag bounds the wait for CRI's status to show an exit.
	exitLag = 30 * time.Second
)

// openContainerdFeed subscribes to containerd's own event service.
func (c *Client) openContainerdFeed(ctx context.Context, topics ...string) (feed, error) {
	var req eventsapi.SubscribeRequest
	for _, topic := range topics {
		req.Filters = append(req.Filters, fmt.Sprintf(`topic==%q,namespace=="k8s.io"`, topic))
	}
	stream, err := eventsapi.NewEventsClient(c.conn).Subscribe(ctx, &req)
	if err != nil {
		return nil, fmt.Errorf("subscribe to containerd's events: %w", err)
	}
	return func(emit func(Event)) error {
		var waiting sync.WaitGroup
		defer waiting.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for {
			envelope, err := stream.Recv()
			if err != nil {
				return fmt.Errorf("read containerd's events: %w", err)
			}
			var (
				exit events.TaskExit
				oom  events.TaskOOM
			)
			switch payload := envelope.GetEvent(); {
			case payload.UnmarshalTo(&oom) == nil:
				emit(Event{Kind: OOM, ID: oom.GetContainerID()})
			// An exec's process has an ID of its own.
			case payload.UnmarshalTo(&exit) == nil && exit.GetID() == exit.GetContainerID():
				waiting.Go(func() {
					c.awaitExit(ctx, exit.GetContainerID())
					emit(Event{Kind: Exited, ID: exit.GetContainerID()})
				})
			}
		}
	}, nil
}

// awaitExit returns once CRI no longer calls id running. containerd's CRI plugin
// learns of an exit when we do, and cleans up before it changes the status; a
// hint passed on earlier would be looked into and found baseless.
func (c *Client) awaitExit(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, exitLag)
	defer cancel()
	for delay := 2 * time.Millisecond; !c.hasExited(ctx, id) && backoff.Sleep(ctx, delay); {
		delay = min(delay*3/2, reconnects.Max) // gentler than doubling: each exit waits for this
	}
}

func (c *Client) hasExited(ctx context.Context, id string) bool {
	container, err := c.ContainerStatus(ctx, id)
	if !errors.Is(err, ErrNotFound) {
		return container.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
	}
	sandbox, err := c.PodSandboxStatus(ctx, id)
	return errors.Is(err, ErrNotFound) || sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_NOTREADY
}
