package static

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/mailbox"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func named(name string) []byte { return []byte(strings.Replace(web, "name: web", "name: "+name, 1)) }

func names(pods []*v1.Pod) string {
	var all []string
	for _, pod := range pods {
		all = append(all, strings.TrimSuffix(pod.Name, "-lab"))
	}
	return strings.Join(all, " ")
}

func TestDirSkipsWhatIsNoManifest(t *testing.T) {
	dir := t.TempDir()
	for file, data := range map[string][]byte{
		"a.yaml": named("a"), "a.yaml.bak": named("a"), ".swap": named("b"), "c.yaml~": named("c"),
		"huge.yaml": append(named("d"), bytes.Repeat([]byte("#\n"), maxManifest)...),
	} {
		must(t, os.WriteFile(filepath.Join(dir, file), data, 0o600))
	}
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	var log bytes.Buffer
	f := NewDir(DirOptions{Path: dir, NodeName: "lab", Log: slog.New(slog.NewTextHandler(&log, nil))})
	f.read(t.Context())
	equal(t, "pods", names(f.read(t.Context())), "a")
	for _, complaint := range []string{"already described", "larger than", "not a regular file"} {
		equal(t, "complaints of "+complaint, strings.Count(log.String(), complaint), 1)
	}
}

func TestBadFileKeepsItsPod(t *testing.T) {
	file := filepath.Join(t.TempDir(), "web.yaml")
	must(t, os.WriteFile(file, []byte(web), 0o600))
	opts := DirOptions{Path: file, NodeName: "lab", Log: slog.New(slog.DiscardHandler)}
	f := NewDir(opts)
	opts.Known = f.read(t.Context())
	equal(t, "pods", names(opts.Known), "web")
	must(t, os.WriteFile(file, nil, 0o600))
	equal(t, "pods of an emptied file", f.read(t.Context()), opts.Known)
	equal(t, "pods after a restart", NewDir(opts).read(t.Context()), opts.Known)
	must(t, os.Remove(file))
	equal(t, "pods of no file", names(f.read(t.Context())), "")
}

func TestARefusalStandsUntilTheFileChanges(t *testing.T) {
	file := filepath.Join(t.TempDir(), "web.yaml")
	var answer error
	f := NewDir(DirOptions{
		Path: file, NodeName: "lab", Log: slog.New(slog.DiscardHandler), DryRun: func(context.Context, *v1.Pod) error { return answer },
	})
	must(t, os.WriteFile(file, named("good"), 0o600))
	equal(t, "pods", names(f.read(t.Context())), "good")
	answer = errors.New("invalid")
	must(t, os.WriteFile(file, named("bad"), 0o600))
	equal(t, "pods after a bad edit", names(f.read(t.Context())), "good")
	answer = nil // as when the apiserver is away
	equal(t, "pods when it is read again", names(f.read(t.Context())), "good")
	must(t, os.WriteFile(file, named("better"), 0o600))
	equal(t, "pods after another edit", names(f.read(t.Context())), "better")
}

func TestASilentAPIServerDelaysPodsOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for _, name := range []string{"a", "b", "c"} {
			must(t, os.WriteFile(filepath.Join(dir, name), named(name), 0o600))
		}
		silent := func(ctx context.Context, _ *v1.Pod) error { <-ctx.Done(); return nil }
		f, began := NewDir(DirOptions{Path: dir, NodeName: "lab", Log: slog.New(slog.DiscardHandler), DryRun: silent}), time.Now()
		equal(t, "pods", names(f.read(t.Context())), "a b c")
		f.read(t.Context())
		equal(t, "the wait", time.Since(began), dryRunTimeout)
	})
}

func TestDirIsWatched(t *testing.T) {
	root := t.TempDir()
	dir, changes := filepath.Join(root, "etc", "manifests"), mailbox.NewLatest[[]*v1.Pod]()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		NewDir(DirOptions{Path: dir, NodeName: "lab", Recheck: time.Hour, OnChange: changes.Put, Log: slog.New(slog.DiscardHandler)}).Run(t.Context())
	})
	await := func(want string) {
		t.Helper()
		for {
			select {
			case pods := <-changes.C():
				if names(pods) == want {
					return
				}
			case <-time.After(time.Minute):
				t.Fatalf("the pods did not become %q", want)
			}
		}
	}
	await("")
	must(t, os.MkdirAll(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "a.yaml"), named("a"), 0o600))
	await("a")
	must(t, os.WriteFile(filepath.Join(root, "new"), named("b"), 0o600))
	must(t, os.Rename(filepath.Join(root, "new"), filepath.Join(dir, "a.yaml")))
	await("b")
	must(t, os.Rename(dir, dir+".off"))
	await("")
	must(t, os.Symlink(dir+".off", dir))
	await("b")
	must(t, os.WriteFile(filepath.Join(dir, "c.yaml"), named("c"), 0o600))
	await("b c")

	// The link is swapped while its old target stays.
	other := t.TempDir()
	must(t, os.WriteFile(filepath.Join(other, "d.yaml"), named("d"), 0o600))
	must(t, os.Symlink(other, dir+".new"))
	must(t, os.Rename(dir+".new", dir))
	await("d")
	must(t, os.WriteFile(filepath.Join(other, "e.yaml"), named("e"), 0o600))
	await("d e")
}
