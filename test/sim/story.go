package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

var largestNode = resources.Requests{resources.CPU: 3000, resources.Memory: 1536 * mebi}

func (w *world) newAllocatable() resources.Requests {
	cpu := pick(w, 1200, 2000, largestNode[resources.CPU])
	if w.assigner != nil && w.chance(80) {
		cpu = largestNode[resources.CPU]
	}
	return resources.Requests{resources.CPU: cpu, resources.Memory: pick(w, 768*mebi, 1024*mebi, largestNode[resources.Memory])}
}

// setUp makes a node with no pods, and starts its daemon.
func (w *world) setUp(unified, direct bool, watch time.Duration, room resources.Requests) {
	w.config = plan.Config{Kernel: resources.Kernel{Unified: unified, Period: 100_000, PageSize: pageSize}, DirectWrites: direct, MaxBackOff: 20 * time.Second}
	w.config.Kernel.MemoryRequests = unified && w.seed%3 == 0
	w.config.Systemd = w.seed%2 == 0 && (unified || !direct)
	if w.assigner != nil {
		w.config.CPUs = w.assigner.PinnedCPUs()
	}
	w.node = plan.Node{Runtime: "sim", HostIPs: []string{"10.0.0.1"}, NetworkReady: true, ShrinkWatch: watch}
	w.allocatable = room
	w.log(nil, "has %s; cgroup v2 %t, direct writes %t, watch %s, lost events %t", showRequests(room), unified, direct, watch, w.losesEvents)
	w.boot()
}

// randomStory is the run of one seed.
func randomStory(w *world) {
	w.faultConfig = faultConfig{slow: w.chance(50), losesEvents: w.chance(30)}
	if w.chance(25) {
		w.pinCPUs()
	}
	w.hasDevices = w.chance(20)
	w.setUp(w.chance(50), w.chance(75), pick(w, 0, time.Second, 5*time.Second), w.newAllocatable())
	for range pick(w, 1, 1, 2, 3) {
		w.add(w.newSpec())
	}
	if w.chance(70) {
		w.pass(2 * time.Second)
	}
	w.faultRate = pick(w, 0, 3, 10, 25)
	w.apiTrouble = w.faultRate > 0

	// Each run leaves out half the kinds of input, which takes the others further.
	menu := []input{resizes, resizes, resizes, reverts}
	for _, in := range inputs {
		if w.chance(50) {
			menu = append(menu, in)
		}
	}
	for range 2 + w.rand.IntN(16) {
		p := pick(w, w.pods...)
		if in := pick(w, menu...); p.api != nil {
			in(w, p)
		}
		w.pass(w.upTo(pick(w, time.Millisecond, 20*time.Millisecond, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second, 6*time.Second)))
	}
	w.heal()
}

// heal ends the faults, and demands convergence: first with one pod still hanging
// or memory still held, if the run has had that, and then with nothing in the way.
func (w *world) heal() {
	w.log(nil, "HEALS")
	w.faultRate, w.crashIn, w.diskFull, w.apiDown = 0, 0, false, false
	w.setRuntime(true)
	w.pause(false)
	w.pass(callTimeout + time.Second) // for what lands late
	if slices.ContainsFunc(w.pods, func(p *pod) bool { return p.hung }) {
		w.settle(isolated)
	} else if w.chance(30) {
		w.settle(converges)
	}
	w.log(nil, "HEALS the rest")
	for _, p := range w.pods {
		p.hung = false
		for _, r := range p.live() {
			w.use(p, r, idle)
		}
	}
	w.pass(11 * time.Second) // for a shrink that is still held to publish that usage
	w.settle(converges)
	w.checkQuiet()
}

// input is one thing that can happen to a pod or its node.
type input func(*world, *pod)

