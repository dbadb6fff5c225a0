package shrink_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// heldOutOfCaution waits for the event about a hold, and checks that the old
// limit stands with a bare InProgress.
func (r rig) heldOutOfCaution(pod *v1.Pod, cause string, old int64) {
	r.t.Helper()
	r.Eventually("the shrink to be held", func() error {
		if got := r.ContainerCgroup(pod, "main").Limits().Memory; got != old {
			r.t.Fatalf("the limit has been lowered to %d", got)
		}
		for _, e := range r.Events(pod) {
			if e.Reason == "ResizeHeld" && strings.Contains(e.Message, cause) {
				return nil
			}
		}
		return fmt.Errorf("no event says %q", cause)
	})
	r.Wait(pod, "a bare InProgress", func(p *v1.Pod) bool {
		c := cluster.Condition(p, v1.PodResizeInProgress)
		return c.Status == v1.ConditionTrue && c.Reason+c.Message == ""
	})
}

// The watch is far shorter than the gap between two probes, and the first probe
// that takes memory comes after the patch, so no peak tells of it.
func TestNotCutBetweenTwoProbes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := idlePod("probed", "cpu=500m: memory=32Mi:256Mi")
	pod.Spec.Containers[0].LivenessProbe = &v1.Probe{InitialDelaySeconds: 5, PeriodSeconds: 4, TimeoutSeconds: 60, ProbeHandler: v1.ProbeHandler{
		Exec: &v1.ExecAction{Command: []string{"sh", "-c", "dd if=/dev/zero of=/dev/null bs=24M count=4; echo probed >/proc/1/fd/1"}},
	}}
	pod = r.Run(pod)
	r.allocate(pod, "main", 60*mi)
	pod = r.Resize(pod, cluster.Sizes{"main": "memory=:74Mi"})
	r.heldOutOfCaution(pod, "below current usage", 256*mi)
	r.WaitLog(pod, "main", "probed")
	r.wantUnharmed(pod)

	pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=:128Mi"}))
	r.WaitLog(pod, "main", r.Logs(pod, "main")+"probed")
	r.wantUnharmed(pod)
}

func TestHeadroomIsKept(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.Run(idlePod("tight", "memory=32Mi:256Mi"))
	free, history := r.allocate(pod, "main", 60*mi), r.Record(pod)
	pod = r.Resize(pod, cluster.Sizes{"main": "memory=:63Mi"})
	r.heldOutOfCaution(pod, "plus headroom", 256*mi)
	for _, version := range history.Versions() {
		if c := cluster.Condition(version.Pod, v1.PodResizeInProgress); c.Reason != "" {
			t.Errorf("usage under the limit was reported as %s: %s", c.Reason, c.Message)
		}
	}
	free()
	r.wantLimit(r.WaitSettled(pod), "main", 63*mi)
	r.wantUnharmed(pod)
}

func TestTheNodeSetsThePatience(t *testing.T) {
	r := newRig(t)
	r.RestartAgent(cluster.Settings{Flags: []string{"--shrink-patience=1s"}})
	pod := r.Run(idlePod("tight", "memory=32Mi:256Mi"))
	r.allocate(pod, "main", 60*mi)
	r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:63Mi"}), 63*mi)
}

// The test sets off each peak, so that a busy machine cannot stretch the gaps.
func TestNotCutBetweenTwoPeaks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const watch = 5 * time.Second // the default
	const peaks = `mkfifo /tmp/peak; while read _ </tmp/peak; do
			dd if=/dev/zero bs=150M count=1 2>/dev/null | { head -c1 >/dev/null; sleep 0.2; }
			echo peak
		done`
	pod := cluster.Pod("peaks", cluster.Container("main", peaks, "cpu=500m: memory=32Mi:256Mi"))
	pod.Annotations = map[string]string{watchAnnotation: "1h"}
	pod = r.Run(pod)
	peak := func() {
		before := r.Logs(pod, "main")
		r.Exec(pod, "main", "until [ -p /tmp/peak ]; do sleep 0.1; done; echo >/tmp/peak")
		r.WaitLog(pod, "main", before+"peak\n")
	}
	peak()
	pod = r.Resize(pod, cluster.Sizes{"main": "memory=:100Mi"})
	r.Wait(pod, "its watch to begin", func(p *v1.Pod) bool { return cluster.Condition(p, v1.PodResizeInProgress).Type != "" })
	peak()

	r.Kubectl("annotate", "pod", pod.Name, watchAnnotation+"-")
	time.Sleep(watch + 2*time.Second) // nothing announces that a gap was not taken
	r.heldOutOfCaution(pod, "at its peaks", 256*mi)
	peak()

	r.Kubectl("annotate", "pod", pod.Name, watchAnnotation+"=50ms")
	r.wantLimit(r.WaitSettled(pod), "main", 100*mi)
	r.wantUnharmed(pod)
}
