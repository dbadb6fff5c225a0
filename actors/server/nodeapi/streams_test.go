package nodeapi

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/podcache"
)

// streamer is a runtime whose every exec leads to one URL.
type streamer struct {
	Runtime
	url   string
	asked chan *runtimeapi.ExecRequest
}

func (s streamer) Exec(_ context.Context, r *runtimeapi.ExecRequest) (string, error) {
	s.asked <- r
	return s.url, nil
}

// openExec asks for a stream, which the runtime says is at the URL.
func openExec(t *testing.T, url string) (*http.Response, *runtimeapi.ExecRequest) {
	f, runtime := newFixture(t), streamer{url: url, asked: make(chan *runtimeapi.ExecRequest, 1)}
	f.Runtime = runtime
	f.post(runningAs("a"), podcache.Container{Current: podcache.ContainerInstance{ID: "a", Running: true}})
	node := httptest.NewServer(f.handler())
	t.Cleanup(node.Close)
	req := must(http.NewRequestWithContext(t.Context(), http.MethodPost, node.URL+"/exec/shop/web/main?command=sh&command=a+b&input=1&output=1&error=1&tty=1", nil))
	req.Header = http.Header{"Authorization": {"Bearer " + root.token}, "Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
	resp, err := node.Client().Do(req)
	if err != nil {
		t.Fatal(err)
	}
	if len(runtime.asked) == 0 {
		t.Fatalf("the runtime was not asked: %s", resp.Status)
	}
	return resp, <-runtime.asked
}

func TestStreamIsRelayedWithoutTheCallersCredentials(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/exec/ticket" || r.Header.Get("Authorization") != "" {
			t.Errorf("the runtime got %s with %v", r.URL, r.Header)
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
		_, _ = io.CopyN(conn, conn, 4)
	}))
	defer echo.Close()
	resp, asked := openExec(t, echo.URL+"/exec/ticket")
	defer func() { _ = resp.Body.Close() }()
	if asked.ContainerId != "a" || !slices.Equal(asked.Cmd, []string{"sh", "a b"}) || !asked.Tty || !asked.Stdin || !asked.Stdout || asked.Stderr {
		t.Errorf("the runtime was asked for %v", asked)
	}
	must(io.WriteString(resp.Body.(io.Writer), "ping"))
	if got, err := io.ReadAll(resp.Body); string(got) != "ping" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRuntimeWithoutAStreamingAddress(t *testing.T) {
	resp, _ := openExec(t, "/exec/ticket")
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusBadGateway {
		t.Errorf("got %s", resp.Status)
	}
}
