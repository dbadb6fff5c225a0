package nodeapi_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestHealthAndConfiguration(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	if got := e.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/healthz"); got != "ok" {
		t.Errorf("/healthz is %q", got)
	}
	anyone := caller{env: e}
	if status, body := anyone.do(http.MethodGet, "http://127.0.0.1:10248/healthz"); status != http.StatusOK || body != "ok" {
		t.Errorf("the health port answered %d, %q", status, body)
	}
	if status, _ := anyone.do(http.MethodGet, "http://127.0.0.1:10248/pods"); status != http.StatusNotFound {
		t.Errorf("the health port answered %d for /pods", status)
	}
	if conn, err := net.Dial("tcp", net.JoinHostPort(e.NodeIP, "10248")); err == nil {
		_ = conn.Close()
		t.Error("the health port is open on the node's address")
	}

	config := getJSON[map[string]kubeletconfig.KubeletConfiguration](t, e, "/configz")["kubeletconfig"]
	if config.Authentication.X509.ClientCAFile != cluster.CAFile || config.Port != 10250 || ptr.Deref(config.Authentication.Anonymous.Enabled, true) {
		t.Errorf("/configz lacks the file's settings or the defaults: %+v", config)
	}
}

// hungry holds 20 MiB and uses all the CPU that it may.
func hungry(e *cluster.Env) *v1.Pod {
	pod := e.Run(cluster.Pod("hungry", cluster.Container("main", "head -c 20971520 /dev/zero >/dev/shm/held; echo full; while :; do :; done", "cpu=50m:100m memory=64Mi")))
	e.WaitLog(pod, "main", "full")
	return pod
}

func TestPodsAndTheirUsage(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := hungry(e)
	listed := getJSON[v1.PodList](t, e, "/pods").Items
	if i := slices.IndexFunc(listed, func(p v1.Pod) bool { return p.UID == pod.UID }); i < 0 || listed[i].Spec.Containers[0].Image != cluster.Busybox {
		t.Errorf("/pods has %d pods, and not this one", len(listed))
	}

	// A figure is right if it lies between two readings of the kernel's. The
	// kubelet answers from a cache, so it takes a few tries to catch up.
	group := e.ContainerCgroup(pod, "main")
	least := group.CPUTime()
	check := func(cpu time.Duration, memory float64) error {
		if most := group.CPUTime(); cpu < least || cpu > most || memory < 20<<20 || memory > 40<<20 {
			return fmt.Errorf("the container has %s and %.0f bytes, want %s to %s and a little over 20 MiB", cpu, memory, least, most)
		}
		return nil
	}
	for _, query := range []string{"", "?only_cpu_and_memory=true"} {
		e.Eventually("/stats/summary"+query, func() error {
			summary := getJSON[statsapi.Summary](t, e, "/stats/summary"+query)
			i := slices.IndexFunc(summary.Pods, func(p statsapi.PodStats) bool { return p.PodRef.UID == string(pod.UID) })
			if i < 0 || len(summary.Pods[i].Containers) != 1 {
				return errors.New("the summary lacks the container")
			}
			c := summary.Pods[i].Containers[0]
			if c.CPU == nil || c.Memory == nil || summary.Node.NodeName != cluster.NodeName || (summary.Node.Fs != nil) != (query == "") {
				return fmt.Errorf("the summary has %+v on the node %+v", c, summary.Node)
			}
			return check(time.Duration(ptr.Deref(c.CPU.UsageCoreNanoSeconds, 0)), float64(ptr.Deref(c.Memory.WorkingSetBytes, 0)))
		})
	}

	e.Eventually("/metrics/resource", func() error {
		_, text := admin(e).ask(http.MethodGet, "/metrics/resource")
		value := func(series string) float64 {
			_, rest, _ := strings.Cut(text, "\n"+series+" ")
			number, _, _ := strings.Cut(strings.Replace(rest, "\n", " ", 1), " ")
			n, _ := strconv.ParseFloat(number, 64)
			return n
		}
		ofPod := fmt.Sprintf(`namespace=%q,pod="hungry"}`, e.Namespace)
		ofMain := `{container="main",` + ofPod
		for _, series := range []string{"node_cpu_usage_seconds_total", "node_memory_working_set_bytes", "pod_cpu_usage_seconds_total{" + ofPod, "pod_memory_working_set_bytes{" + ofPod} {
			if value(series) <= 0 {
				return fmt.Errorf("the metrics lack %s", series)
			}
		}
		if started := time.Unix(int64(value("container_start_time_seconds"+ofMain)), 0); started.Before(pod.CreationTimestamp.Time) || started.After(time.Now()) {
			return fmt.Errorf("the metrics have the container start at %s", started)
		}
		return check(time.Duration(value("container_cpu_usage_seconds_total"+ofMain)*1e9), value("container_memory_working_set_bytes"+ofMain))
	})
}
