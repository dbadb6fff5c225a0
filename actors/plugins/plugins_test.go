package plugins

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
)

// registrar is the plugin's half of the protocol.
type registrar struct {
	registration.UnimplementedRegistrationServer
	kind, name string
	told       chan *registration.RegistrationStatus
	stop       func()
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: r.kind, Name: r.name}, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	r.told <- s
	return &registration.RegistrationStatusResponse{}, nil
}

func listen(t *testing.T, path, kind, name string) *registrar {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(path), 0o750)
	listener, listenErr := net.Listen("unix", path)
	if err := errors.Join(err, listenErr); err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	r := &registrar{kind: kind, name: name, told: make(chan *registration.RegistrationStatus, 100), stop: server.Stop}
	registration.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(r.stop)
	return r
}

func TestSocketsComeAndGo(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	layout := paths.Layout{Root: "root"}
	at := func(name string) string { return filepath.Join(layout.PluginRegistry(), name) }
	events := make(chan string, 100)
	var refusals atomic.Int32
	registry, err := New(Options{Layout: layout, Log: slog.New(slog.DiscardHandler), Handlers: map[string]Handler{
		"known": func(ctx context.Context, p Plugin) (func(), error) {
			switch {
			case p.Name == "hung":
				<-ctx.Done()
				return nil, ctx.Err()
			case p.Name == "late" && refusals.Add(1) == 1:
				return nil, errors.New("not yet")
			}
			events <- "+" + p.Name + " " + filepath.Base(p.Endpoint)
			return func() { events <- "-" + p.Name }, nil
		},
	}})
	if err != nil {
		t.Fatal(err)
	}
	expect := func(want string) {
		t.Helper()
		if got := <-events; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	listen(t, at("a-hung"), "known", "hung")
	listen(t, at(".hidden"), "known", "hidden")
	first := listen(t, at("one"), "known", "first")
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() { registry.Run(ctx); close(stopped) }()
	expect("+first one")
	if s := <-first.told; !s.GetPluginRegistered() {
		t.Errorf("the plugin was told %v", s)
	}

	first.stop()
	listen(t, at("one"), "known", "second")
	expect("-first")
	expect("+second one")

	late := listen(t, at("deep/er/two"), "known", "late")
	expect("+late two")
	if refused, taken := <-late.told, <-late.told; refused.GetError() != "not yet" || !taken.GetPluginRegistered() {
		t.Errorf("the plugin was told %v, then %v", refused, taken)
	}
	late.stop()
	expect("-late")

	if s := <-listen(t, at("three"), "GPU", "odd").told; s.GetPluginRegistered() || !strings.Contains(s.GetError(), `"GPU"`) {
		t.Errorf("a plugin of an unknown type was told %v", s)
	}
	stop()
	if <-stopped; len(events) > 0 {
		t.Errorf("the daemon stopped with %q", <-events)
	}
}
