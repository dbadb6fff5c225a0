package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

func TestAHeldShrinkKeepsItsRoomAndLetsCPUThrough(t *testing.T) {
	play(t, func(s stage) {
		p, neighbour := s.run("a cpu=100m memory=700Mi"), s.run("a cpu=100m memory=200Mi")
		s.use(p, p.running(0), 500*mebi)
		s.patch(p, "a cpu=300m memory=100Mi")
		s.patch(neighbour, "a memory=600Mi")
		s.pass(2 * time.Second)
		s.restartDaemon()
		s.pass(5 * time.Second)
		s.runsAt(p, 0, "cpu 300m:300m memory 700Mi:700Mi")
		s.shows(p, "InProgress(2) Error")
		s.shows(neighbour, "Pending(2) Deferred")

		s.use(p, p.running(0), idle)
		s.pass(4 * time.Second)
		s.shows(p, "")
		s.runsAt(neighbour, 0, "cpu 100m:100m memory 600Mi:600Mi")
	})
}

func TestTheWaitingOrderSurvivesARestart(t *testing.T) {
	play(t, func(s stage) {
		big, second, first := s.run("a cpu=1500m memory=64Mi"), s.run("a cpu=100m memory=64Mi"), s.run("a cpu=100m memory=64Mi")
		for _, p := range []*pod{first, second} {
			s.patch(p, "a cpu=1")
			s.pass(time.Second)
		}
		s.kill9()
		s.patch(big, "a cpu=500m")
		s.boot()
		s.settle(converges)
		s.shows(first, "")
		s.shows(second, "Pending(2) Deferred")
	})
}

func TestAPodThatWaitsForAdmissionIsNotAdopted(t *testing.T) {
	play(t, func(s stage) {
		leaving := s.run("a cpu=1500m memory=64Mi")
		s.inject("Stop", fails)
		s.deleteGracefully(leaving)
		p := s.create(v1.RestartPolicyAlways, "a cpu=1 memory=64Mi")
		s.until("it has a status", func() bool { return p.written != nil })
		s.restartDaemon()
		s.pass(time.Second)
		s.expect(len(p.runs) == 0, "it runs in room that is not free")
	})
}

func TestADeletedPodIsNotAdoptedOnceItsRoomIsHandedOn(t *testing.T) {
	play(t, func(s stage) {
		leaving, p := s.run("a cpu=1500m memory=64Mi"), s.run("a cpu=100m memory=64Mi")
		s.patch(p, "a cpu=1")
		s.inject("Release", fails)
		s.deleteGracefully(leaving)
		s.until("its room is free", func() bool { return leaving.record.Allocation == nil })
		s.restartDaemon()
		s.pass(time.Second)
	})
}

func TestAContainerComesBackWithItsNewLimitBehindAHeldShrink(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=500Mi", "b cpu=100m memory=100Mi")
		s.use(p, p.running(0), 400*mebi)
		s.patch(p, "a memory=100Mi", "b memory=500Mi")
		s.pass(time.Second)
		s.kill9()
		s.quit(p, p.running(1), 1)
		s.boot()
		s.pass(2 * time.Second)
		s.runsAt(p, 1, "cpu 100m:100m memory 100Mi:500Mi")
	})
}

func TestPodLevelLimitsStayAboveContainersAfterARestart(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=1 memory=64Mi", "pod cpu=1 memory=64Mi")
		s.inject("Write a", fails)
		s.patch(p, "a cpu=100m", "pod cpu=100m")
		s.pass(time.Second)
		s.restartDaemon()
		s.pass(time.Second)
	})
}

func TestAResizeIsNotDoneBeforeItsVolumesAfterARestart(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.script = func(_ *pod, step op.Step) fault {
			if step.Key() == (op.ResizeVolumes{}).Key() {
				return fails
			}
			return none
		}
		s.patch(p, "a cpu=200m")
		s.until("the runtime has it", func() bool { return p.running(0).record.Requests()[resources.CPU] == 200 })
		s.pass(30 * time.Millisecond)
		s.restartDaemon()
		s.pass(time.Second)
	})
}

func TestAnUnstoredResizeStaysPendingAcrossARestart(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.diskFull = true
		s.patch(p, "a cpu=200m")
		s.pass(time.Second)
		s.shows(p, "Pending(2) Deferred")
		s.restartDaemon()
		s.apiDown = true
		s.pass(100 * time.Millisecond)
		s.apiDown, s.daemon.allocator.failures = false, 6
		s.pass(3 * time.Second)
	})
}

