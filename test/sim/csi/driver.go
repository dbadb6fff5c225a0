package csi

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

const callTimeout = 2 * time.Minute

type driverState uint8

const (
	serving driverState = iota
	hung                // it takes calls and ends none
	crashed             // its socket is there, with nothing behind it
	absent
)

type driver struct {
	name string
	plan.Driver
	state driverState
}

// volume is the truth about one: what the cloud, the kernel and the disk have.
type volume struct {
	id                       plan.VolumeID
	name                     v1.UniqueVolumeName
	driver                   *driver
	inline, exclusive, block bool
	mounts                   []*mount

	attached, staged bool
	staging          plan.Staging
	record           *plan.Staging // on disk
	size, claimed    int
	// working is the call that the driver is at. It answers any other with ABORTED.
	working *call
}

func (v *volume) String() string { return v.id.Driver + "/" + v.id.Handle }

func (v *volume) attaches() bool { return !v.inline && !v.driver.SkipsAttach }

func (v *volume) published() bool {
	return slices.ContainsFunc(v.mounts, func(m *mount) bool { return m.published })
}

// call goes on in the driver whether or not anyone still waits for it.
type call struct {
	plan.Step
	mount  *mount
	answer func(answer)
}

type answer uint8

const (
	ok        answer = iota
	refused          // an error that says that the call is over
	uncertain        // DEADLINE_EXCEEDED, UNAVAILABLE or ABORTED
)

func (w *world) call(v *volume, c *call) {
	w.log("%s: %s %s", v, c.Kind, c.Key.Pod)
	switch {
	case v.driver.state >= crashed:
		c.answer(refused)
	case v.working != nil:
		c.answer(uncertain)
	default:
		v.working = c
		took := w.latency()
		if w.faulty && w.chance(0.08) {
			took = w.upTo(2 * callTimeout)
		}
		w.after(took, func() { w.finish(v, c) })
	}
}

func (w *world) finish(v *volume, c *call) {
	switch {
	case v.working != c:
		return
	case v.driver.state == hung:
		w.after(time.Minute, func() { w.finish(v, c) })
		return
	}
	v.working = nil
	if w.faulty && w.chance(0.1) {
		c.answer(refused)
		return
	}
	w.apply(v, c)
	if w.faulty && w.chance(0.1) {
		c.answer(uncertain)
	} else {
		c.answer(ok)
	}
}

func (w *world) apply(v *volume, c *call) {
	w.log("%s: %s %s takes effect", v, c.Kind, c.Key.Pod)
	switch m := c.mount; c.Kind {
	case plan.Stage:
		w.require(v.attached || !v.attaches(), inOrder, "%s is staged before it is attached", v)
		w.require(!v.staged || v.staging == c.Staging, sharesRightly, "%s is staged as %v, and again as %v", v, v.staging, c.Staging)
		v.staged, v.staging = true, c.Staging
	case plan.Publish:
		w.require(v.staged || v.inline, inOrder, "%s is published before it is staged", v)
		w.require(!v.exclusive || m.published || !v.published(), sharesRightly, "%s is published to a second pod", v)
		w.require(!v.driver.SELinuxMount || v.inline || v.staging.Label == m.Label, sharesRightly, "%s has the label %q, and %s needs %q", v, v.staging.Label, m.Pod, m.Label)
		m.published = true
	case plan.Expand:
		w.require(m.published, inOrder, "%s is expanded where it is not published", v)
		v.size = v.claimed
	case plan.Query:
		w.require(m.published, inOrder, "%s is measured where it is not published", v)
	case plan.Unpublish:
		m.published = false
	case plan.Unstage:
		w.require(!v.published(), inOrder, "%s is unstaged while it is published", v)
		v.staged = false
	}
}

// setDriver ends the calls of a driver that stops. Each may have done its work.
func (w *world) setDriver(d *driver, state driverState) {
	w.log("driver %s: %s", d.name, [...]string{"serving", "hung", "crashed", "absent"}[state])
	was := d.state
	d.state = state
	for _, v := range w.volumes {
		if c := v.working; c != nil && v.driver == d && state >= crashed {
			if v.working = nil; w.chance(0.5) {
				w.apply(v, c)
			}
			c.answer(uncertain)
		}
	}
	if w.daemon != nil && (state == absent || was >= crashed && state < crashed) {
		w.daemon.register(d)
	}
}
