package sim

import (
	"time"

	"github.com/resizelet/resizelet/actors/mailbox"
)

// loop stands in for an actor's goroutine and its timer.
type loop struct {
	*daemon
	sync    func()
	woken   bool
	timerAt time.Time
}

// wake takes a moment, so that messages come singly and in batches.
func (l *loop) wake() {
	if !l.woken {
		l.woken = true
		l.after(l.latency()/4, func() {
			l.woken = false
			l.sync()
		})
	}
}

// setTimer replaces the timer. The zero time stops it.
func (l *loop) setTimer(at time.Time) {
	if at.Equal(l.timerAt) {
		return
	}
	if l.timerAt = at; !at.IsZero() {
		l.after(at.Sub(l.now), func() {
			if l.timerAt.Equal(at) {
				l.timerAt = time.Time{}
				l.wake()
			}
		})
	}
}

// inbox is the real mailbox, with an event in the place of its channel.
type inbox[K comparable, V any] struct {
	*mailbox.Keyed[K, V]
	reader *loop
}

func newInbox[K comparable, V any](reader *loop) inbox[K, V] {
	return inbox[K, V]{mailbox.NewKeyed[K, V](), reader}
}

func (i inbox[K, V]) Put(key K, v V) {
	i.Keyed.Put(key, v)
	i.reader.wake()
}
