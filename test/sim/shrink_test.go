package sim

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
)

// patient gives the node its default patience with a shrink that is held out of caution.
func (s stage) patient() {
	node := s.node
	node.ShrinkPatience = 5 * time.Minute
	s.setNode(node)
}

// burst makes the first container take memory for a moment.
func (s stage) burst(p *pod, bytes int64) {
	s.use(p, p.running(0), bytes)
	s.pass(100 * time.Millisecond)
	s.use(p, p.running(0), idle)
}

func (s stage) hasLimit(p *pod, container int, want int64) {
	r := p.running(container)
	s.expect(r != nil, "container %d does not run", container)
	s.expect(r.group.reading.Memory == want, "%s has a memory limit of %d, want %d", r.ID, r.group.reading.Memory, want)
}

// The stage's watch is 1 s, so each burst asks for 12 s of quiet.
func TestEachBurstLengthensTheQuietTime(t *testing.T) {
	play(t, func(s stage) {
		s.patient()
		p := s.run("a cpu=100m memory=32Mi:256Mi")
		s.burst(p, 200*mebi)
		s.patch(p, "a memory=32Mi:100Mi")
		s.pass(500 * time.Millisecond)
		s.burst(p, 200*mebi)
		s.pass(10 * time.Second)
		s.burst(p, 200*mebi)
		s.pass(22 * time.Second)
		s.hasLimit(p, 0, 256*mebi)
		s.shows(p, "InProgress(2)")
		s.expect(slices.Contains(p.events, resize.ReasonHeld) && !slices.Contains(p.events, resize.ReasonError), "the events are %s", p.events)
		s.pass(5 * time.Second)
		s.hasLimit(p, 0, 100*mebi)
		s.shows(p, "")
	})
}

func TestABurstOutlastsAPatchAndTheDaemon(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=32Mi:256Mi")
		s.burst(p, 200*mebi)
		s.patch(p, "a memory=32Mi:100Mi")
		s.pass(500 * time.Millisecond)
		s.burst(p, 200*mebi)
		s.patch(p, "a memory=32Mi:101Mi")
		s.pass(5 * time.Second)
		s.restartDaemon()
		s.pass(10 * time.Second)
		s.hasLimit(p, 0, 256*mebi)
	})
}

func TestOnlyUsageOverTheLimitIsAnErrorAtOnce(t *testing.T) {
	play(t, func(s stage) {
		s.patient()
		p := s.run("a cpu=100m memory=32Mi:256Mi")
		s.use(p, p.running(0), 101*mebi)
		s.patch(p, "a memory=32Mi:100Mi")
		s.pass(300 * time.Millisecond)
		s.shows(p, "InProgress(2) Error")

		s.use(p, p.running(0), 99*mebi)
		s.pass(290 * time.Second)
		s.shows(p, "InProgress(2)")
		s.hasLimit(p, 0, 256*mebi)
		s.pass(20 * time.Second)
		s.shows(p, "InProgress(2) Error")

		s.use(p, p.running(0), idle)
		s.pass(2500 * time.Millisecond)
		s.shows(p, "")
	})
}

func TestABurstThatStaysIsAnError(t *testing.T) {
	play(t, func(s stage) {
		s.patient()
		p := s.run("a cpu=100m memory=32Mi:256Mi")
		s.burst(p, 200*mebi)
		s.patch(p, "a memory=32Mi:100Mi")
		s.pass(500 * time.Millisecond)
		s.use(p, p.running(0), 200*mebi)
		s.pass(3 * time.Second)
		s.shows(p, "InProgress(2) Error")
		s.use(p, p.running(0), idle)
		s.pass(time.Second)
		s.shows(p, "InProgress(2)")
	})
}

