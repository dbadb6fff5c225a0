package systemd

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWatchdogIsFedOnlyWhileTheActorsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hung, ready atomic.Bool
		adopted, sent := make(chan struct{}), make(chan string, 100)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go notify(ctx, Options{
			Adopted: func(context.Context) { <-adopted },
			Ping: func(ctx context.Context) error {
				if hung.Load() {
					<-ctx.Done()
				}
				return ctx.Err()
			},
			NotReady: func() string { return map[bool]string{false: "no network\nMAINPID=1"}[ready.Load()] },
			Log:      slog.New(slog.DiscardHandler),
		}, time.Minute, func(message string) { sent <- message })
		after := func(d time.Duration, want ...string) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			var got []string
			for len(sent) > 0 {
				got = append(got, <-sent)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("systemd was sent %q, want %q", got, want)
			}
		}

		after(time.Hour)
		close(adopted)
		after(time.Second, "READY=1", "STATUS=Not Ready: no network MAINPID=1")
		ready.Store(true)
		after(30*time.Second, "STATUS="+NodeReady, "WATCHDOG=1", "WATCHDOG=1")
		hung.Store(true)
		after(time.Hour)
		stop()
		after(0, "STOPPING=1")
	})
}
