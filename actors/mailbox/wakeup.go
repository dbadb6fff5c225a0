package mailbox

import "context"

// Wakeup shows that an actor's loop still turns. The loop receives from it and
// does nothing. It must have no buffer.
type Wakeup chan struct{}

// Ping returns once the loop has come round, or with an error when ctx ends.
func (p Wakeup) Ping(ctx context.Context) error {
	select {
	case p <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
