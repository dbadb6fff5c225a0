package cgroup

import (
	"os"
	"path"
	"testing"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

func TestOOMKillsOutlastTheirContainer(t *testing.T) {
	onV2(t, func(f fixture) {
		pod := f.pod(units.Limits{Shares: 2, Quota: units.None, Period: 100_000, Memory: units.None})
		g, w := f.container(pod, 32<<20)
		bystander := f.start() // keeps the cgroup from emptying
		f.must(g.writeNumber("cgroup.procs", int64(bystander.pid)))
		f.must(w.orders.Encode(order{Verb: take, Size: 256 << 20}))
		_ = w.cmd.Wait()
		want := func(id string, kills uint64) {
			f.Helper()
			if got, err := pod.OOMKillsOfExited(id); err != nil || got != kills {
				f.Fatalf("for the exit of %s the count is %d, want %d: %v", id, got, kills, err)
			}
		}
		want(path.Base(g.path), 1)
		want("another", 0)

		bystander.kill()
		f.eventually("the container's group to go", func() bool {
			_ = os.Remove(g.dir(memory)) // unless systemd does
			return !g.exists()
		})
		want("another", 1)
	})
}
