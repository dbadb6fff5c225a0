// Package lifecycle_test follows pods from their first init container to their
// removal. Containers write what happens to them in a journal on the node, and
// wait there for the test's go-ahead, so order is checked without a clock.
package lifecycle_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

const otherImage = "resizelet.test/other:2"

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{Images: []cluster.Image{
		{Name: otherImage, Files: map[string][]byte{"/edition": []byte("second")}},
	}})
}

// longGrace outlasts every wait, so what ends within it was not ended by it.
const longGrace = 3600

// prelude gives every script these commands:
//
//	note TEXT    adds a line to the journal
//	await FLAG   blocks until the test has raised the flag
//	first NAME   succeeds only the first time that it is called
//	serve NAME   notes "NAME up", idles, and notes "NAME down" on SIGTERM
const prelude = `
note() { echo "$*" >>/journal/lines; }
await() { until [ -e /journal/$1 ]; do sleep 0.2; done; }
first() { mkdir /journal/first-$1 2>/dev/null; }
serve() { trap "note $1 down; exit 0" TERM; note $1 up; sleep 2147483647 & wait; }
`

func shell(script string) []string { return []string{"/bin/sh", "-c", prelude + script} }

func container(name, script string) v1.Container {
	c := cluster.Container(name, prelude+script, "")
	c.VolumeMounts = []v1.VolumeMount{{Name: "journal", MountPath: "/journal"}}
	return c
}

func sidecar(name, script string) v1.Container {
	c := container(name, script)
	c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	return c
}

func hook(script string) *v1.LifecycleHandler {
	return &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: shell(script)}}
}

// everySecond is a probe that one answer settles, however slow the machine.
func everySecond(handler v1.ProbeHandler) *v1.Probe {
	return &v1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 120, FailureThreshold: 1}
}

func execProbe(script string) *v1.Probe {
	return everySecond(v1.ProbeHandler{Exec: &v1.ExecAction{Command: shell(script)}})
}

// patientProbe is a startup probe that never gives up.
func patientProbe(script string) *v1.Probe {
	probe := execProbe(script)
	probe.FailureThreshold = longGrace
	return probe
}

// scene is a test's cluster and its journal.
type scene struct {
	*cluster.Env
	t   *testing.T
	dir string
}

func newScene(t *testing.T) *scene {
	t.Helper()
	e := cluster.New(t)
	t.Cleanup(func() {
		for line := range strings.Lines(e.AgentLog()) {
			if strings.Contains(line, " pod="+e.Namespace+"/") && strings.Contains(line, "is invalid") {
				t.Fatalf("the apiserver refused a status: %s", line)
			}
		}
	})
	return &scene{Env: e, t: t, dir: e.TempDir()}
}

func parallelScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return newScene(t)
}

func (s *scene) pod(name string, policy v1.RestartPolicy, containers ...v1.Container) *v1.Pod {
	pod := cluster.Pod(name, containers...)
	pod.Spec.RestartPolicy, pod.Spec.TerminationGracePeriodSeconds = policy, new(int64(longGrace))
	pod.Spec.Volumes = []v1.Volume{{Name: "journal", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: s.dir}}}}
	return pod
}

func (s *scene) raise(flag string) {
	s.t.Helper()
	s.Must(os.WriteFile(filepath.Join(s.dir, flag), nil, 0o644))
}

func (s *scene) lower(flag string) {
	s.t.Helper()
	s.Must(os.Remove(filepath.Join(s.dir, flag)))
}

func (s *scene) journal() []string {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(s.dir, "lines"))
	if !errors.Is(err, fs.ErrNotExist) {
		s.Must(err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

func (s *scene) count(line string) int {
	s.t.Helper()
	return len(slices.DeleteFunc(s.journal(), func(other string) bool { return other != line }))
}

// awaitLine waits until the journal has a line so many times.
func (s *scene) awaitLine(line string, times int) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%q %d times", line, times), func() error {
		if s.count(line) < times {
			return fmt.Errorf("the journal has %q", s.journal())
		}
		return nil
	})
}

// wantJournal checks the journal, leaving out the lines that probes repeat.
func (s *scene) wantJournal(want ...string) {
	s.t.Helper()
	got := slices.DeleteFunc(s.journal(), func(line string) bool { return strings.HasPrefix(line, "probe ") })
	if !slices.Equal(got, want) {
		s.t.Errorf("the journal has %q, want %q", got, want)
	}
}

func (s *scene) patch(pod *v1.Pod, patch string, subresource ...string) *v1.Pod {
	s.t.Helper()
	pod, err := s.Pods.Patch(s.Ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	s.Must(err)
	return pod
}

func (s *scene) deleteWithin(pod *v1.Pod, grace int64) {
	s.t.Helper()
	s.Must(s.Pods.Delete(s.Ctx, pod.Name, *metav1.NewDeleteOptions(grace)))
}

// waitContainer waits for a status of one container.
func (s *scene) waitContainer(pod *v1.Pod, name, what string, done func(v1.ContainerStatus) bool) v1.ContainerStatus {
	s.t.Helper()
	return cluster.Status(s.Wait(pod, name+" "+what, func(p *v1.Pod) bool { return done(cluster.Status(p, name)) }), name)
}

// waitRun waits until a container runs with the given restart count.
func (s *scene) waitRun(pod *v1.Pod, name string, restarts int32) v1.ContainerStatus {
	s.t.Helper()
	return s.waitContainer(pod, name, fmt.Sprintf("to run after %d restarts", restarts), func(c v1.ContainerStatus) bool {
		return c.State.Running != nil && c.RestartCount == restarts
	})
}

func (s *scene) wantEvent(pod *v1.Pod, reason, text string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("an event %s with %q", reason, text), func() error {
		if !slices.ContainsFunc(s.Events(pod), func(e v1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) }) {
			return errors.New("there is none")
		}
		return nil
	})
}

func (s *scene) wantCondition(pod *v1.Pod, kind v1.PodConditionType, status v1.ConditionStatus, reason string) {
	s.t.Helper()
	if got := cluster.Condition(pod, kind); got.Status != status || got.Reason != reason {
		s.t.Errorf("pod %s: %s is %q (%s), want %q (%s)", pod.Name, kind, got.Status, got.Reason, status, reason)
	}
}

func (s *scene) wantExit(state v1.ContainerState, code int32, reason string) {
	s.t.Helper()
	if end := state.Terminated; end == nil || end.ExitCode != code || end.Reason != reason || end.FinishedAt.IsZero() {
		s.t.Errorf("the state is %s, want an exit with %d (%s)", &state, code, reason)
	}
}

func ready(pod *v1.Pod) bool { return cluster.Condition(pod, v1.PodReady).Status == v1.ConditionTrue }

func waitingFor(status v1.ContainerStatus) string {
	if status.State.Waiting == nil {
		return ""
	}
	return status.State.Waiting.Reason
}
