package sim

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

func TestEvictionDoesNotWaitForASlowDisk(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.inject("Save", hangs)
		s.evict(p)
		s.pass(400 * time.Millisecond)
		s.expect(p.runs[0].signalled, "the container has not been told to stop")
	})
}

func TestContainersThatRunOutOfMemoryTogether(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi", "b cpu=100m memory=64Mi", "c cpu=100m memory=64Mi")
		for _, r := range p.runs[:2] {
			r.oom = true
			s.quit(p, r, 137)
		}
		s.settle(converges)
		s.restartDaemon()
		s.quit(p, p.runs[2], 137)
		s.settle(converges)
		for i, shown := range p.api.Status.ContainerStatuses {
			reason := shown.LastTerminationState.Terminated.Reason
			s.expect((reason == "OOMKilled") == (i < 2 && s.config.Kernel.Unified), "%s ended as %s", shown.Name, reason)
		}
	})
}

func TestBackOffAfterFailedProbes(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi probed")
		for i, c := range []struct {
			lives   time.Duration
			backOff bool
		}{{0, false}, {0, false}, {15 * time.Second, false}, {0, true}} {
			s.pass(c.lives)
			r := p.running(0)
			r.sick, r.excuse = true, "its probe failed"
			r.probe()
			s.until("it runs again", func() bool { return p.running(0) != nil && p.running(0) != r })
			waited := p.running(0).Started.Sub(r.Finished)
			s.expect(waited > 5*time.Second == c.backOff, "after kill %d it waited %s", i+1, waited)
			s.settle(converges)
		}
	})
}

func TestAStoredSpecThatIsOutOfDateStopsAndLosesNothing(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.diskFull = true
		s.changeImage(p)
		s.debug(p, 0)
		s.until("both run", func() bool { return len(p.runs) == 2 && p.running(0) == p.runs[1] && len(p.alive()) == 3 })
		s.pass(time.Second)
		s.apiDown = true
		s.restartDaemon()
		s.pass(5 * time.Second)
		s.apiDown = false
		s.pass(5 * time.Second)
		s.expect(len(p.runs) == 2 && len(p.alive()) == 3, "what runs is %v", p.alive())
	})
}

func TestAStopOutlastsARuntimeThatHangs(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.edit(p, func(pod *v1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(5)) })
		p.hung = true
		s.deleteGracefully(p)
		s.pass(20 * time.Second)
		var grace time.Duration
		s.script = func(_ *pod, step op.Step) fault {
			if stop, ok := step.(op.Stop); ok {
				grace = max(grace, stop.Grace)
			}
			return none
		}
		p.hung = false
		s.settle(converges)
		s.expect(grace == 5*time.Second, "the container got %s of its 5 s", grace)
	})
}

func TestAnInitContainerThatLeftNoTraceIsShownAsDone(t *testing.T) {
	play(t, func(s stage) {
		p := s.add(&v1.Pod{Spec: v1.PodSpec{
			RestartPolicy: v1.RestartPolicyOnFailure, TerminationGracePeriodSeconds: new(int64(2)),
			InitContainers: []v1.Container{{Name: "init", Image: "image"}}, Containers: []v1.Container{{Name: "a", Image: "image"}},
		}})
		s.until("the pod has a sandbox", func() bool { return len(p.sandboxes) > 0 })
		s.apiDown = true
		s.until("a runs", func() bool { return p.running(1) != nil })
		s.kill9()
		p.runs[0].removed, p.runs[0].unseen, s.apiDown = true, true, false
		s.boot()
		s.settle(converges)
		s.killSandbox(p) // the apiserver would refuse to show it running again
	})
}

func TestAStaticPodsRestartWhileTheAPIIsAwayIsCounted(t *testing.T) {
	play(t, func(s stage) {
		spec := &v1.Pod{Spec: v1.PodSpec{
			RestartPolicy: v1.RestartPolicyAlways, TerminationGracePeriodSeconds: new(int64(2)), Containers: []v1.Container{{Name: "a", Image: "image"}},
		}}
		spec.Annotations = map[string]string{podutil.SourceAnnotation: podutil.SourceFile}
		p := s.add(spec)
		s.settle(converges)
		s.kill9()
		first := p.running(0)
		s.quit(p, first, 1)
		first.removed, first.unseen, s.apiDown = true, true, true
		s.boot()
		s.until("it runs again", func() bool { return p.running(0) != nil })
		s.pass(time.Second)
		s.apiDown = false
		s.settle(converges)
		count := p.api.Status.ContainerStatuses[0].RestartCount
		s.expect(count == 1, "it shows %d restarts", count)
	})
}
