package nodeapi

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
)

type readings struct {
	summary statsapi.Summary
	err     error
}

func (r *readings) Summary(context.Context) (*summaryapi.Summary, error) {
	return &summaryapi.Summary{}, r.err
}
func (r *readings) CPUAndMemory(context.Context) (*statsapi.Summary, error) { return &r.summary, r.err }

func TestResourceMetrics(t *testing.T) {
	at := func(second int64) metav1.Time { return metav1.NewTime(time.Unix(second, 0)) }
	cpu := func(n uint64) *statsapi.CPUStats { return &statsapi.CPUStats{Time: at(90), UsageCoreNanoSeconds: &n} }
	memory := func(n uint64) *statsapi.MemoryStats { return &statsapi.MemoryStats{Time: at(91), WorkingSetBytes: &n} }
	web := statsapi.PodReference{Namespace: "shop", Name: "web"}
	f, stats := newFixture(t), &readings{summary: statsapi.Summary{
		Node: statsapi.NodeStats{CPU: cpu(9e9), Memory: memory(900)},
		Pods: []statsapi.PodStats{
			{PodRef: web, StartTime: at(50), CPU: cpu(2e9), Memory: memory(200), Containers: []statsapi.ContainerStats{
				{Name: "main", StartTime: at(60), CPU: cpu(15e8), Memory: memory(100)},
				{Name: "starting", StartTime: at(89), CPU: cpu(0), Memory: memory(1)},
				{Name: "ended", StartTime: at(60), CPU: cpu(1)},
			}},
			{PodRef: web, StartTime: at(10), CPU: cpu(7e9), Memory: memory(700)}, // the namesake that it replaces
		},
	}}
	f.Stats = stats
	scrape := func(want ...string) {
		t.Helper()
		lines := strings.Split(root.ask(f.handler(), http.MethodGet, "/metrics/resource").Body.String(), "\n")
		lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" || line[0] == '#' })
		if diff := cmp.Diff(want, lines); diff != "" {
			t.Error(diff)
		}
	}
	scrape(`container_cpu_usage_seconds_total{container="main",namespace="shop",pod="web"} 1.5 90000`,
		`container_memory_working_set_bytes{container="main",namespace="shop",pod="web"} 100 91000`,
		`container_start_time_seconds{container="main",namespace="shop",pod="web"} 60`,
		`node_cpu_usage_seconds_total 9 90000`,
		`node_memory_working_set_bytes 900 91000`,
		`pod_cpu_usage_seconds_total{namespace="shop",pod="web"} 2 90000`,
		`pod_memory_working_set_bytes{namespace="shop",pod="web"} 200 91000`,
		`resource_scrape_error 0`)

	stats.err = errors.New("no cgroups")
	scrape(`resource_scrape_error 1`)
	root.want(t, f.handler(), "/stats/summary", http.StatusInternalServerError, "no cgroups")
}
