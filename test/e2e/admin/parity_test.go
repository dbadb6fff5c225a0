package admin_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// scrape reads a route of the node's HTTPS API.
func (o operator) scrape(path string) string {
	return o.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy"+path)
}

func (o operator) families(paths ...string) map[string]*dto.MetricFamily {
	all := map[string]*dto.MetricFamily{}
	for _, path := range paths {
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(o.scrape(path) + "\n"))
		o.Must(err)
		maps.Copy(all, families)
	}
	return all
}

// shape is a family's type and the names of its labels.
func shape(f *dto.MetricFamily) string {
	var labels []string
	for _, m := range f.GetMetric() {
		for _, l := range m.GetLabel() {
			labels = append(labels, l.GetName())
		}
	}
	slices.Sort(labels)
	return fmt.Sprint(f.GetType(), slices.Compact(labels))
}

// counted lists a family's series that are not zero, with their values.
func counted(f *dto.MetricFamily) map[string]float64 {
	series := map[string]float64{}
	for _, m := range f.GetMetric() {
		var labels []string
		for _, l := range m.GetLabel() {
			labels = append(labels, l.GetName()+"="+l.GetValue())
		}
		if value := m.GetCounter().GetValue() + m.GetGauge().GetValue(); value != 0 {
			series[strings.Join(labels, ",")] = value
		}
	}
	return series
}

// Each agent takes the same resizes. What resizelet serves under a name that is
// not its own must have the kubelet's type and labels, and count as it does.
func TestDashboardsForTheKubeletKeepWorking(t *testing.T) {
	o := newOperator(t)
	served := map[cluster.Agent]map[string]*dto.MetricFamily{}
	for _, agent := range []cluster.Agent{cluster.Kubelet, cluster.Resizelet} {
		o.RestartAgent(cluster.Settings{Agent: agent})
		spec := cluster.Pod("probed", cluster.Container("main", cluster.Idle, "cpu=100m:200m memory=32Mi:"))
		spec.Spec.Containers[0].ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"true"}}}, PeriodSeconds: 1}
		probed, waiting, filler := o.Run(spec), o.idle("waiting", cpu(100)), o.idle("filler", cpu(o.allCPU()-300))
		probed = o.WaitSettled(o.resize(probed, "cpu=50m:300m memory=:256Mi"))
		waiting = o.WaitResizePending(o.resize(waiting, cpu(600)), v1.PodReasonDeferred)
		o.Delete(filler)
		waiting = o.WaitSettled(waiting)
		o.WaitResizePending(o.resize(waiting, cpu(o.allCPU())), v1.PodReasonDeferred)
		o.WaitResizePending(o.resize(probed, "cpu=1000:1000"), v1.PodReasonInfeasible)
		o.scrape("/healthz")
		o.Eventually("the pod's network is measured", func() error {
			served[agent] = o.families("/metrics", "/metrics/cadvisor", "/metrics/probes", "/metrics/slis")
			if !strings.Contains(served[agent]["container_network_receive_bytes_total"].String(), probed.Name) {
				return fmt.Errorf("%s has no such series", agent)
			}
			return nil
		})
		o.Kubectl("delete", "pods", "--all")
	}

	theirs, ours := served[cluster.Kubelet], served[cluster.Resizelet]
	for name, family := range ours {
		prefix, _, _ := strings.Cut(name, "_")
		switch {
		case prefix == "resizelet", prefix == "go", prefix == "process":
		case prefix == "machine": // cAdvisor adds the machine's IDs
		case strings.HasPrefix(name, "kubelet_certificate_manager"), strings.HasSuffix(name, "_renew_errors"): // the kubelet has them only while it rotates
		case name == "kubelet_evictions": // and this only once it has evicted
		case theirs[name] == nil:
			t.Errorf("the kubelet has no %s", name)
		case shape(family) != shape(theirs[name]):
			t.Errorf("%s is %s, and the kubelet's is %s", name, shape(family), shape(theirs[name]))
		}
	}
	for _, name := range []string{
		"kubelet_container_requested_resizes_total", "kubelet_pod_pending_resizes", "kubelet_pod_in_progress_resizes",
		"kubelet_pod_infeasible_resizes_total", "kubelet_node_name", "kubelet_running_pods", "machine_cpu_cores",
	} {
		got, want := counted(ours[name]), counted(theirs[name])
		if name == "machine_cpu_cores" {
			want = map[string]float64{"": slices.Collect(maps.Values(want))[0]}
		}
		if diff := cmp.Diff(want, got); diff != "" || ours[name] == nil {
			t.Errorf("%s (-kubelet +resizelet):\n%s", name, diff)
		}
	}
	bounds := func(f *dto.MetricFamily) (all []float64) {
		for _, b := range f.GetMetric()[0].GetHistogram().GetBucket() {
			all = append(all, b.GetUpperBound())
		}
		return all
	}
	starts := []string{"kubelet_pod_worker_duration_seconds", "kubelet_pod_start_duration_seconds", "kubelet_pod_start_total_duration_seconds"}
	for _, name := range append(starts, "kubelet_pod_resize_duration_milliseconds", "rest_client_request_duration_seconds") {
		if diff := cmp.Diff(bounds(theirs[name]), bounds(ours[name])); diff != "" {
			t.Errorf("the buckets of %s (-kubelet +resizelet):\n%s", name, diff)
		}
	}
	for _, name := range starts {
		if h := ours[name].GetMetric()[0].GetHistogram(); h.GetSampleCount() != 3 || h.GetSampleSum() <= 0 {
			t.Errorf("%s has %d starts in %f s, want the 3 pods'", name, h.GetSampleCount(), h.GetSampleSum())
		}
	}
	for name, labels := range map[string]string{
		"kubernetes_build_info":         "git_version=" + o.Node().Status.NodeInfo.KubeletVersion + ",",
		"kubernetes_healthcheck":        "name=syncloop,type=healthz",
		"kubernetes_healthchecks_total": "name=ping,status=success,type=healthz",
		"rest_client_requests_total":    "code=200,host=" + strings.TrimPrefix(cluster.APIServer, "https://") + ",method=PATCH",
	} {
		if got := fmt.Sprint(counted(ours[name])); !strings.Contains(got, labels) {
			t.Errorf("%s has no series with %s: %s", name, labels, got)
		}
	}
	if got := counted(ours["kubelet_pod_deferred_accepted_resizes_total"]); !maps.Equal(got, map[string]float64{"retry_trigger=pods_removed": 1}) {
		t.Errorf("the deferred resizes that were granted are %v", got)
	}
	for _, name := range []string{
		"container_cpu_usage_seconds_total", "container_cpu_cfs_throttled_periods_total", "container_memory_working_set_bytes", "container_oom_events_total",
		"prober_probe_total", "prober_probe_duration_seconds", "kubelet_certificate_manager_client_ttl_seconds", "kubelet_certificate_manager_server_ttl_seconds",
	} {
		if ours[name] == nil {
			t.Errorf("there is no %s", name)
		}
	}
	o.Eventually("the deleted pods' series are gone", func() error {
		if text := o.scrape("/metrics") + o.scrape("/metrics/cadvisor") + o.scrape("/metrics/probes"); strings.Contains(text, o.Namespace) {
			return errors.New("some are left")
		}
		return nil
	})
}
