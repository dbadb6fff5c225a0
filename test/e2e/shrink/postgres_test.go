package shrink_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

// The table outgrows the 64MB of shared buffers, so they fill up, and with its
// log it leaves about 150Mi in the page cache.
const serve = cluster.PostgresShell + `initdb --no-sync --locale=C --auth=trust
	pg_ctl start --wait --timeout=600 -o "-c shared_buffers=64MB -c listen_addresses= -k /tmp"
	pgbench --initialize --quiet --scale=5
	psql -c "create extension pg_prewarm" -c "select pg_prewarm('pgbench_accounts')"
	echo loaded
	while [ ! -e /tmp/stop ]; do pgbench --no-vacuum --client=4 --rate=200 --time=2; done
	echo finished
	` + cluster.Idle

var benchRound = regexp.MustCompile(`actually processed: [1-9]\d*\nnumber of failed transactions: (\d+)`)

func TestPostgreSQLUnderLoad(t *testing.T) {
	if testing.Short() {
		t.Skip("its image is left out with -short")
	}
	t.Parallel()
	r := newRig(t)
	pod := idlePod("postgres", "cpu=100m:1 memory=128Mi:384Mi")
	pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Command = cluster.Postgres.Name, []string{"/bin/sh", "-c", serve}
	pod = r.Run(pod)
	r.WaitLog(pod, "main", "loaded\n")
	rounds := func() [][]string { return benchRound.FindAllStringSubmatch(r.Logs(pod, "main"), -1) }
	carriesOn := func() {
		before := len(rounds())
		r.Eventually("a round of pgbench", func() error {
			if len(rounds()) == before {
				return fmt.Errorf("the log is %s", r.Logs(pod, "main"))
			}
			return nil
		})
	}
	carriesOn()

	history := r.Record(pod)
	pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "cpu=200m:2 memory=256Mi:768Mi"}))
	r.wantLimit(pod, "main", 768*mi)
	carriesOn()

	r.awaitCache(pod, 160*mi, `find "$PGDATA" -type f | xargs cat >/dev/null 2>&1; true`)
	pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=32Mi:128Mi"}))
	r.wantLimit(pod, "main", 128*mi)
	r.wantNoError(history, pod)
	carriesOn()

	pod, usage := r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:48Mi"}), 48*mi)
	if usage < 64*mi {
		t.Errorf("the condition names a usage of %d, less than the shared buffers", usage)
	}
	carriesOn()
	r.wantLimit(r.Get(pod), "main", 128*mi)

	r.Exec(pod, "main", "touch /tmp/stop")
	r.WaitLog(pod, "main", "finished\n") // which an aborted client would prevent
	for _, round := range rounds() {
		if round[1] != "0" {
			t.Errorf("%s transactions of a round failed", round[1])
		}
	}
	r.wantUnharmed(pod)
}
