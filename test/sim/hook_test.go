package sim

import (
	"testing"
	"time"
)

func TestAWithdrawnShrinkIsUntoldWhereverTheDaemonDies(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=256Mi hooked")
		r := p.running(0)
		s.use(p, r, 150*mebi)
		for events := 1; events < 25; events++ {
			s.patch(p, "a memory=64Mi")
			s.until("the program is told to make way", func() bool { return r.believed().String() == "cpu 100m:100m memory 64Mi:64Mi" })
			s.crashIn = events
			s.patch(p, "a memory=256Mi")
			s.pass(time.Second)
			s.crashIn = 0
			s.settle(converges) // which demands the hook's last run
		}
	})
}

func TestAContainerThatCouldNotStartAgainKeepsRunning(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=256Mi restart=memory", "b cpu=100m memory=64Mi restart=memory")
		a, b := p.running(0), p.running(1)
		s.inject("CheckStart a", fails)
		s.patch(p, "a memory=64Mi", "b memory=256Mi")
		s.pass(time.Minute)
		s.restartDaemon()
		s.pass(time.Minute)
		s.shows(p, "InProgress(2) Error")
		s.expect(p.running(0) == a && !a.signalled, "a was stopped")
		s.expect(p.running(1) == b && !b.signalled, "b was stopped, for room that a has not given up")
		s.script = nil
		s.settle(converges)
		s.expect(len(p.runs) == 4, "the two containers have had %d runs", len(p.runs))
	})
}

func TestEachOOMKillIsCountedOnce(t *testing.T) {
	play(t, func(s stage) {
		p := s.run("a cpu=100m memory=64Mi")
		counted := func(want uint64) {
			s.pass(40 * time.Second)
			got := p.record.Progress.OOM["a"].Count
			s.expect(got == want, "%d kills are counted, want %d", got, want)
		}
		s.killChild(p)
		counted(1)
		s.kill9()
		s.killChild(p)
		s.boot()
		counted(2)
		s.restartDaemon()
		counted(2)
		r := p.running(0)
		r.oom = true
		s.quit(p, r, 137)
		r.Reason = "OOMKilled"
		counted(3)
		s.restartDaemon()
		s.killChild(p)
		counted(4)
	})
}

// A pod that is adopted without a record is first granted what it has, and then, under
// the same generation, what its spec asks for.
func TestAHookIsToldOfASecondGrantOfOneGeneration(t *testing.T) {
	play(t, func(s stage) {
		p, other := s.run("a cpu=100m memory=64Mi hooked"), s.run("a cpu=1500m memory=64Mi")
		s.patch(p, "a cpu=1")
		s.settle(converges)
		s.kill9()
		s.loseStore()
		s.boot()
		s.pass(5 * time.Second)
		s.deleteByForce(other)
		s.until("it is granted", func() bool { return p.record.Allocation != nil && p.record.Allocation.ReservedCPU == 1000 })
		s.crashIn = 1 + s.rand.IntN(8)
		s.pass(time.Second)
	})
}