func TestAPeakVouchesOnlyForProbesThatHaveRun(t *testing.T) {
	play(t, func(s stage) {
		spec := &v1.Pod{Status: v1.PodStatus{QOSClass: v1.PodQOSBurstable}, Spec: v1.PodSpec{
			RestartPolicy: v1.RestartPolicyAlways, TerminationGracePeriodSeconds: new(int64(2)),
			Containers: []v1.Container{{Name: "a", Image: "image", LivenessProbe: &v1.Probe{
				ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{}}, PeriodSeconds: int32(probePeriod.Seconds()),
			}}},
		}}
		p := s.add(sized(spec, []string{"a cpu=100m memory=32Mi:256Mi"}).Onto(spec))
		s.settle(converges)
		p.running(0).group.peak = idle
		s.patch(p, "a memory=32Mi:128Mi")
		s.pass(probePeriod - time.Second)
		s.hasLimit(p, 0, 256*mebi)
		s.pass(2 * probePeriod)
		s.hasLimit(p, 0, 128*mebi)
		s.patch(p, "a memory=32Mi:64Mi")
		s.pass(500 * time.Millisecond)
		s.hasLimit(p, 0, 64*mebi)
	})
}

func TestAReclaimThatFailsBacksOff(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=32Mi:256Mi")
		s.burst(p, 200*mebi)
		p.unreclaimable = 95 * mebi
		s.patch(p, "a memory=32Mi:100Mi")
		s.pass(10 * time.Minute)
		s.expect(p.reclaims == 5, "the page cache was emptied %d times, want at 0, 30, 90, 210 and 450 s", p.reclaims)
		s.shows(p, "InProgress(2) Error")
		p.unreclaimable = 0
		s.pass(5 * time.Second)
		s.shows(p, "")
	})
}

func TestALimitIsRaisedBesideAHeldShrink(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=32Mi:512Mi", "b cpu=100m memory=32Mi:32Mi", "c cpu=100m memory=32Mi:32Mi restart=memory")
		s.use(p, p.running(0), 100*mebi)
		s.patch(p, "a memory=32Mi:64Mi", "b memory=32Mi:128Mi", "c memory=32Mi:128Mi")
		s.pass(5 * time.Second)
		s.hasLimit(p, 0, 512*mebi)
		s.hasLimit(p, 1, 128*mebi)
		s.hasLimit(p, 2, 128*mebi)
	})
}

func TestAStartDoesNotWaitForASiblingsWatch(t *testing.T) {
	play(t, func(s stage) {
		node := s.node
		node.ShrinkWatch = time.Minute
		s.setNode(node)
		p := s.run("a cpu=100m memory=500Mi", "b cpu=100m memory=100Mi")
		s.burst(p, 400*mebi)
		s.patch(p, "a memory=100Mi", "b memory=500Mi")
		s.pass(200 * time.Millisecond)
		s.quit(p, p.running(1), 1)
		s.pass(time.Second)
		s.runsAt(p, 1, "cpu 100m:100m memory 100Mi:500Mi")
	})
}

func TestAStartDoesNotWaitForRoomThatItOnceHad(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=100Mi", "b cpu=100m memory=500Mi")
		s.inject("Start", fails)
		s.quit(p, p.running(1), 1)
		s.patch(p, "a memory=500Mi", "b memory=100Mi")
		s.pass(time.Second)
		s.use(p, p.running(0), 400*mebi)
		s.patch(p, "a memory=100Mi", "b memory=500Mi")
		s.pass(time.Second)
		s.script = nil
		s.restartDaemon()
		s.pass(3 * time.Second)
		s.hasLimit(p, 1, 500*mebi)
	})
}

func TestASizeThatTheRuntimeRewritesIsShownAndTriedAgain(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=32Mi:64Mi")
		p.memoryCap = resources.Exactly(64 * mebi)
		s.patch(p, "a memory=32Mi:256Mi")
		s.pass(time.Second)
		for range 200 {
			s.hasLimit(p, 0, 64*mebi)
			s.shows(p, "InProgress(2) Error")
			shown := p.api.Status.ContainerStatuses[0].Resources.Limits.Memory()
			s.expect(shown.Value() == 64*mebi, "it is shown with a limit of %s", shown)
			s.pass(500 * time.Millisecond)
		}
		p.memoryCap = resources.Amount{}
		s.pass(31 * time.Second)
		s.shows(p, "")
	})
}