func TestAPanicForgetsNeitherReadinessNorRoom(t *testing.T) {
	play(t, func(s stage) {
		p := s.create(v1.RestartPolicyAlways, "a cpu=100m memory=64Mi probed")
		s.until("it runs", func() bool { return p.api.Status.Phase == v1.PodRunning })
		s.daemon.watchAt = s.now.Add(5 * time.Second) // the watch lags
		s.pass(2 * time.Second)
		s.panicIn(p)
		s.pass(5 * time.Second)

		s.inject("Save", hangs)
		s.evict(p)
		s.until("it is leaving", func() bool { return s.actor(p).request.Stage > 0 })
		s.panicIn(p)
		s.patch(p, "a cpu=200m")
	})
}

func TestARestartOfTheDaemonWritesNothing(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=500m memory=64Mi probed", "b cpu=5m memory=0.3Gi")
		s.patch(p, "a cpu=100m")
		s.settle(converges)
		writes, events := p.writes, len(p.events)
		s.restartDaemon()
		s.pass(time.Minute)
		s.expect(p.writes == writes && len(p.events) == events, "it made %d writes, and the events %s", p.writes-writes, p.events[events:])
	})
}

func TestAStartAtTheOldSizeIsRememberedAcrossARestart(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=500Mi", "b cpu=100m memory=100Mi:200Mi")
		s.use(p, p.running(0), 400*mebi)
		s.patch(p, "a memory=100Mi", "b memory=500Mi")
		s.pass(time.Second)
		s.quit(p, p.running(1), 1)
		s.until("it is back", func() bool { return p.running(1) != nil })
		s.restartDaemon()
		s.pass(2 * time.Second)
		shown := resources.SizeOf(*p.api.Status.ContainerStatuses[1].Resources)
		s.expect(shown.String() == "cpu 100m:100m memory 100Mi:500Mi", "it is shown at %s", shown)
	})
}

func TestAnOrphanKeepsItsLimitsWhileItStops(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.kill9()
		s.deleteByForce(p)
		p.record, p.tampered = record.Pod{}, true // it holds no room
		s.inject("Stop", fails)
		s.boot()
		s.pass(time.Second)
		s.runsAt(p, 0, "cpu 100m:100m memory 64Mi:64Mi")
	})
}

func TestAFinishedPodKeepsItsStatusAcrossARestart(t *testing.T) {
	play(t, func(s stage) {
		p := s.create(v1.RestartPolicyNever, "a cpu=100m memory=64Mi")
		s.settle(converges)
		s.quit(p, p.runs[0], 0)
		s.settle(converges)
		writes := p.writes
		s.restartDaemon()
		s.pass(time.Second)
		s.expect(p.writes == writes, "its status was written again")
	})
}

func TestARevertUndoesTheOOMScoreThatTheLastDaemonLeft(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=300Mi:512Mi")
		s.inject("Write a", appliesFails)
		s.patch(p, "a memory=100Mi:512Mi")
		s.pass(time.Second)
		s.kill9()
		s.patch(p, "a memory=300Mi:512Mi")
		s.script = nil
		s.boot()
		s.settle(converges)
		s.runsAt(p, 0, "cpu 100m:100m memory 300Mi:512Mi")
	})
}

func TestASiblingLeavesTheRequestThatTheLastDaemonWrote(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi:512Mi", "b cpu=100m memory=64Mi:512Mi")
		s.inject("Write a", appliesFails)
		s.patch(p, "a memory=256Mi:512Mi")
		s.pass(time.Second)
		s.kill9()
		s.patch(p, "a memory=64Mi:512Mi", "b memory=256Mi:512Mi")
		s.inject("Update a", timesOut)
		s.boot()
		s.pass(time.Second)
		s.runsAt(p, 1, "cpu 100m:100m memory 64Mi:512Mi")
		s.script = nil
		s.settle(converges)
		s.runsAt(p, 1, "cpu 100m:100m memory 256Mi:512Mi")
	})
}

