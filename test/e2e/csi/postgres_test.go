package csi_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

// As in the official image, the chmod undoes what fsGroup does to the directory at each mount.
const serve = cluster.PostgresShell + `[ -e "$PGDATA" ] || { initdb --no-sync --locale=C --auth=trust; echo "host all all all trust" >>"$PGDATA/pg_hba.conf"; }
	chmod 700 "$PGDATA"
	exec postgres -c listen_addresses='*' -k /tmp`

// pgbench never connects again, and counts the transactions that it has seen committed.
// SIGALRM is how its own clock ends a run.
const load = cluster.PostgresShell + `pgbench --initialize --quiet --scale=1
	pgbench --no-vacuum --client=4 --rate=50 --time=3600 & echo $! >/tmp/pid
	wait $!; echo finished
	` + cluster.Idle

var benchResult = regexp.MustCompile(`actually processed: (\d+)\nnumber of failed transactions: (\d+)`)

func postgresPod(name, script, size string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", script, size))
	pod.Spec.Containers[0].Image = cluster.Postgres.Name
	return pod
}

// database runs the StatefulSet db, and returns its one pod.
func (e *env) database(data *loopcsi.Volume) *v1.Pod {
	e.t.Helper()
	pod, labels := withGroup(postgresPod("db-0", serve, "cpu=100m:500m memory=256Mi:384Mi"), 999), map[string]string{"app": "db"}
	pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = "", new(int64(30))
	c := &pod.Spec.Containers[0]
	c.Env, c.VolumeMounts = []v1.EnvVar{{Name: "PGDATA", Value: "/data/pg"}}, []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	c.ReadinessProbe = &v1.Probe{PeriodSeconds: 1, TimeoutSeconds: 60, ProbeHandler: v1.ProbeHandler{
		Exec: &v1.ExecAction{Command: []string{"sh", "-c", cluster.PostgresShell + "pg_isready"}},
	}}
	_, err := e.Admin.AppsV1().StatefulSets(e.Namespace).Create(e.Ctx, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{
		Selector:             &metav1.LabelSelector{MatchLabels: labels},
		Template:             v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod.Spec},
		VolumeClaimTemplates: []v1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: loopcsi.ClaimSpec(data.PV)}},
	}}, metav1.CreateOptions{})
	e.Must(err)
	pod = e.WaitReady(pod)
	e.pods = append(e.pods, pod)
	return pod
}

func (e *env) sql(db *v1.Pod, query string) string {
	e.t.Helper()
	return e.Exec(db, "main", cluster.PostgresShell+fmt.Sprintf("psql -Atc %q", query))
}

func TestLongPostgreSQLGrowsAndChangesHands(t *testing.T) {
	cluster.Long(t)
	cluster.ResizeletOnly(t, "it runs both agents")
	e := newEnv(t, loopcsi.Options{})
	e.driver.StartResizer()
	data := e.driver.Provision(e.Env, "data-db-0")
	db := e.database(data)
	client := postgresPod("pgbench", load, "")
	client.Spec.Containers[0].Env = []v1.EnvVar{{Name: "PGHOST", Value: db.Status.PodIP}}
	client = e.run(client)
	e.WaitLog(client, "main", "done in")

	const committed, connections = "select count(*) from pgbench_history", "select pid, backend_start from pg_stat_activity where application_name = 'pgbench' order by pid"
	carriesOn := func() {
		t.Helper()
		before, _ := strconv.Atoi(e.sql(db, committed))
		e.Eventually("50 more transactions", func() error {
			now, _ := strconv.Atoi(e.sql(db, committed))
			return want(now >= before+50, "there have been %d", now-before)
		})
	}
	grow := func(milliCPU, memory int64, disk int) {
		t.Helper()
		command := fmt.Sprintf("resize pod/%s -n %s --cpu :%dm --memory :%dMi --storage data=%dMi --timeout %s", db.Name, e.Namespace, milliCPU, memory, disk, cluster.Patience())
		out, err := exec.CommandContext(e.Ctx, "kubectl", strings.Fields(command)...).CombinedOutput()
		t.Logf("kubectl %s\n%s", command, out)
		e.Must(err)
		// The command has waited, so all is in force now.
		limits := e.ContainerCgroup(db, "main").Limits()
		e.same("the limits", []int64{milliCPU, memory << 20}, []int64{limits.MilliCPU, limits.Memory})
		e.hasSize(db, "/data", disk)
		carriesOn()
	}
	carriesOn()
	before := e.sql(db, connections)
	e.same("the connections", "4", e.sql(db, "select count(*) from ("+connections+") c"))

	grow(1000, 512, 1024)
	e.handTo(cluster.Kubelet, stagingDir(data), data.PV.Name)
	grow(1200, 640, 1536)
	e.handTo(cluster.Resizelet, stagingDir(data), data.PV.Name)
	grow(1500, 768, 2048)

	e.same("the connections", before, e.sql(db, connections))
	e.undisturbed(db)
	e.undisturbed(client)
	e.Exec(client, "main", "kill -ALRM $(cat /tmp/pid)")
	log := e.WaitLog(client, "main", "finished\n") // which an aborted client would prevent
	result := benchResult.FindStringSubmatch(log)
	if result == nil || result[2] != "0" {
		t.Fatalf("pgbench says:\n%s", log)
	}
	t.Logf("pgbench made %s transactions", result[1])

	// The pod's successor finds every one of them.
	e.Delete(db)
	db = e.WaitReady(db)
	e.pods = append(e.pods, db)
	e.same("the transactions in the database", result[1], e.sql(db, committed))
	e.same("whether the accounts balance", "t", e.sql(db, "select (select sum(abalance) from pgbench_accounts) = (select sum(delta) from pgbench_history)"))
}
