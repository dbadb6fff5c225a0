package static

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func list(t *testing.T, pods ...string) string {
	var items []string
	for _, name := range pods {
		item, err := yaml.YAMLToJSON(named(name))
		must(t, err)
		items = append(items, string(item))
	}
	return `{"apiVersion": "v1", "kind": "PodList", "items": [` + strings.Join(items, ",") + "]}"
}

func TestABadAnswerKeepsThePods(t *testing.T) {
	status, body := http.StatusOK, ""
	u := URL{Address: serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status); _, _ = fmt.Fprint(w, body) })}
	var log bytes.Buffer
	d := NewDir(DirOptions{URL: u, NodeName: "lab", Log: slog.New(slog.NewTextHandler(&log, nil))})
	for _, c := range []struct {
		status           int
		body, want, says string
	}{
		{200, "\ufeff" + strings.ReplaceAll(string(named("a")), "\n", "\r\n"), "a", ""},
		{200, "\ufeff" + list(t, "a", "b", "b"), "a b", "already described"},
		{404, list(t), "a b", "404 Not Found"},
		{200, "<html>", "a b", "kind: Pod or PodList"},
		{200, list(t, "c", "Not_A_Name"), "a b", "pod 2 of 2"},
		{200, list(t) + strings.Repeat(" ", maxAnswer), "a b", "larger than"},
		{200, list(t, "b"), "b", ""},
		{200, "", "", ""},
	} {
		status, body = c.status, c.body
		log.Reset()
		pods, err := u.Pods(t.Context(), "lab")
		d.answered(answer{pods, err})
		equal(t, fmt.Sprintf("the pods after %.40q", body), names(d.read(t.Context())), c.want)
		if !strings.Contains(log.String(), c.says) || c.says == "" && log.Len() > 0 {
			t.Errorf("after %.40q the log lacks %q: %s", body, c.says, &log)
		}
	}
}

func TestSecretsStayWithTheirServer(t *testing.T) {
	other := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(fmt.Sprint(r.Header), "s3cret") {
			t.Errorf("another server got %v", r.Header)
		}
		_, _ = w.Write(named("a"))
	})
	own := serve(t, func(w http.ResponseWriter, r *http.Request) {
		equal(t, "the header at "+r.URL.Path, r.Header.Get("X-Token"), "s3cret")
		switch r.URL.Path {
		case "/first":
			http.Redirect(w, r, "/second?key=s3cret", http.StatusFound)
		case "/second":
			http.Redirect(w, r, other, http.StatusFound)
		default:
			panic(http.ErrAbortHandler)
		}
	})
	u := URL{Address: own + "/first?key=s3cret", Header: http.Header{"X-Token": {"s3cret"}}}
	pods, err := u.Pods(t.Context(), "lab")
	must(t, err)
	u.Address = own + "/broken?key=s3cret"
	if _, err = u.Pods(t.Context(), "lab"); err == nil || strings.Contains(fmt.Sprint(err, pods[0]), "s3cret") {
		t.Errorf("the error is %v, and the pod %v", err, pods[0])
	}
}

func TestTheKubeletsPodsWaitForTheURL(t *testing.T) {
	u := URL{Address: serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(named("a")) })}
	d := NewDir(DirOptions{URL: u, NodeName: "lab", Log: slog.New(slog.DiscardHandler), Sandboxes: []*runtimeapi.PodSandbox{{
		Metadata:    &runtimeapi.PodSandboxMetadata{Namespace: parse(t, web, "lab").Namespace, Name: "a-lab", Uid: "theirs"},
		Annotations: map[string]string{podutil.SourceAnnotation: podutil.SourceURL, hashAnnotation: "theirs"},
	}}})
	d.answered(answer{err: http.ErrServerClosed})
	equal(t, "waiting", d.awaitsURL(), true)
	for range 2 {
		pods, err := u.Pods(t.Context(), "lab")
		d.answered(answer{pods, err})
		equal(t, "waiting", d.awaitsURL(), false)
		equal(t, "the UID", d.read(t.Context())[0].UID, "theirs")
	}
}
