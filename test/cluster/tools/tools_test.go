package tools

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// newCache is an empty cache on a machine without micromamba, whose releases
// are the given files.
func newCache(t *testing.T, files map[string]string) *Cache {
	t.Helper()
	t.Setenv("PATH", t.TempDir())
	t.Setenv("RESIZELET_CACHE", t.TempDir())
	t.Setenv("RESIZELET_PROGRAMS", "")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[r.URL.Path]; ok {
			_, _ = io.WriteString(w, content)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	cache, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	cache.releases, cache.progress = releases{kubernetes: server.URL + "/k8s", runc: server.URL + "/runc"}, io.Discard
	return cache
}

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

var (
	kubectlPath = "/k8s/v" + kubernetesVersion + "/bin/linux/" + runtime.GOARCH + "/kubectl"
	runcFolder  = "/runc/v" + runcVersion + "/"
)

func TestDownloadsReleases(t *testing.T) {
	files := map[string]string{
		kubectlPath:                           "the kubectl",
		kubectlPath + ".sha256":               sum("the kubectl"),
		runcFolder + "runc." + runtime.GOARCH: "the runc",
		runcFolder + "runc.sha256sum": fmt.Sprintf("-----BEGIN PGP SIGNED MESSAGE-----\n\n%s  runc.other\n%s  runc.%s\n",
			sum("another"), sum("the runc"), runtime.GOARCH),
	}
	cache := newCache(t, files)
	for _, round := range []string{"from the server", "from the cache"} {
		for _, name := range []string{"kubectl", "runc"} {
			path, err := cache.Find(name)
			if err != nil {
				t.Fatalf("%s: %v", round, err)
			}
			if got, err := os.ReadFile(path); string(got) != "the "+name {
				t.Errorf("%s: %s holds %q: %v", round, path, got, err)
			}
		}
		cache.releases = releases{}
	}
}

func TestRefusesABadRelease(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"has checksum":        {kubectlPath: "damaged", kubectlPath + ".sha256": sum("whole")},
		"has no checksum for": {kubectlPath: "whole", kubectlPath + ".sha256": "<html>"},
		"kubectl: 404":        {kubectlPath + ".sha256": sum("whole")},
		"kubectl.sha256: 404": {kubectlPath: "whole"},
	} {
		t.Run(want, func(t *testing.T) {
			cache := newCache(t, files)
			_, err := cache.Find("kubectl")
			for _, part := range []string{want, "cannot get kubectl", "RESIZELET_PROGRAMS"} {
				if !strings.Contains(fmt.Sprint(err), part) {
					t.Errorf("the error %q lacks %q", err, part)
				}
			}
			if kept, _ := filepath.Glob(cache.dir + "/*/kubectl"); len(kept) > 0 {
				t.Errorf("the cache kept %v", kept)
			}
		})
	}
}

func TestPrefersOwnPrograms(t *testing.T) {
	newCache(t, nil)
	own := filepath.Join(t.TempDir(), "kubelet")
	if err := os.WriteFile(own, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("RESIZELET_PROGRAMS", t.TempDir()+":"+filepath.Dir(own))
	cache, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	cache.releases = releases{}
	if got, err := cache.Find("kubelet"); got != own {
		t.Errorf("found %q, want %q: %v", got, own, err)
	}
	t.Setenv("RESIZELET_PROGRAMS", own)
	if _, err := Open(); !strings.Contains(fmt.Sprint(err), own) {
		t.Errorf("a file in place of a directory gave the error %v", err)
	}
}

func TestFillsAnEntryOnceAndAfresh(t *testing.T) {
	cache := newCache(t, nil)
	if _, err := cache.Entry("thing", func(dir string) error {
		return errors.Join(os.WriteFile(dir+"/half", nil, 0o644), io.ErrUnexpectedEOF)
	}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("a failed fill gave the error %v", err)
	}
	var fills atomic.Int32
	var users sync.WaitGroup
	for range 8 {
		users.Go(func() {
			dir, err := cache.Entry("thing", func(dir string) error {
				fills.Add(1)
				return os.WriteFile(dir+"/whole", nil, 0o644)
			})
			if err != nil || !exists(dir+"/whole") || exists(dir+"/half") {
				t.Errorf("the entry is not what the good fill made: %v", err)
			}
		})
	}
	users.Wait()
	if n := fills.Load(); n != 1 {
		t.Errorf("the entry was filled %d times", n)
	}
}
