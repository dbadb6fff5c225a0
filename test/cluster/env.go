package cluster

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

// T is the part of testing.T that the harness uses. Run supplies one to programs.
type T interface {
	Helper()
	Name() string
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Env is one test's view of the cluster. Its methods fail the test on an error.
type Env struct {
	*Cluster
	// Namespace is the test's own. Its pods are deleted when the test ends.
	Namespace string
	// Pods is the admin's client for the pods of Namespace.
	Pods corev1.PodInterface
	// Ctx ends after the test's clean-up.
	Ctx context.Context

	t            T
	needsRestore bool // the test has stopped or started a process of the cluster
}

var (
	namespaces atomic.Int32
	notInLabel = regexp.MustCompile(`[^a-z0-9]+`)
)

// New gives a test a fresh namespace. When the test fails, its pods, events
// and the end of the agent's log are printed.
func New(t T) *Env {
	t.Helper()
	if test, ok := t.(testing.TB); ok {
		isolate.NeedRoot(test)
		skipUnlessEssential(t)
		dependOnSources()
	}
	if shared == nil {
		t.Fatalf("the package's TestMain must call cluster.Main")
	}
	name := notInLabel.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	name = strings.TrimLeft(fmt.Sprintf("%.40s-%d", name, namespaces.Add(1)), "-")
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	e := &Env{Cluster: shared, Namespace: name, Pods: shared.Admin.CoreV1().Pods(name), Ctx: ctx, t: t}

	_, err := e.Admin.CoreV1().Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	e.Must(err)
	e.Must(e.awaitNamespace(e.waitContext(), name))
	t.Cleanup(e.close)
	return e
}

// dependOnSources makes `go test`, which notes the directories that a test opens,
// drop a cached result once the agent's code has changed.
var dependOnSources = sync.OnceFunc(func() {
	if root, err := tools.ModuleRoot(); err == nil {
		_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == ".git" && entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		})
	}
})

// With is the same namespace for a subtest, so that a failure stops the subtest.
func (e *Env) With(t T) *Env {
	sub := *e
	sub.t, sub.needsRestore = t, false
	t.Cleanup(func() {
		if sub.needsRestore {
			e.needsRestore = true
		}
	})
	return &sub
}

func (e *Env) close() {
	if e.t.Failed() {
		e.t.Logf("%s", e.describe())
	}
	if e.needsRestore {
		e.Must(e.restore(e.waitContext()))
	}
	if e.agent.running() {
		e.deletePods(e.waitContext())
	} else if !e.options.NoAgent {
		e.t.Errorf("the agent has exited: %s\n%s", e.agent.cmd.ProcessState, tools.Tail(e.agent.log(), 60))
		e.Must(e.restore(e.waitContext()))
	}
}

// deletePods frees the room that the test's pods hold, for the next test.
func (e *Env) deletePods(ctx context.Context) {
	// A namespace that is going takes no new pods from the test's controllers.
	_ = e.Admin.CoreV1().Namespaces().Delete(ctx, e.Namespace, metav1.DeleteOptions{})
	err := poll(ctx, func() error {
		list, err := e.Pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		var left []string
		for _, pod := range list.Items {
			if finished(&pod) {
				continue
			}
			left = append(left, pod.Name)
			if grace := pod.DeletionGracePeriodSeconds; grace == nil || *grace > 1 {
				_ = e.Pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(1))
			}
		}
		if len(left) > 0 {
			return fmt.Errorf("still running: %s", strings.Join(left, ", "))
		}
		return nil
	})
	if err != nil {
		e.t.Errorf("delete the test's pods: %v\n%s", err, e.describe())
	}
}

func (e *Env) describe() string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	var text strings.Builder
	if pods, err := e.Pods.List(ctx, metav1.ListOptions{}); err == nil {
		for _, pod := range pods.Items[:min(len(pods.Items), 8)] {
			fmt.Fprintf(&text, "--- pod %s, uid %s, generation %d\n%s", pod.Name, pod.UID, pod.Generation, must(yaml.Marshal(pod.Status)))
		}
	}
	if events, err := e.Admin.CoreV1().Events(e.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
		text.WriteString("--- events\n")
		for _, event := range events.Items {
			fmt.Fprintf(&text, "%s %s %s x%d: %s\n", event.InvolvedObject.Name, event.Type, event.Reason, event.Count, event.Message)
		}
	}
	if e.agent != nil {
		fmt.Fprintf(&text, "--- the end of the agent's log (RESIZELET_LOGS=directory keeps all logs)\n%s", tools.Tail(e.agent.log(), 30))
	}
	return text.String()
}

// waitContext ends when one wait has taken too long.
func (e *Env) waitContext() context.Context {
	ctx, cancel := context.WithTimeout(e.Ctx, Patience())
	context.AfterFunc(ctx, cancel)
	return ctx
}

// Must fails the test if there is an error.
func (e *Env) Must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("%v", err)
	}
}

// Eventually retries check until it returns nil. It is for what cannot be watched.
func (e *Env) Eventually(what string, check func() error) {
	e.t.Helper()
	if err := poll(e.waitContext(), check); err != nil {
		e.t.Fatalf("waiting for %s: %v", what, err)
	}
}

// TempDir is a new directory on the node's disk that goes with the cluster. Unlike
// testing's, it outlives the pods that mount it.
func (e *Env) TempDir() string {
	e.t.Helper()
	dir, err := os.MkdirTemp(Dir, e.Namespace+"-")
	e.Must(err)
	e.Must(os.Chmod(dir, 0o755))
	return dir
}

// WriteFile puts a file into a new TempDir and returns its path.
func (e *Env) WriteFile(name string, content []byte) string {
	e.t.Helper()
	path := filepath.Join(e.TempDir(), name)
	e.Must(os.WriteFile(path, content, 0o644))
	return path
}
