package metrics

import (
	"runtime"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/version"
)

// Kubelet has the kubelet's series that stock alerts and dashboards read. The buckets are
// the kubelet's too, so that nodes of both agents can be summed.
type Kubelet struct {
	// ClientRenewalErrors and ServingRenewalErrors count failed requests for certificates.
	ClientRenewalErrors, ServingRenewalErrors prometheus.Counter

	build            *prometheus.GaugeVec
	evictions        *prometheus.CounterVec
	requests         *prometheus.CounterVec
	requestDurations *prometheus.HistogramVec
	starts           map[StartStage]prometheus.Observer
}

// StartStage is a point in the start of a new pod.
type StartStage uint8

const (
	FirstContainerStarted StartStage = iota // timed from when the node saw the pod
	PodRunning                              // likewise
	AllContainersStarted                    // timed from the pod's creation
)

func newKubelet(f promauto.Factory) Kubelet {
	startBuckets := []float64{0.5, 1, 2, 3, 4, 5, 6, 8, 10, 20, 30, 45, 60, 120, 180, 240, 300, 360, 480, 600, 900, 1200, 1800, 2700, 3600}
	return Kubelet{
		ClientRenewalErrors: f.NewCounter(prometheus.CounterOpts{
			Name: "kubelet_certificate_manager_client_expiration_renew_errors", Help: "Failed tries to renew the node's client certificate.",
		}),
		ServingRenewalErrors: f.NewCounter(prometheus.CounterOpts{
			Name: "kubelet_server_expiration_renew_errors", Help: "Failed tries to renew the node's serving certificate.",
		}),
		build: f.NewGaugeVec(prometheus.GaugeOpts{Name: "kubernetes_build_info", Help: "1, with the version that the Node reports as labels."},
			[]string{"major", "minor", "git_version", "go_version", "compiler", "platform", "git_commit", "git_tree_state", "build_date"}),
		evictions: f.NewCounterVec(prometheus.CounterOpts{Name: "kubelet_evictions", Help: "Pods that the node has evicted."}, []string{"eviction_signal"}),
		requests:  f.NewCounterVec(prometheus.CounterOpts{Name: "rest_client_requests_total", Help: "Requests to the apiserver."}, []string{"code", "host", "method"}),
		requestDurations: f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rest_client_request_duration_seconds", Help: "Time until the apiserver began to answer.",
			Buckets: []float64{0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60},
		}, []string{"host", "verb"}),
		starts: map[StartStage]prometheus.Observer{
			FirstContainerStarted: f.NewHistogramVec(prometheus.HistogramOpts{
				Name: "kubelet_pod_worker_duration_seconds", Help: "Time from seeing a new pod until its first container had started.",
			}, []string{"operation_type"}).WithLabelValues("create"),
			PodRunning: f.NewHistogram(prometheus.HistogramOpts{
				Name: "kubelet_pod_start_duration_seconds", Help: "Time from seeing a new pod until it was Running.", Buckets: startBuckets,
			}),
			AllContainersStarted: f.NewHistogram(prometheus.HistogramOpts{
				Name: "kubelet_pod_start_total_duration_seconds", Help: "Time from a pod's creation until all its containers had started.", Buckets: startBuckets,
			}),
		},
	}
}

// SetVersion takes the version that the Node reports.
func (k *Kubelet) SetVersion(reported string) {
	var major, minor string
	if v, err := version.ParseSemantic(reported); err == nil {
		major, minor = strconv.Itoa(int(v.Major())), strconv.Itoa(int(v.Minor()))
	}
	k.build.WithLabelValues(major, minor, reported, runtime.Version(), runtime.Compiler, runtime.GOOS+"/"+runtime.GOARCH, "", "", "").Set(1)
}

// Evictions returns the counter of a signal.
func (k *Kubelet) Evictions(signal string) prometheus.Counter {
	return k.evictions.WithLabelValues(signal)
}

// Requested takes a request to the apiserver, with a status of 0 if no answer came.
func (k *Kubelet) Requested(host, method string, status int, took time.Duration) {
	code := "<error>"
	if status != 0 {
		code = strconv.Itoa(status)
	}
	k.requests.WithLabelValues(code, host, method).Inc()
	k.requestDurations.WithLabelValues(host, method).Observe(took.Seconds())
}

func (k *Kubelet) Started(stage StartStage, took time.Duration) {
	k.starts[stage].Observe(max(took, 0).Seconds()) // the apiserver's clock may be ahead
}
