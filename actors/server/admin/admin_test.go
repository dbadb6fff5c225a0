package admin

import (
	"context"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/health"
	"github.com/resizelet/resizelet/actors/pause"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/metrics"
	"github.com/resizelet/resizelet/store/record"
)

func newAdmin(dir string) *Admin {
	log := slog.New(slog.DiscardHandler)
	m := metrics.New(log)
	return New(Options{NodeName: "n", PodCache: &podcache.Cache{}, Health: health.New(m), Pause: pause.Load(dir), Metrics: m, Level: new(slog.LevelVar), Log: log})
}

func TestTakesOnlyASocketThatIsDead(t *testing.T) {
	dir := t.TempDir()
	socket, file := dir+"/s", dir+"/f"
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	_ = dead.Close()
	stop, err := newAdmin(dir).Serve(socket, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{socket: "another daemon answers", file: "not a socket"} {
		if _, err := newAdmin(dir).Serve(path, "", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", path, err, want)
		}
	}
	if node, err := client.New(socket).Node(t.Context()); err != nil || !node.Starting {
		t.Errorf("the first daemon answers %+v, %v", node, err)
	}
}

func TestASlowWatcherIsToldAndHoldsNobodyUp(t *testing.T) {
	dir := t.TempDir()
	a := newAdmin(dir)
	stop, err := a.Serve(dir+"/s", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	flood := func() {
		for range 20 * watchBacklog {
			a.Resized(&v1.Pod{}, record.ResizeEvent{Transition: record.WasDeferred})
		}
	}
	err = client.New(dir+"/s").Watch(ctx, flood, func(report.Event) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "events behind") {
		t.Errorf("the watch ended with %v", err)
	}
}