var inputs = []input{
	crashes, crashes, exits, usesMemory, usesMemory, debugs,
	func(w *world, _ *pod) {
		if len(w.pods) < 5 {
			w.add(w.newSpec())
		}
	},
	func(w *world, p *pod) { pick(w, w.deleteGracefully, w.deleteByForce, w.evict)(p) },
	func(w *world, _ *pod) { w.setAllocatable(w.newAllocatable()) },
	func(w *world, _ *pod) { w.pause(!w.node.Paused) },
	func(w *world, p *pod) {
		pick(w, w.falsifyStatus, w.echoOldSpec, w.changeImage, w.resync, w.removeDead)(p)
	},
	func(w *world, p *pod) {
		pick(w, w.killChild, w.killSandbox, w.loseTrack, w.failProbe, w.failProbe, w.tamperWith, w.prune)(p)
	},
	func(w *world, p *pod) { pick(w, w.panicIn, w.panicIn, w.hangAll)(p) },
	outage, losesStore,
}

func resizes(w *world, p *pod) { w.resize(p, w.newSizes(p.api)) }

// reverts goes back to an earlier size, unless that would remove a limit.
func reverts(w *world, p *pod) {
	to, now := resources.Of(p.specs[max(len(p.specs)-pick(w, 2, 2, 3), 0)]), resources.Of(p.api)
	for i, c := range now.Containers {
		if c.Size.Only(to.Containers[i].Size) != c.Size {
			return
		}
	}
	w.resize(p, to)
}

// crashes kills the daemon a few events into a resize, or into whatever it is doing.
func crashes(w *world, p *pod) {
	if w.crashIn = 1 + w.rand.IntN(pick(w, 10, 40)); w.chance(60) {
		pick(w, resizes, reverts)(w, p)
	}
}

func (w *world) anyRun(p *pod, do func(*run)) {
	if live := p.live(); len(live) > 0 {
		do(pick(w, live...))
	}
}

func exits(w *world, p *pod) {
	if r := p.ableToRestartAll(); r != nil && w.chance(60) {
		w.quit(p, r, restartAllExit)
		return
	}
	w.anyRun(p, func(r *run) {
		code := pick[int32](w, 0, 0, 1, 1, 137)
		r.oom = code == 137 // and the runtime has missed it
		w.quit(p, r, code)
	})
}

// killChild is an OOM kill that a container survives.
func (w *world) killChild(p *pod) {
	w.anyRun(p, func(r *run) {
		w.log(p, "USER has a child of %s run out of memory", r.ID)
		r.childKills++
		w.announce(p, r.ID)
	})
}

// loseTrack is a runtime that has started again, and could not load a container.
func (w *world) loseTrack(p *pod) {
	w.anyRun(p, func(r *run) {
		w.log(p, "FAULT the runtime loses track of %s", r.ID)
		r.Unknown, r.wasUnready, r.excuse = true, true, "the runtime has lost track of it"
		w.setRuntime(false)
		w.setRuntime(true)
	})
}

func usesMemory(w *world, p *pod) {
	w.anyRun(p, func(r *run) {
		w.use(p, r, pick[int64](w, idle, 90*mebi, 150*mebi, 600*mebi))
		w.log(p, "USER makes %s use %dMi", r.ID, r.group.used/mebi)
	})
}

func (w *world) pause(paused bool) {
	if node := w.node; node.Paused != paused {
		w.log(nil, "USER sets paused to %t", paused)
		node.Paused = paused
		w.setNode(node)
	}
}

func (w *world) evict(p *pod) {
	if a := w.actor(p); a != nil && !p.static() {
		w.log(p, "USER evicts")
		p.terminating = true
		a.Terminate(record.Termination{Reason: lifecycle.ReasonEvicted, Message: "pressure", Disruption: "pressure"}, time.Second)
	}
}

func (w *world) removeDead(p *pod) {
	if a := w.actor(p); a != nil {
		w.log(p, "USER needs the disk space of dead containers")
		a.RemoveDeadContainers()
	}
}

func (w *world) resync(p *pod) {
	if a := w.actor(p); a != nil {
		w.log(p, "USER asks for a resync")
		a.Resync()
	}
}

