package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
)

func TestAQuickResizeCostsOneWrite(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m:200m memory=64Mi")
		p.events = nil // those of its start
		before := p.writes
		s.patch(p, "a cpu=200m:400m memory=128Mi")
		s.pass(time.Second)
		s.runsAt(p, 0, "cpu 200m:400m memory 128Mi:128Mi")
		s.expect(p.writes == before+1, "it took %d writes", p.writes-before)
		s.expect(slices.Equal(p.events, []string{resize.ReasonStarted, resize.ReasonCompleted}), "the events are %s", p.events)
	})
}

func TestTenResizesAreTenRestartsAndNoBackOff(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi", "b cpu=100m memory=300Mi restart=memory")
		for i := range 10 {
			s.patch(p, []string{"b memory=301Mi", "b memory=300Mi"}[i%2])
			s.settle(converges)
		}
		s.expect(p.running(0).Attempt == 0 && p.running(1).Attempt == 10, "the restarts are %d and %d", p.running(0).Attempt, p.running(1).Attempt)
		s.expect(!slices.Contains(p.events, "BackOff"), "it backed off")
	})
}

func TestTwoResizesInFlightCarryTheirOwnGenerations(t *testing.T) {
	play(t, func(s stage) {
		s.run("a cpu=1 memory=64Mi")
		p := s.run("a cpu=100m memory=64Mi")
		s.inject("Update", timesOut)
		s.patch(p, "a cpu=500m")
		s.pass(time.Second)
		s.patch(p, "a cpu=1500m")
		s.pass(time.Second)
		s.shows(p, "Pending(3) Deferred; InProgress(2)")
	})
}

func TestAPauseHoldsRunningContainers(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi", "b cpu=100m memory=64Mi restart=cpu")
		s.pause(true)
		s.patch(p, "a cpu=200m", "b cpu=200m")
		s.pass(time.Minute)
		s.runsAt(p, 0, "cpu 100m:100m memory 64Mi:64Mi")
		s.runsAt(p, 1, "cpu 100m:100m memory 64Mi:64Mi")
		s.shows(p, "InProgress(2)")
	})
}

func TestAForcedDeleteLeavesNoRecord(t *testing.T) {
	play(t, func(s stage) { s.deleteByForce(s.run("a cpu=100m memory=64Mi")) })
}

func TestARaiseWaitsForASiblingsWeight(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=1 memory=64Mi", "b cpu=100m memory=64Mi")
		s.inject("Update a", fails)
		s.patch(p, "a cpu=100m", "b cpu=1")
		s.pass(time.Second)
	})
}

func TestAContainerWaitsForItsPodsCgroup(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi restart=memory")
		s.inject("Write pod memory", fails)
		s.patch(p, "a memory=256Mi")
		s.pass(5 * time.Second)
	})
}

func TestAContainerDoesNotTakeBackWhatItHadGivenUp(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=500m memory=64Mi")
		s.inject("Update", timesOut)
		s.patch(p, "a cpu=100m")
		s.pass(time.Second)
		s.inject("Write pod cpu", fails)
		s.patch(p, "a cpu=500m")
		s.pass(100 * time.Millisecond)
		s.quit(p, p.running(0), 1)
		s.pass(500 * time.Millisecond)
	})
}

func TestARevertEndsTheErrorOfACallThatIsNoLongerNeeded(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.setRuntime(false)
		s.patch(p, "a cpu=200m")
		s.pass(15 * time.Second)
		s.shows(p, "InProgress(2) Error")
		s.patch(p, "a cpu=100m")
		s.pass(time.Second)
		s.shows(p, "")
	})
}

func TestARevertEndsTheErrorOfAWriteThatIsNoLongerNeeded(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.script = func(_ *pod, step op.Step) fault {
			if w, ok := step.(op.Write); ok && w.ID != "" && w.Resource == resources.CPU {
				return fails
			}
			return none
		}
		s.patch(p, "a cpu=200m")
		s.pass(2 * time.Second)
		s.shows(p, "InProgress(2) Error")
		s.patch(p, "a cpu=100m memory=128Mi") // the runtime's update writes the CPU too
		s.pass(time.Second)
		s.shows(p, "")
	})
}

func TestARestartIsNotOwedTwice(t *testing.T) {
	play(t, func(s stage) {
		p := s.create(v1.RestartPolicyOnFailure, "a cpu=100m memory=64Mi restart=memory")
		s.settle(converges)
		s.patch(p, "a memory=128Mi")
		s.until("the next run runs", func() bool { return len(p.runs) == 2 && p.runs[1].State == op.Running })
		s.setRuntime(false)
		s.quit(p, p.runs[1], 0)
		s.pass(time.Second)
		s.setRuntime(true)
		s.settle(converges)
		s.expect(p.api.Status.Phase == v1.PodSucceeded, "it is %s", p.api.Status.Phase)
	})
}