func TestARevertThatWasNeverPublishedWaitsForTheVolumes(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=128Mi restart=memory") // no status is delayed during a drain
		before := p.api.Status
		s.patch(p, "a memory=64Mi")
		s.until("the files show the shrink, and the restart is stored", func() bool {
			return p.volumes.Sizes.Containers[0].Size[resources.Memory].Bound() == 64<<20 && p.record.Progress.Containers["a"].Restart == record.RestartToResize
		})
		s.inject("ResizeVolumes", timesOut)
		s.patch(p, "a memory=128Mi")
		s.until("the revert is stored", func() bool { return p.record.Allocation.Generation == 3 })
		s.kill9()
		p.api.Status = before // as if no status had got through since
		s.boot()
		s.pass(time.Second)
	})
}

func TestAHookIsToldOfNoMoreThanTheKernelHas(t *testing.T) {
	play(t, func(s stage) {
		s.config.DirectWrites = false
		s.restartDaemon()
		p := s.run("a cpu=100m memory=64Mi:512Mi hooked")
		s.inject("Update", timesOut) // once it has lowered the limit itself
		s.patch(p, "a memory=64Mi:256Mi")
		s.until("the kernel has the shrink", func() bool { return p.running(0).group.reading.Memory == 256*mebi })
		s.patch(p, "a memory=64Mi:512Mi")
		s.until("the revert is stored", func() bool { return p.record.Allocation.Generation == 3 })
		s.restartDaemon()
		s.pass(time.Second)
	})
}

func TestTheGuessForAnInstanceThatNeverStartedGoesWithIt(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=256Mi", "b cpu=100m memory=64Mi:512Mi")
		s.use(p, p.running(0), 150*mebi) // which holds its shrink
		s.script = func(_ *pod, step op.Step) fault {
			created := slices.ContainsFunc(p.runs, func(r *run) bool { return r.State == op.Created })
			if name := showStep(step); created && (strings.HasPrefix(name, "Start") || strings.HasPrefix(name, "Remove")) {
				return fails
			}
			return none
		}
		s.quit(p, p.running(1), 1)
		s.pass(time.Second)
		s.patch(p, "a memory=128Mi", "b memory=192Mi:512Mi")
		s.pass(time.Second)
		s.kill9()
		s.script = nil
		s.boot()
		s.pass(30 * time.Second)
	})
}

func TestAStartWaitsUntilASiblingsRequestIsKnown(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi:512Mi", "b cpu=100m memory=256Mi:512Mi")
		s.inject("Write", timesOut)
		s.patch(p, "a memory=256Mi:512Mi", "b memory=64Mi:512Mi")
		s.until("it is stored", func() bool { return p.record.Allocation.Generation == 2 })
		s.kill9()
		s.pause(true)
		s.quit(p, p.running(1), 1)
		s.patch(p, "a memory=64Mi:512Mi", "b memory=256Mi:512Mi")
		s.inject("Relist", fails) // until the revert is granted
		s.boot()
		s.until("the revert is stored", func() bool { return p.record.Allocation.Generation == 3 })
		s.script = nil
		s.pass(5 * time.Second)
		s.runsAt(p, 1, "cpu 100m:100m memory 256Mi:512Mi")
	})
}

func TestASiblingLeavesARequestThatWasNeverStored(t *testing.T) {
	play(t, func(s stage) {
		s.inject("Save", timesOut)
		p := s.create(v1.RestartPolicyAlways, "a cpu=100m memory=256Mi", "b cpu=100m memory=64Mi")
		s.until("both run", func() bool { return p.running(0) != nil && p.running(1) != nil })
		s.patch(p, "a memory=64Mi", "b memory=256Mi")
		s.until("it is stored", func() bool { return p.record.Allocation.Generation == 2 })
		s.inject("Update a", timesOut)
		s.restartDaemon()
		s.pass(time.Second)
	})
}

func TestAContainerThatWasNeverStoredIsRestartedForItsNewRequest(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi", "b cpu=100m memory=256Mi:512Mi restart=memory")
		first := p.running(1)
		s.inject("Save", hangs)
		s.exit(p, first, 1)
		s.until("b runs again", func() bool { return p.running(1) != nil && p.running(1) != first })
		second := p.running(1)
		s.patch(p, "b memory=64Mi:512Mi")
		s.until("it is stored", func() bool { return p.record.Allocation.Generation == 2 })
		s.script = nil
		s.restartDaemon()
		s.pass(time.Minute)
		s.expect(p.running(1) != second, "b runs on with the request that it started with")
		s.runsAt(p, 1, "cpu 100m:100m memory 64Mi:512Mi")
	})
}

