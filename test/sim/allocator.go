package sim

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// allocator is the allocator's loop round the real ledger.
type allocator struct {
	loop
	inbox   inbox[string, func()]
	book    *ledger.Ledger
	replies map[*pod]func(ledger.Decision)
	pause   time.Duration

	// For the checks: the room as the ledger has heard of it, and what each pod
	// held after the last turn.
	room  resources.Requests
	holds map[*pod]resources.Requests
}

func newAllocator(d *daemon) *allocator {
	a := &allocator{replies: map[*pod]func(ledger.Decision){}, room: d.allocatable, holds: map[*pod]resources.Requests{}}
	a.loop = loop{daemon: d, sync: a.sync}
	a.inbox = newInbox[string, func()](&a.loop)
	a.book = ledger.New(a.roomList(), critical)
	return a
}

func (a *allocator) roomList() v1.ResourceList {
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
	w.log(nil, "USER makes allocatable %s", lazy(func() string { return showRoom(room) }))
	w.allocatable = room
	if w.daemon != nil {
		a := w.daemon.allocator
		a.inbox.Put("allocatable", func() {
			a.room = room
			a.book.SetAllocatable(a.roomList())
		})
	}
}

func (a *allocator) Submit(uid types.UID, claim ledger.Request, reply func(ledger.Decision)) {
	p := a.podByUID(uid)
	if a.sabotage == releasesEarly {
		claim.Actuated = resources.Requests{}
	}
	if a.sabotage == ignoresFreedRoom && claim.Stage >= ledger.Finished {
		return
	}
	a.inbox.Put(string(p.uid), func() {
		a.book.Submit(p.uid, claim, a.now)
		if a.replies[p] = reply; claim.Stage >= ledger.Finished {
			delete(a.replies, p)
		}
	})
}

func (a *allocator) sync() {
	for _, item := range a.inbox.Take() {
		item.Value()
	}
	if again := a.book.Decide(a.now); !again.IsZero() {
		a.setTimer(again)
	}
	a.checkGrowth()
	changes := a.book.Begin()
	if changes == nil {
		return
	}
	ended := func(err error) { a.inbox.Put("committed", func() { a.answer(err) }) }
	if a.sabotage == answersUnstored {
		ended(nil)
		ended = func(error) {}
	}
	a.after(a.pause, func() { a.commit(a.daemon, a.fault(), changes, ended) })
}

func (a *allocator) answer(err error) {
	for _, notice := range a.book.End(err) {
		p := a.podByUID(notice.UID)
		a.log(p, "ledger: %s", lazy(func() string { return showAnswer(notice.Decision) }))
		a.checkAnswer(p, notice.Decision)
		if reply := a.replies[p]; reply != nil {
			reply(notice.Decision)
		}
	}
	if err == nil {
		a.pause = 0
	} else {
		a.pause = min(max(2*a.pause, 50*time.Millisecond), 2*time.Second)
	}
}
