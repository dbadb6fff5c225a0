package sim

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
)

func (s stage) runGuaranteed(line string) *pod {
	p := s.create(v1.RestartPolicyAlways, line)
	p.api.Status.QOSClass, p.spec().Status.QOSClass = v1.PodQOSGuaranteed, v1.PodQOSGuaranteed
	s.settle(converges)
	return p
}

// switchPolicyOn takes a daemon that is down.
func (s stage) switchPolicyOn(alsoReserved ...int) {
	s.pinCPUs(alsoReserved...)
	s.config.CPUs = s.assigner.PinnedCPUs()
}

// tooFewCPUs leaves two running pods that ask for three exclusive CPUs, of two.
func (s stage) tooFewCPUs() (winner, loser *pod) {
	s.setAllocatable(largestNode)
	winner, loser = s.runGuaranteed("a cpu=2 memory=64Mi"), s.runGuaranteed("a cpu=1 memory=64Mi")
	s.kill9()
	s.switchPolicyOn(1)
	s.loseStore()
	s.boot()
	s.pass(time.Second)
	if len(winner.record.Allocation.Assigned) == 0 {
		return loser, winner
	}
	return winner, loser
}

func TestAPodThatRanBeforeThePolicyGetsItsCPUsOnceTheyAreFree(t *testing.T) {
	play(t, func(s stage) {
		winner, _ := s.tooFewCPUs()
		s.deleteGracefully(winner)
	})
}

func TestAPodThatLacksItsCPUsCanStillShrink(t *testing.T) {
	play(t, func(s stage) {
		_, loser := s.tooFewCPUs()
		s.patch(loser, "a memory=32Mi")
		s.settle(converges)
		s.shows(loser, "")
	})
}

func TestAWithdrawnShrinkThatIsPausedShowsItsQuota(t *testing.T) {
	play(t, func(s stage) {
		s.kill9()
		s.switchPolicyOn()
		s.boot()
		p := s.runGuaranteed("a cpu=1 memory=64Mi hooked")
		s.inject("Update", fails)
		s.patch(p, "a cpu=100m")
		s.pass(time.Second)
		s.pause(true)
		s.patch(p, "a cpu=1")
		s.pass(time.Second)
		s.script = nil
		s.restartDaemon()
		s.pass(time.Minute)
		limit := p.api.Status.ContainerStatuses[0].Resources.Limits.Cpu()
		s.expect(limit.MilliValue() == 100, "it is shown with a limit of %s", limit)
	})
}

func TestAMoveThatIsNoLongerNeededLeavesNoError(t *testing.T) {
	play(t, func(s stage) {
		s.kill9()
		s.switchPolicyOn()
		s.config.DirectWrites = false
		s.boot()
		shared := s.run("a cpu=100m memory=64Mi")
		s.setRuntime(false)
		brief := s.create(v1.RestartPolicyAlways, "a cpu=1 memory=64Mi")
		brief.api.Status.QOSClass, brief.spec().Status.QOSClass = v1.PodQOSGuaranteed, v1.PodQOSGuaranteed
		s.pass(time.Second)
		s.patch(brief, "a cpu=100m")
		s.pass(time.Second)
		s.setRuntime(true)
		s.pass(time.Minute)
		s.shows(shared, "")
	})
}

func TestACpusetThatTheRuntimeDidNotRecordIsWrittenAgain(t *testing.T) {
	play(t, func(s stage) {
		s.kill9()
		s.switchPolicyOn()
		s.boot()
		shared := s.run("a cpu=100m memory=64Mi")
		s.runGuaranteed("a cpu=1 memory=64Mi")
		s.kill9()
		shared.running(0).kernelCPUs = cpuset.New(reservedCPU) // runc has failed after it wrote the file
		s.boot()
	})
}