func (w *world) changeImage(p *pod) {
	if p.static() {
		return
	}
	w.log(p, "USER changes an image, generation %d", p.api.Generation+1)
	w.edit(p, func(pod *v1.Pod) {
		pod.Spec.Containers = slices.Clone(pod.Spec.Containers)
		pod.Spec.Containers[0].Image += "x"
	})
}

func (w *world) killSandbox(p *pod) {
	for _, s := range p.sandboxes {
		if s.Ready {
			w.log(p, "USER kills %s", s.ID)
			s.Ready, p.lostSandbox = false, true
			w.announce(p, s.ID)
		}
	}
}

// prune removes a container that has exited, as an operator with crictl might.
func (w *world) prune(p *pod) {
	if len(p.runs) == 0 {
		return
	}
	if r := pick(w, p.runs...); r.State == op.Exited && !r.removed {
		w.log(p, "USER removes %s", r.ID)
		r.removed, r.unseen = true, true
		w.announce(p, r.ID)
	}
}

func (w *world) failProbe(p *pod) {
	w.anyRun(p, func(r *run) {
		if r.probe == nil {
			return
		}
		if w.chance(50) {
			r.unready, r.wasUnready = !r.unready, true
		} else {
			r.sick, r.excuse = true, "its probe failed"
		}
		w.log(p, "USER makes %s unready %t, sick %t", r.ID, r.unready, r.sick)
		r.probe()
	})
}

func (w *world) tamperWith(p *pod) {
	// What is read back after a write is taken as right, whoever wrote it.
	if a := w.actor(p); a != nil && slices.ContainsFunc(a.jobs, func(j *job) bool { _, idle := j.outcome.Step.(op.Probe); return !idle }) {
		return
	}
	w.anyRun(p, func(r *run) { w.tamper(p, pick(w, &r.group, p.group)) })
}

func (w *world) panicIn(p *pod) {
	if a := w.actor(p); a != nil {
		a.panics()
	}
}

func (w *world) hangAll(p *pod) {
	if w.assigner != nil {
		return // a CPU is not given out until every pod has left it
	}
	w.log(p, "FAULT every call hangs from now on")
	p.hung = true
}

// losesStore restarts the daemon with an empty store. What it recovers from the
// API can be out of date, so from then on only a part of the checks apply.
func losesStore(w *world, _ *pod) {
	if w.daemon == nil || !w.chance(25) {
		return
	}
	w.crash()
	w.loseStore()
}

func (w *world) loseStore() {
	w.log(nil, "FAULT the store is lost")
	w.storeLost = true
	for _, p := range w.pods {
		p.record, p.tampered = record.Pod{}, true
		for _, r := range p.allRuns() {
			r.unseen = true
			if r.owesRestart(p) || r.State == op.Exited {
				r.excuse = "the intent to restart it is lost"
			}
		}
	}
}

// outage takes the runtime, the API or the disk away for a while.
func outage(w *world, _ *pod) {
	length := w.upTo(pick(w, time.Second, 15*time.Second))
	switch pick(w, "runtime", "api", "disk") {
	case "runtime":
		w.setRuntime(false)
		w.after(length, func() { w.setRuntime(true) })
	case "api":
		w.log(nil, "FAULT the API is down for %s", length)
		w.apiDown, w.apiTrouble = true, true
		if d := w.daemon; d != nil && d.watching {
			d.watching = false
			d.after(0, d.list)
		}
		w.after(length, func() { w.apiDown = false })
	default:
		w.log(nil, "FAULT the disk is full for %s", length)
		w.diskFull = true
		w.after(length, func() { w.diskFull = false })
	}
}

func (w *world) setRuntime(up bool) {
	if w.runtimeDown != up {
		return
	}
	w.log(nil, "FAULT the runtime is up: %t", up)
	if w.runtimeDown = !up; up && w.daemon != nil {
		w.daemon.after(w.latency(), w.daemon.relist)
	}
}
