// Package systemd is the daemon's side of its unit: it says when the daemon is
// ready and how the node is, and feeds the watchdog. The unit itself and the
// package's recipe are beside it.
package systemd

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// NodeReady is the unit's status line while the cluster sees a Ready node.
const NodeReady = "The node is Ready"

// StatusOnlyByForce is the exit status of `resizelet --check` for a node that
// can be taken over, but at a price.
const StatusOnlyByForce = 3

// How often the status line is looked at, while the node is not Ready and while it is.
const notReadyPeriod, readyPeriod = 250 * time.Millisecond, 5 * time.Second

// Options are what Notify asks of the daemon.
type Options struct {
	// Adopted returns when the daemon has its pods, or when its context ends.
	Adopted func(context.Context)
	// Ping returns nil once every part that must not hang has answered.
	Ping func(context.Context) error
	// NotReady says why the node is not Ready; empty if it is.
	NotReady func() string
	Log      *slog.Logger
}

// Notify keeps systemd informed until ctx ends. Outside a unit it only waits.
func Notify(ctx context.Context, opts Options) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		<-ctx.Done()
		return
	}
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		opts.Log.Warn("Cannot read the watchdog's period", "err", err)
	}
	notify(ctx, opts, limit, func(message string) {
		if _, err := daemon.SdNotify(false, message); err != nil {
			opts.Log.Warn("Cannot notify systemd", "err", err)
		}
	})
}

// notify takes a limit of zero for no watchdog.
func notify(ctx context.Context, opts Options, limit time.Duration, send func(string)) {
	defer send(daemon.SdNotifyStopping)
	if opts.Adopted(ctx); ctx.Err() != nil {
		return
	}
	send(daemon.SdNotifyReady)
	var feed <-chan time.Time
	if limit > 0 {
		feed = time.Tick(limit / 4)
	}
	for shown := ""; ; {
		status, period := NodeReady, readyPeriod
		if reason := opts.NotReady(); reason != "" {
			// A new line would begin a message of the runtime's choosing.
			status, period = "Not Ready: "+strings.Join(strings.Fields(reason), " "), notReadyPeriod
		}
		if status != shown {
			shown = status
			send("STATUS=" + status)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
		case <-feed:
			pingCtx, cancel := context.WithTimeout(ctx, limit/4)
			err := opts.Ping(pingCtx)
			cancel()
			if err == nil {
				send(daemon.SdNotifyWatchdog)
			} else if ctx.Err() == nil {
				opts.Log.Error("The watchdog is not fed, and will restart the daemon if this lasts", "err", err)
			}
		}
	}
}
