package quota_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/resizelet/resizelet/test/cluster"
)

// The burst takes the machine's cores, so it is not parallel.
func TestFiftyAtOnceWithRoomForTen(t *testing.T) {
	f := start(t)
	f.queue("root", "", cpuLimit(5000))
	for _, leaf := range []string{"leaf0", "leaf1"} {
		f.queue(leaf, "root", "")
		f.group(leaf, leaf)
	}
	var pods []*v1.Pod
	for i := range 50 {
		pods = append(pods, f.pod(fmt.Sprint("pod", i), fmt.Sprint("leaf", i%2), "cpu=100m:"))
	}
	f.waitMetric(f.cores("root"), 5)

	const bursts = 4
	for burst := 1; burst <= bursts; burst++ {
		f.queue("root", "", cpuLimit(5000+1000*burst))
		f.waitMetric(strings.Replace(f.cores("root"), "usage", "bound", 1), float64(5+burst))
		var passed atomic.Int32
		var sending sync.WaitGroup
		for _, pod := range pods {
			sending.Go(func() {
				grown := pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() + 100
				if err := f.try(pod, fmt.Sprintf("cpu=%dm:", grown)).err; err == nil {
					passed.Add(1)
				} else if !apierrors.IsForbidden(err) {
					t.Errorf("%s: %v", pod.Name, err)
				}
			})
		}
		sending.Wait()
		var stored int64
		for i := range pods {
			pods[i] = f.Get(pods[i])
			stored += pods[i].Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
		}
		if want := int64(5000 + 1000*burst); passed.Load() != 10 || stored != want {
			t.Fatalf("burst %d: %d passed and %dm are stored, want 10 and %dm", burst, passed.Load(), stored, want)
		}
	}
	for _, replica := range f.replicas {
		if replica.Metric(`resizelet_quota_decisions_total{decision="exceeds"}`) == 0 {
			t.Errorf("the replica at %s took no part", replica.URL)
		}
	}
	t.Logf("%d resizes took %g writes, %g conflicts and %g retryable refusals", bursts*len(pods),
		f.total(`resizelet_quota_ledger_writes_total{result="ok"}`), f.total(`resizelet_quota_ledger_writes_total{result="conflict"}`),
		f.total(`resizelet_quota_decisions_total{decision="retry"}`))
}

// failWrites has the apiserver refuse all growth after the webhook has admitted it, until undo is called.
func (f *fixture) failWrites() (undo func()) {
	quotas := f.Admin.CoreV1().ResourceQuotas(f.Namespace)
	hard := cluster.Resources("cpu=0:").Requests
	_, err := quotas.Create(f.Ctx, &v1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: v1.ResourceQuotaSpec{Hard: hard}}, metav1.CreateOptions{})
	f.Must(err)
	probe := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "probe"}, Spec: member("", "", "").Spec}
	f.Eventually("the ResourceQuota to hold", func() error {
		if err := f.try(probe, "cpu=1:", dryRun).err; err == nil || !strings.Contains(err.Error(), "exceeded quota") {
			return fmt.Errorf("the answer is: %w", err)
		}
		return nil
	})
	return func() {
		f.Must(quotas.Delete(f.Ctx, "none", metav1.DeleteOptions{}))
		f.becomes(probe, "cpu=1:", true)
	}
}

func TestReservationsOfWritesThatFail(t *testing.T) {
	t.Parallel()
	f := start(t, "--reservation-ttl=1h")
	f.team(4000)
	a, b := f.pod("a", "team", "cpu=1:"), f.pod("b", "team", "cpu=1:")
	f.passes(a, "cpu=3:", dryRun)
	f.passes(b, "cpu=3:", dryRun)
	f.refused(b, "cpu=4:", "a usage of 2:", dryRun)
	if _, err := f.Admin.CoordinationV1().Leases(system).Get(f.Ctx, "quota-"+f.named("team"), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("after dry runs, reading the Lease gives %v", err)
	}

	undo := f.failWrites()
	for range 3 {
		f.refused(a, "cpu=2:", "exceeded quota")
	}
	undo()
	const held = "a usage of 3 (1 of it for resizes under way)"
	f.refused(b, "cpu=3:", held)

	// The reservation outlasts both replicas, and goes with its pod.
	if status := f.replicas[0].Stop(syscall.SIGTERM); status != 0 {
		t.Errorf("on SIGTERM the exit status is %d", status)
	}
	f.replicas[1].Stop(syscall.SIGKILL)
	f.replicas = []*cluster.Webhook{f.StartWebhook("--kubeconfig=" + f.serviceAccount())}
	f.only.Store(f.replicas[0])
	f.refused(b, "cpu=3:", held)
	f.Must(f.Pods.Delete(f.Ctx, a.Name, *metav1.NewDeleteOptions(0)))
	f.becomes(b, "cpu=4:", true)
}

func TestReservationExpires(t *testing.T) {
	t.Parallel()
	f := start(t, "--reservation-ttl=1s")
	f.team(3000)
	a, b := f.pod("a", "team", "cpu=1:"), f.pod("b", "team", "cpu=1:")
	undo := f.failWrites()
	f.refused(a, "cpu=2:", "exceeded quota")
	undo()
	f.becomes(b, "cpu=2:", true)
	f.passes(b, "cpu=2:")
	if got := f.total("resizelet_quota_reservations_expired_total"); got != 1 {
		t.Errorf("%g reservations expired, want 1", got)
	}
}

