package probe

import (
	"context"
	"errors"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestExecHookKeepsItsOutputToItself(t *testing.T) {
	p := newProber(func(_ context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
		if r.Cmd[0] == "true" {
			return &runtimeapi.ExecSyncResponse{}, nil
		}
		return &runtimeapi.ExecSyncResponse{ExitCode: 3, Stdout: []byte("hunter2"), Stderr: []byte("hunter2")}, nil
	})
	run := func(command string) error {
		return p.Hook(t.Context(), target(v1.Container{}), &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{command}}})
	}
	if err := run("true"); err != nil {
		t.Error(err)
	}
	if err := run("login"); err == nil || err.Error() != `command ["login"] exited with 3` {
		t.Errorf("got %v", err)
	}
}

func TestSleepHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProber(nil)
		for seconds, want := range map[int64]time.Duration{0: 0, 5: 5 * time.Second, math.MaxInt64: time.Minute} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			start := time.Now()
			err := p.Hook(ctx, target(v1.Container{}), &v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: seconds}})
			cancel()
			if took := time.Since(start); took != want || errors.Is(err, context.DeadlineExceeded) != (want == time.Minute) {
				t.Errorf("a sleep of %d s took %s: %v", seconds, took, err)
			}
		}
	})
}

func TestHTTPHook(t *testing.T) {
	seen := make(chan http.Header, 1)
	server := serve(t, v1.URISchemeHTTP, func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header
		w.WriteHeader(http.StatusInternalServerError)
	})
	p := newProber(nil)
	run := target(v1.Container{})
	warnings := collectWarnings(&run)
	hook := &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Port: portOf(server.Listener), HTTPHeaders: []v1.HTTPHeader{{Name: "Authorization", Value: "secret"}}}}

	if err := p.Hook(t.Context(), run, hook); err != nil {
		t.Fatalf("a hook that was answered: %v", err)
	}
	if got := <-seen; got.Get("Authorization") != "secret" || got.Get("User-Agent") != "kube-lifecycle/1.34" {
		t.Errorf("the server saw %v", got)
	}

	hook.HTTPGet.Scheme = v1.URISchemeHTTPS
	if err := p.Hook(t.Context(), run, hook); err != nil {
		t.Fatalf("an HTTPS hook to an HTTP server: %v", err)
	}
	if got, said := <-seen, *warnings; got.Get("Authorization") != "" || len(said) != 1 || !strings.Contains(said[0], "LifecycleHTTPFallback") {
		t.Errorf("in the clear the server saw %v, with the events %q", got, said)
	}

	run.PodIP = "127.0.0.2"
	if err := p.Hook(t.Context(), run, hook); err == nil || !strings.Contains(err.Error(), "connection refused") {
		t.Errorf("a hook that nobody answered: %v", err)
	}
}