func TestTheMemoryControlsOfASizeThatWasNeverStoredAreWrittenAgain(t *testing.T) {
	play(t, func(s stage) {
		s.config.Kernel.MemoryRequests = s.config.Kernel.Unified
		s.restartDaemon()
		s.inject("Save", timesOut)
		p := s.create(v1.RestartPolicyAlways, "a cpu=100m memory=256Mi:512Mi")
		s.until("it runs", func() bool { return p.running(0) != nil })
		s.patch(p, "a memory=64Mi:512Mi")
		s.until("it is stored", func() bool { return p.record.Allocation.Generation == 2 })
		s.restartDaemon()
	})
}

func TestTheNodesListCountsThoughThePodsFirstIsOlder(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		s.kill9()
		s.boot()
		var list *job
		s.until("the pod's list has read the container", func() bool {
			jobs := s.actor(p).jobs
			i := slices.IndexFunc(jobs, func(j *job) bool { return !j.ended && len(j.outcome.Containers) > 0 })
			if i >= 0 {
				list = jobs[i]
			}
			return i >= 0
		})
		r := p.running(0)
		r.Unknown, r.wasUnready, r.excuse = true, true, "the runtime has lost track of it"
		s.actor(p).Relisted(p.alive())
		list.succeed()
	})
}

func TestAWaitingResizeLeavesTheRoomOfAPodWithADamagedRecord(t *testing.T) {
	play(t, func(s stage) {
		big, waiting := s.run("a cpu=1500m memory=64Mi"), s.run("a cpu=100m memory=64Mi")
		s.patch(waiting, "a cpu=1")
		s.settle(converges)
		s.kill9()
		big.record.Allocation, big.tampered, s.apiDown = nil, true, true // it holds no room
		s.boot()
		s.pass(10 * time.Second)
		s.runsAt(waiting, 0, "cpu 100m:100m memory 64Mi:64Mi")
		s.apiDown = false
		s.settle(converges)
		s.shows(waiting, "Pending(2) Deferred")
	})
}

func TestAdoptionTakesNoRoundedQuotaForALimit(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi", "b cpu=100m memory=64Mi")
		s.inject("Update", fails)
		s.patch(p, "a cpu=333m")
		s.pass(time.Second)
		s.setAll(&p.running(0).group, resources.Of(p.api).Effective(0)) // runc has failed after it wrote the files
		s.script = func(_ *pod, step op.Step) fault {
			if step.Key().Kind == op.SaveKind {
				return none
			}
			return fails
		}
		s.patch(p, "a cpu=200m")
		s.pass(time.Second)
		s.script = nil
		s.restartDaemon()
	})
}

func TestARevertIsPendingIfAFailedCommitHasLanded(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m:400m memory=64Mi")
		s.diskFull = true
		s.patch(p, "a cpu=100m:200m")
		s.pass(time.Second)
		landed := *p.record.Allocation
		landed.Generation, landed.Sizes = 2, resources.Of(p.api).Record()
		s.store(record.Change{UID: p.uid, Pod: record.Pod{Spec: p.api, Allocation: &landed}})
		s.patch(p, "a cpu=100m:400m")
		s.pass(3 * time.Second)
		s.shows(p, "")
		s.restartDaemon()
		s.daemon.allocator.failures = 6 // which delays the next answer
		s.pass(time.Second)
		s.shows(p, "Pending(3) Deferred")
	})
}

func TestTheMemoryControlsOfARevertAreWrittenAfterARestart(t *testing.T) {
	play(t, func(s stage) {
		s.config.Kernel.MemoryRequests = s.config.Kernel.Unified
		s.restartDaemon()
		p := s.run("a cpu=100m memory=256Mi:512Mi")
		s.inject("Update", timesOut)
		s.patch(p, "a memory=64Mi:512Mi")
		s.pass(time.Second)
		s.patch(p, "a memory=256Mi:512Mi")
		s.until("the revert is stored", func() bool { return p.record.Allocation.Generation == 3 })
		s.script = nil
		s.restartDaemon()
	})
}

func TestASiblingLeavesTheWeightThatTheLastDaemonMayHaveSet(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m:1 memory=64Mi", "b cpu=100m:1 memory=64Mi")
		s.inject("Update a", fails)
		s.patch(p, "a cpu=500m:1")
		s.pass(time.Second)
		s.setAll(&p.running(0).group, resources.Of(p.api).Effective(0)) // runc has failed after it wrote the files
		s.inject("Update a", timesOut)
		s.restartDaemon()
		s.pass(100 * time.Millisecond)
		s.patch(p, "a cpu=100m:1", "b cpu=500m:1")
		s.pass(2 * time.Second)
	})
}

