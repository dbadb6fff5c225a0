package dra

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/paths"
)

func open(t *testing.T, root string) *Manager {
	t.Helper()
	m, err := New(Options{Layout: paths.Layout{Root: root}, BootID: "boot", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestADamagedCheckpointIsKeptAside(t *testing.T) {
	good, err := encode(claims{{Name: "gpu"}: claim{ClaimName: "gpu"}.withPod("pod", "gpu")})
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]int{string(good): 1, "": 0, "{}": 0, string(good[:40]): 0, strings.Replace(string(good), "gpu", "nic", 1): 0} {
		root := t.TempDir()
		if err := os.WriteFile(filepath.Join(root, checkpointName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got := len(open(t, root).claims.all())
		if kept, _ := filepath.Glob(root + "/*.damaged-*"); got != want || len(kept) != 1-want {
			t.Errorf("%q gave %d claims, and %q was kept", text, got, kept)
		}
	}
}

// Both happen when a pod is deleted by force, and its claim is used again before the node has cleaned up.
func TestAClaimThatWasReplacedIsNotShared(t *testing.T) {
	m := open(t, t.TempDir())
	first := claim{ClaimUID: "1", ClaimName: "gpu", Allocation: []string{"a"}}
	if err := m.join(t.Context(), "old", use{first, "gpu"}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []claim{{ClaimUID: "2", ClaimName: "gpu", Allocation: []string{"a"}}, {ClaimUID: "1", ClaimName: "gpu", Allocation: []string{"b"}}} {
		if err := m.join(t.Context(), "new", use{c, "gpu"}); err == nil {
			t.Errorf("%+v was taken for %+v", c, first)
		}
	}
	if err := m.join(t.Context(), "new", use{first, "gpu"}); err != nil {
		t.Error(err)
	}
}

func TestAPodUsesOnlyItsOwnClaims(t *testing.T) {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "pod"}}
	c := &resourcev1.ResourceClaim{Status: resourcev1.ResourceClaimStatus{
		Allocation: &resourcev1.AllocationResult{}, ReservedFor: []resourcev1.ResourceClaimConsumerReference{{UID: "other"}},
	}}
	if usable(c, pod, false) == nil {
		t.Error("a claim that is reserved for another pod is usable")
	}
	c.Status.ReservedFor[0].UID = pod.UID
	if err := usable(c, pod, false); err != nil {
		t.Error(err)
	}
	if usable(c, pod, true) == nil {
		t.Error("a claim that the pod does not own passes for one from its template")
	}
}

// The Node authorizer can hear of a pod later than the node does, which a real apiserver cannot be made to do.
func TestARefusalThatSoonEndsIsNoFailure(t *testing.T) {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "pod", Namespace: "ns"}}
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); requests.Add(1) < 3 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_, _ = io.WriteString(w, `{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "status": {"allocation": {}, "reservedFor": [{"uid": "pod"}]}}`)
	}))
	defer server.Close()
	m := open(t, t.TempDir())
	var err error
	if m.opts.API, err = apiclient.New(&rest.Config{Host: server.URL}); err != nil {
		t.Fatal(err)
	}
	if _, needed, err := m.resolve(t.Context(), pod, v1.PodResourceClaim{ResourceClaimName: new("gpu")}); err != nil || !needed {
		t.Errorf("after %d requests: needed %t, %v", requests.Load(), needed, err)
	}
}
