package csi

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

type podState uint8

const (
	pending podState = iota
	running
	releasing // it has stopped for good
	gone
)

type pod struct {
	uid            types.UID
	mounts         []*mount
	state          podState
	deleted, inAPI bool
}

type recordState uint8

const (
	none recordState = iota
	intact
	damaged
)

// mount is the truth about one volume in one pod.
type mount struct {
	plan.Request
	pod       *pod
	volume    *volume
	published bool
	record    recordState
	recorded  plan.Staging
	// ready is the mark that a pod's directory has once a publication has been seen to end.
	ready bool
}

// addPod gives a pod up to two volumes. It takes a second only where it can wait for
// nobody, since two pods that each have what the other needs wait for ever, as with the kubelet.
func (w *world) addPod() {
	p := &pod{uid: types.UID(fmt.Sprint("pod-", len(w.pods))), inAPI: true}
	w.pods = append(w.pods, p)
	add := func(v *volume) {
		m := &mount{pod: p, volume: v, Request: plan.Request{
			Key: plan.Key{Pod: p.uid, Name: v.id.Handle}, Volume: v.id, Inline: v.inline, Exclusive: v.exclusive && w.sabotage != ignoresAccessMode,
		}}
		if v.block {
			m.Device = v.id.Handle
		} else if !v.inline && w.chance(0.3) {
			m.Label = pick(w, []string{"s0:c1", "s0:c2"})
		}
		p.mounts, v.mounts = append(p.mounts, m), append(v.mounts, m)
		w.log("%s is made with %s %q", p.uid, v, m.Label)
	}
	add(pick(w, w.volumes[:persistentVolumes]))
	if w.chance(0.3) {
		v := w.addVolume(pick(w, w.drivers))
		v.inline = true
		add(v)
	}
	w.podChanged(p)
}

func (w *world) addVolume(d *driver) *volume {
	id := plan.VolumeID{Driver: d.name, Handle: fmt.Sprint("vol-", len(w.volumes))}
	v := &volume{id: id, name: id.UniqueName(), driver: d}
	w.volumes = append(w.volumes, v)
	return v
}

// deletePod by force lets the controller detach at once, but for volumesInUse.
func (w *world) deletePod(p *pod, force bool) {
	w.log("%s is deleted; by force: %v", p.uid, force)
	p.deleted, p.inAPI = true, p.inAPI && !force
	w.podChanged(p)
}

func (w *world) podChanged(p *pod) {
	w.reconcile()
	if d := w.daemon; d != nil {
		d.later(w.latency(), func() { d.serve(p) })
	}
}

// serve is the pod's actor.
func (d *daemon) serve(p *pod) {
	switch {
	case !d.synced, p.state == gone:
	case p.deleted:
		d.post("release "+string(p.uid), func() {
			p.state = releasing
			d.state.Release(p.uid, d.now)
		})
	default:
		for _, m := range p.mounts {
			status := d.statuses[m.Key]
			m.ready = status.Published || status.Mounted && m.ready
			d.post("want "+string(p.uid)+m.Name, func() { d.state.Want(m.Request, d.now) })
		}
		if p.state == pending && !slices.ContainsFunc(p.mounts, func(m *mount) bool { return !m.ready }) {
			d.log("%s runs", p.uid)
			p.state = running
		}
	}
}

func (d *daemon) released(p *pod) {
	d.log("%s is gone", p.uid)
	for _, m := range p.mounts {
		d.require(!m.published && m.record != intact, leavesNothing, "%s is released with %s", p.uid, m.volume)
		m.record = none
	}
	p.state, p.inAPI = gone, false
	d.reconcile()
}
