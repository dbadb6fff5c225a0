package nodeapi_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"

	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/resizelet/resizelet/test/cluster"
)

// A container that its quota holds back waits for CPU. A figure is right if it lies
// between two readings of the kernel's.
func TestPressure(t *testing.T) {
	if _, err := os.ReadFile("/sys/fs/cgroup/cpu.pressure"); err != nil {
		t.Skip("it takes cgroup v2 and PSI: make test-guest")
	}
	t.Parallel()
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("throttled", cluster.Container("main", "while :; do :; done", "cpu=50m:250m")))
	number := func(pattern, text string) float64 {
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if match == nil {
			return -1
		}
		n, err := strconv.ParseFloat(match[1], 64)
		e.Must(err)
		return n
	}
	group := e.ContainerCgroup(pod, "main")
	micros := func() float64 { return number(`some .*total=(\d+)`, group.Read("cpu.pressure")) }
	e.Eventually("the container to wait for CPU", func() error {
		if micros() <= 0 {
			return fmt.Errorf("it has %s", group.Read("cpu.pressure"))
		}
		return nil
	})
	least := micros()
	e.Eventually("both routes to show the pressure", func() error {
		_, text := admin(e).ask(http.MethodGet, "/metrics/cadvisor")
		series := func(name string) float64 {
			return number(`container_pressure_`+name+`_seconds_total\{container="main".*pod="throttled"\} (\S+)`, text)
		}
		for _, name := range []string{"cpu_stalled", "memory_waiting", "memory_stalled", "io_waiting", "io_stalled"} {
			if series(name) < 0 {
				return fmt.Errorf("/metrics/cadvisor lacks %s", name)
			}
		}
		summary, summed := getJSON[statsapi.Summary](t, e, "/stats/summary"), -1.0
		for _, p := range summary.Pods {
			if p.PodRef.UID == string(pod.UID) && len(p.Containers) == 1 && p.Containers[0].CPU.PSI != nil && p.Memory.PSI != nil && summary.Node.IO != nil {
				summed = float64(p.Containers[0].CPU.PSI.Some.Total)
			}
		}
		scraped, most := series("cpu_waiting")*1e6, micros()
		if min(scraped, summed) < least-1 || max(scraped, summed) > most+1 {
			return fmt.Errorf("they have %.0f and %.0f µs, want %.0f to %.0f", scraped, summed, least, most)
		}
		return nil
	})
}
