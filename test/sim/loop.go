package sim

import (
	"slices"
	"time"
)

// loop stands in for an actor's goroutine, with its latest-wins mailbox and its timer.
type loop struct {
	*daemon
	turn    func()
	letters []letter
	woken   bool
	alarmAt time.Time
}

type letter struct {
	subject string
	open    func()
}

func (l *loop) post(subject string, open func()) {
	if i := slices.IndexFunc(l.letters, func(e letter) bool { return e.subject == subject }); i >= 0 {
		l.letters[i].open = open
	} else {
		l.letters = append(l.letters, letter{subject, open})
	}
	l.wake()
}

// wake takes a moment, so that letters come singly and in batches.
func (l *loop) wake() {
	if !l.woken {
		l.woken = true
		l.after(l.latency()/4, func() {
			l.woken = false
			l.turn()
		})
	}
}

func (l *loop) read() {
	letters := l.letters
	l.letters = nil
	for _, letter := range letters {
		letter.open()
	}
}

// alarm replaces the timer. The zero time stops it.
func (l *loop) alarm(at time.Time) {
	if at.Equal(l.alarmAt) {
		return
	}
	if l.alarmAt = at; !at.IsZero() {
		l.after(at.Sub(l.now), func() {
			if l.alarmAt.Equal(at) {
				l.alarmAt = time.Time{}
				l.wake()
			}
		})
	}
}
