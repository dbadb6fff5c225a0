package autosize_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/cluster"
)

// It replaces the shared controller, so it is not parallel.
func TestControllerRemembersThroughAChangeOfLeader(t *testing.T) {
	f := newFixture(t)
	arrived, overtaken := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	leader := f.StartAutosizerBehind(func(next *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/resize") {
				arrive()
				select {
				case <-overtaken:
				case <-r.Context().Done():
				}
			}
			next.ServeHTTP(w, r)
		})
	})
	f.Autosize("db", `{targetRef: {apiVersion: apps/v1, kind: Deployment, name: db}, `+stubBounds+`}`)
	db := f.deployment("db")

	// A patch that a user's overtakes is not stored.
	f.report(db, stubNeed(autosizeapi.MemoryGrowth, "memory=256Mi"))
	f.Eventually("a patch", func() error {
		select {
		case <-arrived:
			return nil
		default:
			return errors.New("none has come")
		}
	})
	db = f.Resize(db, cluster.Sizes{"main": "memory=300Mi"})
	close(overtaken)
	f.Eventually("the patch to be found stale", func() error {
		if leader.Metric(`resizelet_autosize_writes_total{result="stale",to="pods/resize"}`) == 0 {
			return errors.New("none is counted")
		}
		return nil
	})
	f.unchanged(db)

	f.report(db, stubNeed(autosizeapi.MemoryGrowth, "memory=512Mi"))
	db = f.resized(db, "cpu 200m:200m memory 512Mi:512Mi")
	f.report(db, autosizeapi.ContainerReport{})
	f.shows(`[{"memory":{"limit":"512Mi","request":"512Mi"},"name":"main","workload":"Deployment/db"}]`, "get", "autosizer", "db", "--output=jsonpath={.status.containers}")

	// A replica that has never seen that size in a pod gives it to the next rollout, even before it leads.
	f.Kubectl("scale", "deployment", "db", "--replicas=0")
	f.WaitGone(db)
	second := f.StartAutosizer()
	f.RegisterAutosizer(second)
	f.Kubectl("patch", "deployment", "db", `--patch={"spec": {"replicas": 1, "template": {"metadata": {"labels": {"version": "2"}}}}}`)
	db = f.successor("db", db)
	if got := stubSize(db); got != "cpu 200m:200m memory 512Mi:512Mi" || db.Generation != 1 {
		t.Errorf("the new pod has %s at generation %d", got, db.Generation)
	}
	if got, want := db.Annotations["resizelet.io/first-size"], "memory of container main from 128Mi to 512Mi"; got != want {
		t.Errorf("its annotation says %q, want %q", got, want)
	}
	if other := f.deployment("other"); len(other.Annotations) > 0 || stubSize(other) != "cpu 200m:200m memory 128Mi:128Mi" {
		t.Errorf("a pod that is not selected has %s and %v", stubSize(other), other.Annotations)
	}

	// What is learned wins over a kept size, which holds for the rest.
	f.ApplyManifests("keep.yaml")
	f.RegisterMutating("keep.yaml", f.StartWebhook("--serve=keep", "--kubeconfig="+f.Kubeconfig("system:serviceaccount:resizelet-system:resizelet-keep")).URL, f.Namespace)
	f.Kubectl("annotate", "deployment", "db", `resizelet.io/kept-size=[
		{"container": "main", "resource": "cpu", "request": "300m", "limit": "300m", "template": {"limit": "200m"}},
		{"container": "main", "resource": "memory", "request": "200Mi", "limit": "200Mi", "template": {"limit": "128Mi"}}]`)
	sibling := f.pod("db-sibling", "cpu=200m memory=128Mi")
	sibling.Labels, sibling.OwnerReferences = db.Labels, db.OwnerReferences
	f.Eventually("both webhooks to count", func() error {
		pod, err := f.Pods.Create(f.Ctx, sibling, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && stubSize(pod) != "cpu 300m:300m memory 512Mi:512Mi" {
			return fmt.Errorf("a new pod gets %s", stubSize(pod))
		}
		return err
	})
	f.Kubectl("annotate", "deployment", "db", "resizelet.io/kept-size-")

	const leads = "resizelet_autosize_leader"
	if leader.Metric(leads)+second.Metric(leads) > 1 {
		t.Error("both replicas lead")
	}

	leader.Stop(syscall.SIGKILL)
	f.report(db, stubNeed(autosizeapi.Throttled, "cpu=400m"))
	db = f.resized(db, "cpu 400m:400m memory 512Mi:512Mi")
	f.shows("db Auto Sizing 1 400m 200m -200m 512Mi 0 -384Mi", "get", "autosizer", "db")

	// With no replica, pods are still created.
	if status := second.Stop(syscall.SIGTERM); status != 0 {
		t.Errorf("the replica exits with %d", status)
	}
	f.Delete(db)
	if got := stubSize(f.successor("db", db)); got != "cpu 200m:200m memory 128Mi:128Mi" {
		t.Errorf("the new pod has %s", got)
	}
}
