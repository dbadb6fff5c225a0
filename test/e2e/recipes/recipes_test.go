package recipes_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func long(t *testing.T) {
	cluster.Long(t)
	t.Parallel()
}

// javaRecipe has an init container build app.jar.
func javaRecipe(t *testing.T, heading string) *program {
	p := recipe(t, heading, jvm, listens(8080))
	spec := &p.pod.Spec
	spec.Volumes = []v1.Volume{{Name: "app"}}
	main := &spec.Containers[0]
	main.WorkingDir, main.VolumeMounts = "/app", []v1.VolumeMount{{Name: "app", MountPath: "/app"}}
	spec.InitContainers = []v1.Container{{
		Name: "build", Image: jvm.Name, WorkingDir: main.WorkingDir, VolumeMounts: main.VolumeMounts,
		Command: []string{"sh", "-c", "javac -d . /App.java && jar --create --file app.jar --main-class App *.class"},
	}}
	return p
}

func TestLongJVM(t *testing.T) {
	long(t)
	for _, collector := range []string{"ZGC", "Shenandoah"} {
		t.Run(collector, func(t *testing.T) {
			t.Parallel()
			p := javaRecipe(t, "JVM")
			if main := &p.pod.Spec.Containers[0]; collector == "Shenandoah" {
				main.Command = slices.Replace(main.Command, 1, 3, "-XX:+UseShenandoahGC")
			}
			p.start()
			t.Log(p.sh("java --version | head -1"))
			p.ask("hold", 50)
			p.ask("churn", 500)

			p.resize("1Gi")
			p.wantLimit(512, 512)
			p.ask("hold", 400)
			p.wantUses(384)

			p.ask("hold", 50)
			p.resize("384Mi")
			p.wantLimit(192, 192)
			p.ask("churn", 500)
			p.wantUnharmed(0)
		})
	}
}

// followsByRestart takes a program whose heap is most of a limit of 256Mi.
func followsByRestart(p *program) {
	p.wantLimit(150, 256)
	p.resize("1Gi")
	p.wantLimit(650, 1024)
	p.ask("hold", 400)
	p.wantUses(256)

	p.resize("256Mi")
	p.wantLimit(150, 256)
	p.ask("hold", 80)
	p.wantUnharmed(2)
}

func TestLongJVMWithARestart(t *testing.T) {
	long(t)
	p := javaRecipe(t, "JVM with a restart")
	p.start()
	followsByRestart(p)
}

func TestLongNode(t *testing.T) {
	long(t)
	p := recipe(t, "Node.js", node, listens(8080))
	p.start()
	t.Log(p.sh("node --version"))
	followsByRestart(p)
}

func TestLongNodeCannotUseARaiseInPlace(t *testing.T) {
	long(t)
	p := recipe(t, "Node.js", node, listens(8080))
	p.pod.Spec.Containers[0].ResizePolicy, p.pod.Spec.RestartPolicy = nil, v1.RestartPolicyNever
	p.start()
	p.resize("1Gi")
	if _, err := get(&unpooled, p.url("hold", 400)); err == nil {
		t.Fatal("the heap has grown past the limit that it started with")
	}
	p.WaitLog(p.pod, "main", "JavaScript heap out of memory")
}

func TestLongRedis(t *testing.T) {
	long(t)
	p := recipe(t, "Redis", redis, listens(6379))
	p.start()
	t.Log(p.sh("redis-server --version"))
	fill := func() { p.sh("redis-benchmark -q -t set -d 65536 -r 100000000 -n 8000 -c 2") }
	wantMax := func(want string) {
		t.Helper()
		if info := p.sh("redis-cli info memory"); !strings.Contains(info, "maxmemory_human:"+want) {
			t.Errorf("want a maxmemory of %s:\n%s", want, info)
		}
	}
	fill()

	p.resize("512Mi")
	wantMax("384.00M")
	fill()
	p.wantUses(256)

	p.resize("96Mi")
	wantMax("72.00M")
	fill()
	p.wantUnharmed(0)

	// Its arguments say 96mb, which is all of the limit.
	_, _ = p.TryExec(p.pod, "main", "redis-cli shutdown") // the container may be gone before the answer comes
	p.pod = p.Wait(p.pod, "to run again", func(pod *v1.Pod) bool { s := cluster.Status(pod, "main"); return s.RestartCount == 1 && s.Ready })
	p.sh("until redis-cli info memory | grep -q maxmemory_human:72.00M; do sleep 0.1; done")
	fill()
	p.wantUnharmed(1)
}

func (p *program) wantSetting(name, want string) {
	p.t.Helper()
	if got := p.sh(`psql -Atc "show ` + name + `"`); got != want {
		p.t.Errorf("%s is %s, want %s", name, got, want)
	}
}

var answersQueries = v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"psql", "-c", "select"}}}

func TestLongPostgreSQL(t *testing.T) {
	long(t)
	p := recipe(t, "PostgreSQL", postgres, answersQueries)
	p.start()
	t.Log(p.sh("psql --version"))
	p.sh(`psql -c "create unlogged table t as select md5(i::text) || repeat('x', 200) as v from generate_series(1, 600000) i"`)
	sorts := func(how string) {
		t.Helper()
		if plan := p.sh(`psql -c "set max_parallel_workers_per_gather = 0" -c "explain analyze select * from t order by v"`); !strings.Contains(plan, "Sort Method: "+how) {
			t.Errorf("want the sort method %s:\n%s", how, plan)
		}
	}
	sorts("external")

	p.resize("4Gi")
	p.wantSetting("effective_cache_size", "3GB")
	sorts("quicksort")

	p.resize("128Mi") // less than that sort has taken
	p.wantSetting("work_mem", "8MB")
	sorts("external")
	p.wantUnharmed(0)
}

func TestLongPostgreSQLWithARestart(t *testing.T) {
	long(t)
	p := recipe(t, "PostgreSQL with a restart", postgres, answersQueries)
	p.start()
	const fill = `psql -c "create unlogged table t as select repeat('x', 1000) from generate_series(1, 300000)" -c "create extension pg_prewarm" -c "select pg_prewarm('t')"`
	p.resize("1280Mi")
	p.wantSetting("shared_buffers", "320MB")
	p.sh(fill)
	p.wantUses(256)

	p.resize("128Mi")
	p.wantSetting("shared_buffers", "32MB")
	p.sh(fill)
	p.wantUnharmed(2)
}

func TestThePageShowsTheGoHandlerThatIsTested(t *testing.T) {
	if shown := block(t, "Go", "go"); !strings.Contains(string(read("goserver/main.go")), shown) {
		t.Errorf("goserver/main.go does not have:\n%s", shown)
	}
}

func TestLongGo(t *testing.T) {
	long(t)
	p := recipe(t, "Go", golang, listens(8080))
	p.start()
	p.ask("hold", 20)
	p.ask("churn", 500)

	p.resize("512Mi")
	p.wantLimit(384, 384)
	p.ask("hold", 200)
	p.ask("churn", 500)
	p.wantUses(128)

	p.ask("hold", 20)
	p.resize("96Mi")
	p.wantLimit(72, 72)
	p.ask("churn", 500)
	p.wantUnharmed(0)
}
