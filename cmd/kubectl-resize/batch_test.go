package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// Each resize takes a second of the test's clock, and a bad one half that.
func TestBatch(t *testing.T) {
	for name, c := range map[string]struct {
		parallel       int
		restart, named bool
		second         outcome
		blocked        string
		status         int
		took           time.Duration
		says           string
	}{
		"three at a time":                      {second: done, took: 2 * time.Second, says: "[6/6] pod/"},
		"one at a time on restart":             {restart: true, second: done, took: 6 * time.Second, says: "Done in 1s (app: cpu 1:none -> 2:none, with a restart)"},
		"as many as asked":                     {restart: true, parallel: 6, second: done, took: time.Second},
		"stops at a refusal":                   {second: deferred, status: exitDeferred, took: time.Second, says: "Of 6 pods: 2 succeeded, 1 did not, 3 not tried."},
		"passes a pod that went":               {second: gone, took: 2 * time.Second, says: "5 succeeded, 1 did not, 0 not tried"},
		"stops at a budget":                    {second: done, blocked: "p2", status: exitTimeout, took: time.Minute, says: "2 succeeded, 1 did not, 3 not tried"},
		"a refusal ends the wait for a budget": {second: deferred, blocked: "p2", status: exitDeferred, took: time.Second, says: "1 succeeded, 1 did not, 4 not tried"},
		"stops at a named pod that went":       {second: gone, named: true, status: exitError, took: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var out strings.Builder
				b := batch{out: newOutput(&out, formatText), parallel: c.parallel, named: map[string]bool{"p1": c.named}}
				for i := range 6 {
					pod := podOf("cpu=1")
					pod.Name = fmt.Sprint("p", i)
					if c.restart {
						pod.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}}
					}
					ch, err := plan(t, pod, "--cpu 2")
					if err != nil {
						t.Fatal(err)
					}
					b.changes = append(b.changes, ch)
				}
				b.admit = func(ctx context.Context, ch *change) *answer {
					if ch.pod.Name == c.blocked {
						backoff.Sleep(ctx, time.Minute)
						return &answer{outcome: timedOut}
					}
					return nil
				}
				b.apply = func(_ context.Context, ch *change) answer {
					if ch.pod.Name == "p1" && c.second != done {
						time.Sleep(time.Second / 2)
						return answer{outcome: c.second}
					}
					time.Sleep(time.Second)
					return answer{outcome: done}
				}
				start := time.Now()
				status := b.run(t.Context())
				if took := time.Since(start); status != c.status || took != c.took || !strings.Contains(out.String(), c.says) {
					t.Errorf("status %d after %s, want %d after %s and %q in\n%s", status, took, c.status, c.took, c.says, out.String())
				}
			})
		})
	}
}
