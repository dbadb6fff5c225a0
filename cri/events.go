package cri

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

type EventKind int

const (
	// Resync means that events may have been lost: look at everything.
	Resync EventKind = iota
	// Exited means that a container or sandbox has stopped, and its status shows it.
	Exited
	// OOM means that a container has run out of memory. It may live on.
	OOM
)

func (k EventKind) String() string { return [...]string{"Resync", "Exited", "OOM"}[k] }

// Event is a hint to look again. It may repeat, or name an ID that is long gone.
type Event struct {
	Kind EventKind
	ID   string // of a container or a sandbox; empty for Resync
}

// No runtime acknowledges a subscription. An answer to a later call all but
// proves it, and a second Resync after this long covers the rest.
const subscriptionSlack = time.Second

// A feed is an open subscription. It passes on events until it breaks.
type feed func(emit func(Event)) error

// Watch calls handle with the runtime's events, one at a time, until ctx ends.
// It subscribes again whenever the stream breaks, and each subscription starts
// with a Resync. handle must not block.
func (c *Client) Watch(ctx context.Context, handle func(Event)) {
	for failures := 1; ; failures++ {
		began := time.Now()
		subscribed := false
		err := c.subscribe(ctx, func(e Event) { subscribed = true; handle(e) })
		if ctx.Err() != nil {
			return
		}
		if subscribed && time.Since(began) > subscriptionSlack {
			failures = 1
		}
		if failures == 1 {
			c.log.Warn("Watching the runtime's events failed; retrying", "error", err)
		}
		if !backoff.Sleep(ctx, reconnects.Delay(failures)) {
			return
		}
	}
}

// subscribe serves one subscription, and returns why it ended.
func (c *Client) subscribe(ctx context.Context, handle func(Event)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	feeds, err := c.openFeeds(ctx)
	if err != nil {
		return err
	}
	if _, err := c.Version(ctx); err != nil {
		return err
	}
	events := make(chan Event)
	emit := func(e Event) {
		select {
		case events <- e:
		case <-ctx.Done():
		}
	}
	for _, f := range feeds {
		group.Go(func() error { return f(emit) })
	}
	handle(Event{Kind: Resync})
	slack := time.After(subscriptionSlack)
	for {
		select {
		case e := <-events:
			handle(e)
		case <-slack:
			handle(Event{Kind: Resync})
		case <-ctx.Done():
			return group.Wait()
		}
	}
}

// openFeeds picks the sources anew each time: the runtime may have been upgraded.
func (c *Client) openFeeds(ctx context.Context) ([]feed, error) {
	v, err := c.Version(ctx)
	if err != nil {
		return nil, err
	}
	// 1.6 has no CRI events, and on 1.7 subscribers take each other's.
	if strings.HasPrefix(strings.TrimPrefix(v.GetRuntimeVersion(), "v"), "1.") {
		all, err := c.openContainerdFeed(ctx, topicExit, topicOOM)
		return []feed{all}, err
	}
	exits, exitsErr := c.openCRIFeed(ctx)
	ooms, oomsErr := c.openContainerdFeed(ctx, topicOOM) // CRI has no such event
	return []feed{exits, ooms}, errors.Join(exitsErr, oomsErr)
}

func (c *Client) openCRIFeed(ctx context.Context) (feed, error) {
	stream, err := c.runtime.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
	if err != nil {
		return nil, fmt.Errorf("subscribe to CRI events: %w", err)
	}
	return func(emit func(Event)) error {
		for {
			e, err := stream.Recv()
			if err != nil {
				return fmt.Errorf("read CRI events: %w", err)
			}
			if e.GetContainerEventType() == runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT {
				emit(Event{Kind: Exited, ID: e.GetContainerId()})
			}
		}
	}, nil
}
