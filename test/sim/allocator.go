package sim

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	allocatoractor "github.com/resizelet/resizelet/actors/allocator"
	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// allocator is the allocator's loop round the real ledger.
type allocator struct {
	loop
	inbox    inbox[string, func()]
	ledger   *ledger.Ledger
	replies  map[*pod]func(ledger.Decision)
	failures int

	// For the checks: the room as the ledger has heard of it, and what each pod
	// held after the last turn.
	room     resources.Requests
	reserved map[*pod]resources.Requests
}

func newAllocator(d *daemon) *allocator {
	a := &allocator{replies: map[*pod]func(ledger.Decision){}, room: d.allocatable, reserved: map[*pod]resources.Requests{}}
	a.loop = loop{daemon: d, sync: a.sync}
	a.inbox = newInbox[string, func()](&a.loop)
	a.ledger = ledger.New(a.allocatableList(), critical)
	if d.hasDevices {
		a.awaitPlugin()
	}
	if d.assigner != nil {
		a.ledger.UseTopology(d.assigner)
	}
	return a
}

func (a *allocator) allocatableList() v1.ResourceList {
	room := a.room
	if a.sabotage == overcommits {
		room = room.Plus(room)
	}
	list := v1.ResourceList{v1.ResourcePods: resources.Memory.Quantity(resources.Exactly(110))}
	for _, r := range resources.All {
		list[r.Name()] = r.Quantity(resources.Exactly(room[r]))
	}
	return list
}

func (w *world) setAllocatable(room resources.Requests) {
	w.log(nil, "USER makes allocatable %s", lazy(func() string { return showRequests(room) }))
	w.allocatable = room
	if w.daemon != nil {
		a := w.daemon.allocator
		a.inbox.Put("allocatable", func() {
			a.room = room
			a.ledger.SetAllocatable(a.allocatableList())
		})
	}
}

func (a *allocator) Submit(uid types.UID, request ledger.Request, reply func(ledger.Decision)) {
	p := a.podByUID(uid)
	if a.sabotage == releasesEarly {
		request.Actuated = resources.Requests{}
	}
	if a.sabotage == leavesCPUsEarly {
		request.CPUs.InUse = ""
	}
	if a.sabotage == ignoresFinishedPods && request.Stage >= ledger.Finished {
		return
	}
	a.inbox.Put(string(p.uid), func() {
		a.ledger.Submit(p.uid, request, a.now)
		if a.replies[p] = reply; request.Stage >= ledger.Finished {
			delete(a.replies, p)
		}
	})
}

func (a *allocator) Adopted() { a.inbox.Put("adopted", a.ledger.Adopted) }

func (a *allocator) sync() {
	for _, item := range a.inbox.Take() {
		item.Value()
	}
	if again := a.ledger.Decide(a.now); !again.IsZero() {
		a.setTimer(again)
	}
	a.askPlugin()
	a.checkGrowth()
	changes := a.ledger.Begin()
	if changes == nil {
		return
	}
	ended := func(err error) { a.inbox.Put("committed", func() { a.decision(err) }) }
	if a.sabotage == answersUnstored {
		ended(nil)
		ended = func(error) {}
	}
	a.after(allocatoractor.CommitBackoff.Delay(a.failures), func() { a.commit(a.daemon, a.fault(), changes, ended) })
}

func (a *allocator) decision(err error) {
	for _, notice := range a.ledger.End(err) {
		p := a.podByUID(notice.UID)
		a.log(p, "ledger: %s", lazy(func() string { return showDecision(notice.Decision) }))
		a.checkDecision(p, notice.Decision)
		if reply := a.replies[p]; reply != nil {
			reply(notice.Decision)
		}
	}
	if err == nil {
		a.failures = 0
	} else {
		a.failures++
	}
}
