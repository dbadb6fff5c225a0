// Package shrink_test lowers memory limits through the API, and checks what the
// kernel holds as well as what the status says.
package shrink_test

import (
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

const (
	mi = int64(1 << 20)

	watchAnnotation    = "resizelet.io/shrink-watch"
	patienceAnnotation = "resizelet.io/shrink-patience"
)

func TestMain(m *testing.M) {
	var options cluster.Options
	if flag.Parse(); !testing.Short() {
		options.Images = []cluster.Image{cluster.Postgres}
	}
	cluster.Main(m, options)
}

type rig struct {
	*cluster.Env
	t *testing.T
}

func newRig(t *testing.T) rig {
	cluster.ResizeletOnly(t, "the kubelet takes page cache for memory in use, and one reading for proof")
	return rig{Env: cluster.New(t), t: t}
}

// idlePod has one container, main, and a short watch.
func idlePod(name, size string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, size))
	pod.Annotations = map[string]string{watchAnnotation: "200ms"}
	return pod
}

// allocate makes a container take anonymous memory, until the returned function is called.
func (r rig) allocate(pod *v1.Pod, container string, bytes int64) (free func()) {
	r.t.Helper()
	// dd keeps its buffer for as long as the pipe is open and full.
	r.Exec(pod, container, fmt.Sprintf(`mkfifo /tmp/held /tmp/free
		(dd if=/dev/zero bs=%d count=1 | { head -c1; echo >/tmp/held; read _ </tmp/free; }; echo >/tmp/held) </dev/null >/dev/null 2>&1 &
		read _ </tmp/held`, bytes))
	return func() {
		r.t.Helper()
		r.Exec(pod, container, "echo >/tmp/free; read _ </tmp/held; rm /tmp/held /tmp/free")
	}
}

var heldMessage = regexp.MustCompile(`memory limit \((\d+)\) below current usage \((\d+)\)`)

// held waits for the contract's Error about a limit, and returns the usage that it names.
func (r rig) held(pod *v1.Pod, limit int64) (_ *v1.Pod, usage int64) {
	r.t.Helper()
	pod = r.Wait(pod, "its shrink to be held", func(p *v1.Pod) bool {
		c := cluster.Condition(p, v1.PodResizeInProgress)
		return c.Reason == v1.PodReasonError && c.ObservedGeneration >= pod.Generation || p.Generation >= pod.Generation && cluster.Settled(p)
	})
	message := cluster.Condition(pod, v1.PodResizeInProgress).Message
	figures := heldMessage.FindStringSubmatch(message)
	if figures == nil || figures[1] != strconv.FormatInt(limit, 10) {
		r.t.Fatalf("the condition says %q, want it to hold a limit of %d", message, limit)
	}
	usage, err := strconv.ParseInt(figures[2], 10, 64)
	r.Must(err)
	return pod, usage
}

// wantLimit checks a container's memory limit in the kernel, the runtime's record and the status.
func (r rig) wantLimit(pod *v1.Pod, container string, want int64) {
	r.t.Helper()
	for place, got := range map[string]int64{
		"kernel":  r.ContainerCgroup(pod, container).Limits().Memory,
		"runtime": r.Container(pod, container).GetResources().GetLinux().GetMemoryLimitInBytes(),
		"status":  cluster.Status(pod, container).Resources.Limits.Memory().Value(),
	} {
		if got != want {
			r.t.Errorf("the %s has a memory limit of %d for %s, want %d", place, got, container, want)
		}
	}
}

func (r rig) wantPodLimit(pod *v1.Pod, want int64) {
	r.t.Helper()
	if got := r.PodCgroup(pod).Limits().Memory; got != want {
		r.t.Errorf("the pod's cgroup has a memory limit of %d, want %d", got, want)
	}
}

// wantUnharmed checks that no process of the pod was killed, and that none is frozen or throttled.
func (r rig) wantUnharmed(pod *v1.Pod) {
	r.t.Helper()
	for _, status := range r.Get(pod).Status.ContainerStatuses {
		if status.RestartCount != 0 || status.State.Running == nil {
			r.t.Fatalf("%s has restarted or stopped: %+v", status.Name, status)
		}
		group, events := r.ContainerCgroup(pod, status.Name), "memory.oom_control"
		if isolate.CgroupV2() {
			events = "memory.events"
			if high := group.Read("memory.high"); high != "max" {
				r.t.Errorf("%s is throttled at %s", status.Name, high)
			}
		}
		if kills := group.Stat(events, "oom_kill"); kills != 0 {
			r.t.Errorf("%d processes of %s were killed", kills, status.Name)
		}
		r.Exec(pod, status.Name, "true")
	}
}

// wantNoError checks that no version of a pod gave VPA a reason to evict it, up to its settling.
func (r rig) wantNoError(history *cluster.History, pod *v1.Pod) {
	r.t.Helper()
	history.Wait("its size to settle", func(p *v1.Pod) bool { return p.Generation >= pod.Generation && cluster.Settled(p) })
	for _, version := range history.Versions() {
		if c := cluster.Condition(version.Pod, v1.PodResizeInProgress); c.Reason+c.Message != "" {
			r.t.Fatalf("the resize was once reported as %s", strings.TrimSpace(c.Reason+" "+c.Message))
		}
	}
}

// awaitCache waits until page cache has brought the main container's usage up to
// want. The machine may drop that cache at any time, and reread brings it back.
func (r rig) awaitCache(pod *v1.Pod, want int64, reread string) {
	r.Eventually("page cache to shrink through", func() error {
		if usage := r.ContainerCgroup(pod, "main").MemoryUsage(); usage < want {
			r.Exec(pod, "main", reread)
			return fmt.Errorf("the container uses %d", usage)
		}
		return nil
	})
}