func TestAnExitIsNotFinalWhileAStartMayStillTakeEffect(t *testing.T) {
	play(t, func(s stage) {
		p := s.create(v1.RestartPolicyOnFailure, "a cpu=100m memory=64Mi", "b cpu=100m memory=64Mi restart=cpu")
		s.settle(converges)
		created := func() bool { return slices.ContainsFunc(p.runs, func(r *run) bool { return r.State == op.Created }) }
		s.script = func(_ *pod, step op.Step) fault {
			if name := showStep(step); created() && strings.HasPrefix(name, "Start") {
				return landsLate
			} else if strings.HasPrefix(name, "Remove") {
				return timesOut
			}
			return none
		}
		s.patch(p, "b cpu=200m")
		s.until("the next instance is created", created)
		s.pass(time.Second)
		s.kill9()
		s.loseStore()
		s.boot()
		s.pass(10 * time.Second)
	})
}

func TestAGuaranteedContainersLimitTellsARequestThatWasNeverStored(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("guaranteed", "a cpu=100m memory=64Mi", "b cpu=100m memory=64Mi")
		s.inject("Save", timesOut)
		s.patch(p, "a memory=512Mi")
		s.pass(time.Second)
		s.use(p, p.running(0), 400*mebi) // which holds its shrink
		s.patch(p, "a memory=128Mi", "b memory=256Mi")
		s.pass(time.Second)
		s.script = nil
		s.restartDaemon()
		s.pass(5 * time.Second)
		s.runsAt(p, 0, "cpu 100m:100m memory 512Mi:512Mi")
		s.runsAt(p, 1, "cpu 100m:100m memory 64Mi:64Mi")
		s.use(p, p.running(0), mebi)
	})
}

func TestARequestWhoseRoomWasGivenUpIsNotTakenBackFromTheStore(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=128Mi:256Mi")
		s.inject("Save", timesOut)
		s.patch(p, "a memory=64Mi:256Mi")
		s.pass(time.Second)
		s.create(v1.RestartPolicyAlways, "a cpu=100m memory=64Mi") // a smaller reservation is stored with the next grant
		s.until("the room is given up", func() bool { return p.record.Allocation.ReservedMemory == 64*mebi })
		s.pause(true)
		s.script = nil
		s.restartDaemon()
		s.pass(time.Second)
		s.runsAt(p, 0, "cpu 100m:100m memory 64Mi:256Mi")
		s.pause(false)
	})
}

func TestAGuaranteedContainersRaiseIsAdoptedWithItsRequest(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("guaranteed", "a cpu=100m memory=64Mi")
		s.inject("Update", timesOut)
		s.patch(p, "a memory=256Mi")
		s.pass(time.Second)
		s.pause(true)
		s.script = nil
		s.restartDaemon()
		s.pass(time.Second)
		s.runsAt(p, 0, "cpu 100m:100m memory 256Mi:256Mi")
		s.pause(false)
	})
}

func TestAnUnstoredStartKeepsACPULimitBelowTheLeastQuota(t *testing.T) {
	play(t, func(s stage) {
		s.inject("Save", timesOut)
		p := s.create(v1.RestartPolicyAlways, "a cpu=1m memory=64Mi")
		s.until("it runs", func() bool { return p.running(0) != nil })
		s.pause(true)
		s.patch(p, "a cpu=333m")
		s.until("it is stored", func() bool { return p.record.Allocation.Generation == 2 })
		s.script = nil
		s.restartDaemon()
		s.pass(time.Second)
		s.runsAt(p, 0, "cpu 1m:1m memory 64Mi:64Mi")
		s.pause(false)
	})
}

func TestAStaleRecordOfOneContainerLeavesItsSiblingsRequest(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=256Mi:512Mi", "b cpu=100m memory=32Mi:512Mi")
		stale := p.record.Progress.Containers["a"]
		s.patch(p, "a memory=32Mi:64Mi", "b memory=256Mi:512Mi")
		s.settle(converges)
		s.pause(true)
		s.patch(p, "a memory=256Mi:512Mi", "b memory=32Mi:512Mi")
		s.pass(time.Second)
		s.kill9()
		p.record.Progress.Containers["a"] = stale
		s.boot()
		s.pass(time.Second)
		s.runsAt(p, 1, "cpu 100m:100m memory 256Mi:512Mi")
		s.pause(false)
	})
}
