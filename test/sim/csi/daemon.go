package csi

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/mailbox"
)

// daemon is the real plan, with stand-ins for its actor and for the parts around that.
type daemon struct {
	*world
	state    *plan.State
	inbox    *mailbox.Keyed[string, func()]
	woken    bool
	timerAt  time.Time
	node     nodeWriter
	statuses map[plan.Key]plan.Status
	calls    map[*volume]int // that it waits for
	// synced says that the apiserver has answered, so that pods and drivers are known.
	synced bool
}

func (w *world) start() {
	w.log("the daemon starts")
	d := &daemon{world: w, state: plan.New(w.scan(), w.now), inbox: mailbox.NewKeyed[string, func()](), calls: map[*volume]int{}}
	w.daemon, d.node.daemon, d.statuses = d, d, d.state.Statuses()
	for _, driver := range w.drivers {
		if driver.state < crashed {
			d.later(w.latency(), func() { d.register(driver) })
		}
	}
	d.connect()
}

func (w *world) scan() (found []plan.Found) {
	for _, v := range w.volumes {
		for _, m := range v.mounts {
			switch {
			case m.record == intact:
				request := plan.Request{Key: m.Key, Volume: v.id, Inline: v.inline, Staging: m.recorded}
				found = append(found, plan.Found{Request: request, Mounted: m.published || w.sabotage == assumesMounted})
			case m.record == damaged && m.published:
				found = append(found, plan.Found{Request: plan.Request{Key: m.Key}, Mounted: true})
			default:
				m.record = none
			}
		}
		if v.record != nil && w.sabotage != forgetsStagings {
			found = append(found, plan.Found{Request: plan.Request{Volume: v.id, Staging: *v.record}})
		}
	}
	return found
}

// later is after, for what dies with the daemon.
func (d *daemon) later(wait time.Duration, run func()) {
	d.after(wait, func() {
		if d.daemon == d {
			run()
		}
	})
}

// connect is what follows when the apiserver answers.
func (d *daemon) connect() {
	if d.api.down {
		return
	}
	d.later(d.latency(), d.node.turn)
	d.later(d.latency(), func() {
		drivers := map[string]plan.Driver{}
		for _, driver := range d.drivers {
			drivers[driver.name] = driver.Driver
		}
		d.post("drivers", func() { d.state.SetDrivers(drivers) })
	})
	d.later(d.latency(), func() {
		d.synced = true
		for _, p := range d.pods {
			d.later(d.latency(), func() { d.serve(p) })
		}
		for _, v := range d.volumes {
			d.claimChanged(v)
		}
	})
}

func (d *daemon) register(driver *driver) {
	d.post("plugin "+driver.name, func() {
		if driver.state == absent {
			d.state.Deregister(driver.name)
		} else {
			d.state.Register(driver.name, plan.Plugin{Expands: true})
		}
	})
}

func (d *daemon) claimChanged(v *volume) {
	if v.size < v.claimed && !d.api.down {
		d.post("expand "+v.String(), func() { d.state.Expand(v.id) })
	}
}

func (d *daemon) post(key string, message func()) {
	d.inbox.Put(key, message)
	d.wake()
}

func (d *daemon) wake() {
	if !d.woken {
		d.woken = true
		d.later(d.latency()/4, d.sync)
	}
}

func (d *daemon) sync() {
	d.woken = false
	for _, item := range d.inbox.Take() {
		item.Value()
	}
	if d.sabotage == skipsAttachment && d.node.settled != nil {
		d.state.SetNode(plan.Node{InUse: *d.node.settled, Attached: d.node.settled.Names})
	}
	work := d.state.Next(d.now)
	if work.InUse != nil {
		d.later(0, d.node.turn)
		d.node.contributed = *work.InUse
	}
	for _, step := range work.Steps {
		d.begin(step)
	}
	before := d.statuses
	d.statuses = d.state.Statuses()
	for _, p := range d.pods {
		if slices.ContainsFunc(p.mounts, func(m *mount) bool { return before[m.Key] != d.statuses[m.Key] }) {
			d.later(d.latency(), func() { d.serve(p) })
		}
		if p.state == releasing && !d.state.Holds(p.uid) {
			d.released(p)
		}
	}
	for _, v := range d.volumes { // a claim is read when the node begins to follow it
		if slices.ContainsFunc(v.mounts, func(m *mount) bool { return d.statuses[m.Key].Expands && !before[m.Key].Expands }) {
			d.claimChanged(v)
		}
	}
	if at := work.Wake; !at.IsZero() && !at.Equal(d.timerAt) && d.sabotage != neverWakes {
		d.later(at.Sub(d.now), func() {
			if d.timerAt.Equal(at) {
				d.wake()
			}
		})
	}
	d.timerAt = work.Wake
}