// faults come between a replica and the apiserver.
type faults struct {
	// podWatch holds back the pods' events while it is locked.
	podWatch sync.RWMutex
	// contested makes every write of a Lease lose a race, and noPods fails their list.
	contested, noPods atomic.Bool
}

type heldBody struct {
	io.ReadCloser
	gate *sync.RWMutex
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.gate.RLock()
	defer b.gate.RUnlock()
	return n, err
}

// through returns the flag that sends a replica through some faults.
func (f *fixture) through(faults *faults) string {
	config, err := clientcmd.BuildConfigFromFlags("", f.serviceAccount())
	f.Must(err)
	transport, err := rest.TransportFor(config)
	f.Must(err)
	return f.ProxyAPI(func(next *httputil.ReverseProxy) http.Handler {
		next.Transport = transport
		next.ModifyResponse = func(r *http.Response) error {
			if r.Request.URL.Path == "/api/v1/pods" && r.Request.URL.Query().Has("watch") {
				r.Body = heldBody{r.Body, &faults.podWatch}
			}
			return nil
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case faults.contested.Load() && r.Method == http.MethodPut:
				http.Error(w, "contested", http.StatusConflict)
			case faults.noPods.Load() && r.URL.Path == "/api/v1/pods":
				http.Error(w, "not now", http.StatusServiceUnavailable)
			default:
				next.ServeHTTP(w, r)
			}
		})
	})
}

// mustRetry checks for a refusal that clients retry, where a time-out would have let the resize through.
func (f *fixture) mustRetry(pod *v1.Pod, size string) {
	f.t.Helper()
	err := f.try(pod, size, once).err
	if _, later := apierrors.SuggestsClientDelay(err); !later || !apierrors.IsTooManyRequests(err) || !strings.Contains(err.Error(), "try again") {
		f.t.Fatalf("%s to %s: got %v, want to be told to retry", pod.Name, size, err)
	}
}

func TestReplicaWithASlowWatch(t *testing.T) {
	t.Parallel()
	for name, drop := range map[string]func(f *fixture, other *v1.Pod){
		"the other replica saw the resize": func(f *fixture, other *v1.Pod) { f.passes(other, "cpu=1001m:") },
		"the reservation expired": func(f *fixture, other *v1.Pod) {
			f.only.Store(f.replicas[1])
			f.Eventually("the reservation to expire", func() error {
				if apierrors.IsForbidden(f.try(other, "cpu=2:", dryRun, once).err) {
					return errors.New("the reservation is still there")
				}
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			var faults faults
			f.register(f.StartWebhook("--kubeconfig="+f.serviceAccount(), "--reservation-ttl=2s"), f.StartWebhook(f.through(&faults)))
			f.team(4001)
			a, b, c := f.pod("a", "team", "cpu=1:"), f.pod("b", "team", "cpu=1:"), f.pod("c", "team", "cpu=1:")
			f.waitMetric(f.cores("team"), 3)

			faults.podWatch.Lock()
			release := sync.OnceFunc(faults.podWatch.Unlock)
			defer release()
			f.only.Store(f.replicas[0])
			f.passes(a, "cpu=2:")
			f.waitMetricOf(f.replicas[0], f.cores("team"), 4)
			drop(f, b)

			f.only.Store(f.replicas[1])
			f.mustRetry(c, "cpu=2:")
			f.passes(b, "cpu=999m:")
			release()
			f.refused(c, "cpu=2:", "limit of 4001m")
		})
	}
}

func TestRetryableWhileFillingOrContested(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var faults faults
	faults.noPods.Store(true)
	replica := f.LaunchWebhook(f.through(&faults))
	f.register(replica)
	f.team(9000)
	pod := f.pod("pod", "team", "cpu=1:")
	f.mustRetry(pod, "cpu=2:")
	if _, err := replica.Get("/readyz"); err == nil || !strings.Contains(err.Error(), "the pods have not been listed yet") {
		t.Errorf("without its pods, readiness is %v", err)
	}
	faults.noPods.Store(false)
	f.passes(pod, "cpu=2:")

	faults.contested.Store(true)
	f.mustRetry(pod, "cpu=3:")
	faults.contested.Store(false)
	f.passes(pod, "cpu=3:")
}

// It kills the apiserver, so it is not parallel.
func TestUsageIsRightAfterAnOutage(t *testing.T) {
	f := start(t)
	f.team(3000)
	a, b := f.pod("a", "team", "cpu=1:"), f.pod("b", "team", "cpu=1:")
	f.passes(a, "cpu=2:")

	// Stopped, the replicas miss what happens next.
	signal := func(signal syscall.Signal) {
		for _, replica := range f.replicas {
			f.Must(syscall.Kill(replica.PID(), signal))
		}
	}
	signal(syscall.SIGSTOP)
	f.KillAPIServer()
	f.StartAPIServer()
	f.Must(f.Pods.Delete(f.Ctx, a.Name, *metav1.NewDeleteOptions(0)))
	f.pod("c", "team", "cpu=500m:")
	signal(syscall.SIGCONT)

	f.waitMetric(f.cores("team"), 1.5)
	f.becomes(b, "cpu=2501m:", false)
	f.passes(b, "cpu=2500m:")
}
