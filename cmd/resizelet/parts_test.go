package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPartsStopInOrder(t *testing.T) {
	for name, failure := range map[string]error{"on a signal": nil, "when a part fails": errors.New("the store is gone")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, signal := context.WithCancel(t.Context())
				defer signal()
				var stopped []string
				stopsIn := func(d time.Duration, name string) func(context.Context) {
					return func(ctx context.Context) {
						<-ctx.Done()
						time.Sleep(d)
						stopped = append(stopped, name)
					}
				}
				var first, rest parts
				first.add(stopsIn(time.Minute, "pods"))
				rest.add(stopsIn(0, "rest"))
				if failure == nil {
					signal()
				} else {
					rest = append(rest, func(context.Context) error { return failure })
				}
				err := runInOrder(ctx, first, func() { time.Sleep(time.Second); stopped = append(stopped, "flush") }, rest)
				if !errors.Is(err, failure) || !slices.Equal(stopped, []string{"pods", "flush", "rest"}) {
					t.Errorf("stopped %q with the error %v", stopped, err)
				}
			})
		})
	}
}
