package quota

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

const (
	scaleQueues = 500
	maxResident = 200 << 20
)

// BenchmarkDecision takes a review from its decoding to the write of its
// reservation. The webhook fills its caches over HTTP, from a stand-in for the
// apiserver that makes each page as it is asked for. The peak includes the stand-in,
// and a second list of everything beside the full caches, as after an outage.
func BenchmarkDecision(b *testing.B) {
	for _, pods := range []int{500, 50_000} {
		b.Run(fmt.Sprint(pods, "pods"), func(b *testing.B) {
			h := runAgainst(b, &standIn{pods: pods})
			request := growthOf(scalePod(pods - 1))
			b.ReportAllocs()
			for b.Loop() {
				if response, err := h.Review(b.Context(), request); err != nil || !response.Allowed || len(response.Warnings) > 0 {
					b.Fatalf("got %v, %v", response, err)
				}
			}
			if got, want := h.view.cache.Usage("queue-0")[0].Amount()[0], int64(pods)*100; got != want {
				b.Fatalf("the root queue is charged %dm, want %dm", got, want)
			}
			peak := peakResident(b)
			if b.ReportMetric(float64(peak)/(1<<20), "peak-MiB"); peak > maxResident {
				b.Errorf("the process has had %d MiB", peak>>20)
			}
		})
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func peakResident(b *testing.B) int {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		b.Skipf("memory cannot be measured: %v", err)
	}
	return must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))) << 10
}

func runAgainst(b *testing.B, api *standIn) *hook {
	apiserver := httptest.NewServer(api)
	b.Cleanup(apiserver.Close)
	options := Options{Validate: true, Scheduler: "kai-scheduler", ReservationTTL: time.Hour}
	h := must(options.New(server.Environment{
		API: &rest.Config{Host: apiserver.URL, QPS: -1}, Namespace: "own", Metrics: prometheus.NewRegistry(), Log: slog.Default(),
	}))
	go func() { _ = h.Run(b.Context()) }()
	if err := wait.PollUntilContextTimeout(b.Context(), 10*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) {
		return h.Ready() == nil && api.settled.Load() == 4, nil
	}); err != nil {
		b.Fatalf("%v: %v", err, h.Ready())
	}
	return h.(*hook)
}

func growthOf(pod *v1.Pod) *admissionv1.AdmissionRequest {
	grown := pod.DeepCopy()
	grown.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = resource.MustParse("200m")
	return &admissionv1.AdmissionRequest{
		Operation: admissionv1.Update, Resource: podResource, SubResource: "resize",
		OldObject: runtime.RawExtension{Raw: must(json.Marshal(pod))}, Object: runtime.RawExtension{Raw: must(json.Marshal(grown))},
	}
}

// scalePod takes about 6 KB, and has a group of its own, which is the worst case.
func scalePod(i int) *v1.Pod {
	size := v1.ResourceRequirements{Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m"), v1.ResourceMemory: resource.MustParse("1Gi")}}
	container := v1.Container{Name: "main", Image: "registry.example/worker:1", Resources: size}
	for n := range 30 {
		container.Env = append(container.Env, v1.EnvVar{Name: fmt.Sprint("SETTING_", n), Value: strings.Repeat("v", 50)})
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "research", Name: fmt.Sprintf("training-job-worker-%010d", i), UID: types.UID(fmt.Sprintf("%036d", i)),
			ResourceVersion: "1", Generation: 1, Annotations: map[string]string{"pod-group-name": scaleGroup(i)},
			ManagedFields: []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`"` + strings.Repeat("f", 3000) + `"`)}},
		},
		Spec: v1.PodSpec{NodeName: "node", SchedulerName: "kai-scheduler", Containers: []v1.Container{container}},
		Status: v1.PodStatus{
			Phase: v1.PodRunning, ContainerStatuses: []v1.ContainerStatus{{Name: "main", AllocatedResources: size.Requests, Resources: &size}},
		},
	}
}

func scaleGroup(i int) string { return fmt.Sprintf("pg-training-job-%036d", i) }

// standIn has one root queue, 9 beneath it, and 490 leaves.
type standIn struct {
	pods int
	// The first watch of each kind is told to list again. settled counts the second ones.
	watched sync.Map
	settled atomic.Int32

	mu    sync.Mutex
	lease []byte
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case r.URL.Query().Has("watch"):
		if _, again := s.watched.LoadOrStore(path, true); !again {
			w.WriteHeader(http.StatusGone)
			return
		}
		s.settled.Add(1)
		<-r.Context().Done()
	case strings.Contains(path, "/leases"):
		s.serveLease(w, r)
	case strings.HasSuffix(path, "/pods"):
		from, to, meta := page(r, s.pods)
		list := &v1.PodList{ListMeta: meta}
		for i := from; i < to; i++ {
			list.Items = append(list.Items, *scalePod(i))
		}
		info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
		w.Header().Set("Content-Type", info.MediaType)
		_ = scheme.Codecs.EncoderForVersion(info.Serializer, v1.SchemeGroupVersion).Encode(list, w)
	case strings.HasSuffix(path, "/podgroups"):
		serveList(w, r, "scheduling.run.ai/v2alpha2", "PodGroup", s.pods, func(i int) string {
			return fmt.Sprintf(`"metadata": {"namespace": "research", "name": %q}, "spec": {"queue": "queue-%d", "preemptibility": "non-preemptible"}`,
				scaleGroup(i), 10+i%(scaleQueues-10))
		})
	case strings.HasSuffix(path, "/queues"):
		serveList(w, r, "scheduling.run.ai/v2", "Queue", scaleQueues, func(i int) string {
			parent := fmt.Sprint("queue-", 1+i%9)
			if i == 0 {
				parent = ""
			} else if i < 10 {
				parent = "queue-0"
			}
			return fmt.Sprintf(`"metadata": {"name": "queue-%d"}, "spec": {"parentQueue": %q, "resources": {"cpu": {"limit": 1e9, "quota": 1e9}}}`, i, parent)
		})
	default:
		serveList(w, r, "scheduling.k8s.io/v1", "PriorityClass", 0, nil)
	}
}

// serveLease gives back what it was last given.
func (s *standIn) serveLease(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body := s.lease
	if r.Method != http.MethodGet {
		if body = must(io.ReadAll(r.Body)); !r.URL.Query().Has("dryRun") {
			s.lease = body
		}
	} else if body == nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	_, _ = w.Write(body)
}

func page(r *http.Request, all int) (from, to int, meta metav1.ListMeta) {
	from, _ = strconv.Atoi(r.URL.Query().Get("continue"))
	to, meta.ResourceVersion = min(from+must(strconv.Atoi(r.URL.Query().Get("limit"))), all), "1"
	if to < all {
		meta.Continue = strconv.Itoa(to)
	}
	return from, to, meta
}

func serveList(w http.ResponseWriter, r *http.Request, version, kind string, all int, item func(int) string) {
	from, to, meta := page(r, all)
	var items []string
	for i := from; i < to; i++ {
		items = append(items, "{"+item(i)+"}")
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	_, _ = fmt.Fprintf(w, `{"apiVersion": %q, "kind": "%sList", "metadata": %s, "items": [%s]}`, version, kind, must(json.Marshal(meta)), strings.Join(items, ","))
}
