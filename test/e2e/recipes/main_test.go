// Package recipes_test runs the blocks of docs/recipes.md on the real programs. All its
// tests are long ones.
package recipes_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

var (
	jvm = cluster.Image{
		Name: "resizelet.test/jvm:1", Packages: []string{"default-jdk-headless"},
		Config: cluster.ImageConfig{Env: []string{"PATH=/usr/lib/jvm/default-java/bin:/usr/bin:/bin"}},
		Files:  map[string][]byte{"/App.java": read("testdata/App.java")},
	}
	redis    = cluster.Image{Name: "resizelet.test/redis:1", Packages: []string{"redis-server"}}
	node     = cluster.Image{Name: "resizelet.test/node:1", Packages: []string{"nodejs"}, Files: map[string][]byte{"/app.js": read("testdata/app.js")}}
	golang   = cluster.Image{Name: "resizelet.test/go:1", Config: cluster.ImageConfig{Cmd: []string{"/server"}}, Programs: map[string]string{"/server": "./test/e2e/recipes/goserver"}}
	postgres = withEntrypoint(cluster.Postgres)
)

// withEntrypoint adds what the recipes need of the script in PostgreSQL's own image.
func withEntrypoint(image cluster.Image) cluster.Image {
	image.Files = maps.Clone(image.Files)
	image.Files["/usr/local/bin/docker-entrypoint.sh"] = []byte("#!/bin/sh\n" + cluster.PostgresShell + `initdb --no-sync --locale=C --auth=trust; exec "$@" -k /tmp`)
	image.Files["/usr/local/bin/psql"] = []byte("#!/bin/sh\n" + cluster.PostgresShell + `exec psql "$@"`)
	return image
}

func TestMain(m *testing.M) {
	if os.Getenv("LONG") == "" { // no cluster is started for tests that all skip
		os.Exit(m.Run())
	}
	cluster.Main(m, cluster.Options{
		Images:   []cluster.Image{jvm, redis, node, golang, postgres},
		Programs: []string{"kube-proxy", "iptables-save", "iptables-restore"},
	})
}

func read(file string) []byte {
	content, err := os.ReadFile(file)
	if err != nil {
		panic(err)
	}
	return content
}

// block returns the first block in a language under a heading of the page.
func block(t *testing.T, heading, language string) string {
	t.Helper()
	_, section, _ := strings.Cut(string(read("../../../docs/recipes.md")), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	_, text, _ := strings.Cut(section, "```"+language+"\n")
	text, _, found := strings.Cut(text, "```")
	if !found {
		t.Fatalf("the page has no block of %s under %q", language, heading)
	}
	return text
}

// program is a pod with one container, main.
type program struct {
	*cluster.Env
	t   *testing.T
	pod *v1.Pod
}

// recipe returns a program, not yet started, whose container is the page's.
func recipe(t *testing.T, heading string, image cluster.Image, ready v1.ProbeHandler) *program {
	cluster.ResizeletOnly(t, "the kubelet has no resize hook, and lowers no limit through page cache")
	p := &program{Env: cluster.New(t), t: t}
	c := v1.Container{Name: "main", Image: image.Name, StartupProbe: &v1.Probe{ProbeHandler: ready, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: 600}}
	p.Must(yaml.UnmarshalStrict([]byte(block(t, heading, "yaml")), &c))
	p.pod = cluster.Pod("p", c)
	p.pod.Annotations = map[string]string{"resizelet.io/shrink-patience": "1m"}
	return p
}

func listens(port int) v1.ProbeHandler {
	return v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: intstr.FromInt(port)}}
}

func (p *program) start() { p.pod = p.Run(p.pod) }

func (p *program) resize(limit string) {
	p.t.Helper()
	p.pod = p.WaitReady(p.WaitSettled(p.Resize(p.pod, cluster.Sizes{"main": "memory=:" + limit})))
}

func (p *program) sh(script string) string {
	p.t.Helper()
	return strings.TrimSpace(p.Exec(p.pod, "main", script))
}

var unpooled = http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: cluster.Patience()}

func get(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(body), err
}

func (p *program) url(verb string, mi int) string {
	return fmt.Sprintf("http://%s:8080/%s?mi=%d", p.pod.Status.PodIP, verb, mi)
}

// ask has one of the test's own servers hold or churn memory, and returns its heap's limit in MiB.
func (p *program) ask(verb string, mi int) int {
	p.t.Helper()
	body, err := get(&unpooled, p.url(verb, mi))
	p.Must(err)
	limit, err := strconv.Atoi(body)
	p.Must(err)
	return limit
}

func (p *program) wantLimit(from, to int) {
	p.t.Helper()
	if got := p.ask("limit", 0); got < from || got > to {
		p.t.Errorf("the heap's limit is %dMi, want %d to %d", got, from, to)
	}
}

// wantUses demands that the container has more anonymous and shared memory than this.
func (p *program) wantUses(mi int64) {
	p.t.Helper()
	group := p.ContainerCgroup(p.pod, "main")
	if used := (group.Stat("memory.stat", "active_anon") + group.Stat("memory.stat", "inactive_anon")) >> 20; used <= mi {
		p.t.Errorf("the program uses %dMi, want over %dMi", used, mi)
	}
}

func (p *program) wantUnharmed(restarts int32) {
	p.t.Helper()
	if got := cluster.Status(p.Get(p.pod), "main"); got.RestartCount != restarts || !got.Ready {
		p.t.Errorf("want it ready after %d restarts: %+v", restarts, got)
	}
	for _, event := range p.Events(p.pod) {
		if event.Reason == "OOMKilled" || event.Reason == "ResizeError" || strings.HasSuffix(event.Reason, "ResizeHook") {
			p.t.Errorf("%s: %s", event.Reason, event.Message)
		}
	}
}