func TestARevertWaitsForTheVolumesThatAreBeingResized(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=200m memory=64Mi")
		s.inject("ResizeVolumes", hangs)
		s.patch(p, "a cpu=100m")
		s.pass(200 * time.Millisecond)
		s.patch(p, "a cpu=200m")
		s.until("it is settled", func() bool { return p.api.Status.ObservedGeneration == 3 && showConditions(&p.api.Status) == "" })
		s.expect(!slices.ContainsFunc(s.actor(p).jobs, func(j *job) bool { return !j.ended && j.outcome.Step.Key() == op.ResizeVolumes{}.Key() }),
			"the files are still being written")
	})
}

func TestARevertUndoesTheOOMScoreOfAWriteThatFailed(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=300Mi:512Mi")
		s.inject("Write a", appliesFails)
		s.patch(p, "a memory=100Mi:512Mi")
		s.pass(time.Second)
		s.patch(p, "a memory=300Mi:512Mi")
		s.pass(time.Second)
		s.script = nil
		s.settle(converges)
		s.runsAt(p, 0, "cpu 100m:100m memory 300Mi:512Mi")
	})
}

func TestAStartWaitsForASiblingsShrinkThatBeganLate(t *testing.T) {
	play(t, func(s stage) {
		s.script = func(p *pod, step op.Step) fault {
			if strings.HasPrefix(showStep(step), "Start a") && p.running(0) != nil {
				return timesOut
			}
			return none
		}
		p := s.create(v1.RestartPolicyAlways, "a cpu=500m memory=64Mi", "b cpu=100m memory=64Mi restart=cpu")
		s.until("a runs, and its start has no answer", func() bool { return p.running(0) != nil })
		s.patch(p, "a cpu=100m", "b cpu=500m")
		s.until("b runs", func() bool { return p.running(1) != nil })
		s.runsAt(p, 1, "cpu 500m:500m memory 64Mi:64Mi")
	})
}

func TestARefusedShrinkLeavesTheDoubtAboutAnEarlierRaise(t *testing.T) {
	play(t, func(s stage) {
		s.config.DirectWrites = false
		s.restartDaemon()
		p := s.run("a cpu=100m memory=64Mi:256Mi", "b cpu=100m memory=64Mi:512Mi")
		s.script = func(_ *pod, step op.Step) fault {
			if strings.HasPrefix(showStep(step), "Update a") {
				return fails
			}
			return none
		}
		s.patch(p, "a memory=256Mi:512Mi")
		s.pass(time.Second)
		s.setAll(&p.running(0).group, resources.Of(p.api).Effective(0)) // runc has failed after it wrote the files
		s.use(p, p.running(0), 300*mebi)
		s.patch(p, "a memory=64Mi:256Mi", "b memory=256Mi:512Mi")
		s.pass(5 * time.Second)
	})
}

func TestARevertedWriteHidesNoChangeOfTheWeight(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=250m:400m memory=64Mi")
		s.pass(2 * time.Second)
		p.running(0).group.reading.Weight++
		p.tampered = true
		s.inject("Write pod memory", hangs) // the runtime is called only once all is written
		s.patch(p, "a cpu=100m:200m memory=128Mi")
		s.until("the kernel has the quota", func() bool { return p.running(0).group.reading.Quota == 20_000 })
		s.patch(p, "a cpu=250m:400m memory=64Mi")
	})
}

func TestNoRestartCountsOnASiblingThatWaitsItself(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi restart=cpu", "b cpu=500m memory=64Mi restart=cpu", "c cpu=100m memory=256Mi")
		first := p.running(0)
		s.use(p, p.running(2), 150*mebi) // which holds its shrink
		s.patch(p, "a cpu=500m", "b cpu=100m memory=192Mi", "c memory=128Mi")
		s.pass(30 * time.Second)
		s.expect(p.running(0) == first, "a is restarted, and its room is not free")
	})
}

// restartsOnce lets the resize end, and demands that it has cost the container one restart.
func (s stage) restartsOnce(p *pod, container int) {
	s.settle(converges)
	s.expect(p.running(container).Attempt == 1, "%s is attempt %d, want 1", p.running(container).ID, p.running(container).Attempt)
}

func TestARestartWaitsForItsSiblingsStopThoughAThirdIsHeld(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi restart=memory", "b cpu=100m memory=256Mi restart=memory", "c cpu=100m memory=256Mi")
		s.use(p, p.running(2), 240*mebi) // which holds its shrink
		s.inject("Stop b", hangs)
		s.patch(p, "a memory=128Mi", "b memory=64Mi", "c memory=224Mi")
		s.pass(20 * time.Second)
		s.use(p, p.running(2), mebi)
		s.restartsOnce(p, 0)
	})
}

func TestNoRestartCountsOnASiblingThatStopsForANewImage(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=500m memory=64Mi restart=cpu", "b cpu=100m memory=64Mi restart=cpu")
		s.inject("Stop a", timesOut)
		s.changeImage(p)
		s.pass(time.Second)
		s.patch(p, "a cpu=100m", "b cpu=500m")
		s.pass(20 * time.Second)
		s.script = nil
		s.restartsOnce(p, 1)
	})
}
