package csi

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

const (
	persistentVolumes = 4
	// settleTime allows for the slowest call, a time-out, and the longest back-offs.
	settleTime = 10 * time.Minute
)

// run tells one seed's story, and returns the first breach of an invariant, if any.
func run(seed uint64, bug sabotage, trace *strings.Builder) (breach *violation) {
	defer func() {
		cause := recover()
		var ours bool
		if breach, ours = cause.(*violation); cause != nil && !ours {
			panic(cause)
		}
	}()
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), sabotage: bug, trace: trace, now: time.Unix(0, 0).UTC(), faulty: true}
	for _, name := range []string{"a", "b"} {
		spec := plan.Driver{SkipsAttach: w.chance(0.3), Republishes: w.chance(0.3), SELinuxMount: w.chance(0.3)}
		w.drivers = append(w.drivers, &driver{name: name, Driver: spec, state: pick(w, []driverState{serving, serving, absent})})
	}
	for i := range persistentVolumes {
		v := w.addVolume(w.drivers[i%len(w.drivers)])
		v.exclusive, v.block = w.chance(0.3), w.chance(0.3)
	}
	w.start()
	for range 40 {
		w.act()
		w.pass(w.upTo(pick(w, []time.Duration{30 * time.Millisecond, 30 * time.Millisecond, time.Second, time.Second, time.Minute})))
	}
	w.heal()
	w.shutDown()
	return nil
}

func (w *world) act() {
	switch n := w.rand.IntN(100); {
	case n < 25 || len(w.pods) == 0:
		w.addPod()
	case n < 45:
		w.deletePod(pick(w, w.pods), w.chance(0.4))
	case n < 50: // as a StatefulSet replaces one
		live := slices.DeleteFunc(slices.Clone(w.pods), func(p *pod) bool { return p.deleted })
		for _, p := range live {
			w.deletePod(p, w.chance(0.4))
		}
		w.after(w.upTo(200*time.Millisecond), w.addPod)
	case n < 55:
		v := pick(w, w.volumes[:persistentVolumes])
		if v.claimed++; w.daemon != nil {
			w.daemon.claimChanged(v)
		}
	case n < 60 && w.daemon != nil:
		d, key := w.daemon, pick(w, pick(w, w.pods).mounts).Key
		d.post("query", func() { d.state.Query(key) })
	case n < 72:
		w.setDriver(pick(w, w.drivers), pick(w, []driverState{serving, serving, serving, serving, hung, crashed, absent}))
	case n < 77 || w.api.down:
		w.setAPI(!w.api.down)
	case w.daemon == nil:
		w.start()
	case n < 82:
		w.reboot()
	default:
		w.kill()
	}
}

func (w *world) setAPI(down bool) {
	w.log("the apiserver is down: %v", down)
	w.api.down = down
	if w.reconcile(); w.daemon != nil {
		w.daemon.connect()
	}
}

// kill may also leave a record as a kubelet does that dies while it rewrites one.
func (w *world) kill() {
	w.log("the daemon is killed")
	w.daemon = nil
	if m := pick(w, pick(w, w.pods).mounts); w.chance(0.2) && m.pod.state == running && m.volume.working == nil && !m.volume.exclusive {
		w.log("the record of %s in %s is damaged", m.volume, m.Pod)
		m.record = damaged
	}
	if w.chance(0.7) {
		w.after(w.latency(), w.ensureStarted)
	}
}

func (w *world) ensureStarted() {
	if w.daemon == nil {
		w.start()
	}
}

func (w *world) reboot() {
	w.log("the machine reboots")
	w.daemon = nil
	for _, v := range w.volumes {
		v.staged, v.working = false, nil
		for _, m := range v.mounts {
			if m.published = false; m.pod.state == running {
				m.pod.state = pending
			}
		}
	}
	w.after(w.latency(), w.ensureStarted)
}

// heal ends the faults, at first all but one driver's hang.
func (w *world) heal() {
	w.faulty = false
	w.setAPI(false)
	w.ensureStarted()
	stuck, healthy := w.drivers[0], w.drivers[1]
	w.setDriver(stuck, hung)
	w.setDriver(healthy, serving)
	w.pass(settleTime)
	w.checkDone(healthy, isolated)
	w.setDriver(stuck, serving)
	w.pass(settleTime)
	w.checkDone(stuck, converges)
}

func (w *world) checkDone(d *driver, i invariant) {
	for _, v := range w.volumes {
		if v.driver != d {
			continue
		}
		wanted := false
		for _, m := range v.mounts {
			status := w.daemon.statuses[m.Key]
			excluded := v.published() && (v.exclusive || d.SELinuxMount && v.staging.Label != m.Label)
			switch wanted = wanted || !m.pod.deleted; {
			case m.pod.deleted:
				w.require(!m.published && m.record != intact, leavesNothing, "%s is still published to %s", v, m.Pod)
			case !m.published:
				w.require(excluded && status.Wait != plan.Nothing, i, "%s is not published to %s: %+v", v, m.Pod, status)
			default:
				w.require(m.ready && status.Published && status.Wait == plan.Nothing, i, "%s has not heard that %s is published: %+v", m.Pod, v, status)
			}
		}
		if wanted {
			w.require(v.size == v.claimed, i, "%s has not been expanded", v)
		} else {
			w.checkGone(v, leavesNothing)
		}
	}
}

func (w *world) checkGone(v *volume, i invariant) {
	w.require(!v.published() && !v.staged && v.record == nil, i, "%s is still staged", v)
	w.require(!slices.Contains(w.api.inUse, v.name), i, "%s is still in volumesInUse", v)
}

// shutDown ends every pod, with calls that fail again, and looks at the node at the
// very moment at which the drivers would be stopped.
func (w *world) shutDown() {
	w.faulty = true
	var uids []types.UID
	for _, p := range w.pods {
		uids = append(uids, p.uid)
		w.deletePod(p, false)
	}
	for deadline := w.now.Add(100 * settleTime); w.daemon.woken || !w.daemon.state.Drained(uids); {
		w.require(len(w.events) > 0 && w.now.Before(deadline), converges, "the volumes are never drained")
		w.pass(w.events[0].at.Sub(w.now))
	}
	for _, v := range w.volumes {
		w.checkGone(v, drains)
	}
}
