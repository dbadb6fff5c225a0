// Package mailbox holds the two kinds of inbox that actors read. A sender never
// waits on either, so one slow actor cannot stall another.
package mailbox

import "sync"

// Latest is a one-slot mailbox: a new value replaces one that is still unread.
// It suits desired state, where only the newest revision matters.
type Latest[T any] struct {
	put  sync.Mutex // orders senders, so that the slot is free after the drain
	slot chan T
}

// NewLatest returns an empty mailbox.
func NewLatest[T any]() *Latest[T] {
	return &Latest[T]{slot: make(chan T, 1)}
}

// Put leaves v for the reader, in place of any unread value.
func (l *Latest[T]) Put(v T) {
	l.put.Lock()
	defer l.put.Unlock()
	select {
	case <-l.slot:
	default:
	}
	l.slot <- v
}

// C delivers the newest value.
func (l *Latest[T]) C() <-chan T { return l.slot }

// Keyed is a latest-wins mailbox with one slot per key, so its length is
// bounded by the number of keys. Keys are read in the order of their oldest
// unread value.
type Keyed[K comparable, V any] struct {
	mu    sync.Mutex
	index map[K]int
	items []Item[K, V]
	ready chan struct{}
}

// Item is one unread slot of a Keyed mailbox.
type Item[K comparable, V any] struct {
	Key   K
	Value V
}

// NewKeyed returns an empty mailbox.
func NewKeyed[K comparable, V any]() *Keyed[K, V] {
	return &Keyed[K, V]{index: map[K]int{}, ready: make(chan struct{}, 1)}
}

// Put leaves v under key, in place of any unread value there.
func (k *Keyed[K, V]) Put(key K, v V) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if i, unread := k.index[key]; unread {
		k.items[i].Value = v
		return
	}
	k.index[key] = len(k.items)
	k.items = append(k.items, Item[K, V]{key, v})
	select {
	case k.ready <- struct{}{}:
	default:
	}
}

// Ready fires when Take may have something to return.
func (k *Keyed[K, V]) Ready() <-chan struct{} { return k.ready }

// Take empties the mailbox.
func (k *Keyed[K, V]) Take() []Item[K, V] {
	k.mu.Lock()
	defer k.mu.Unlock()
	items := k.items
	k.items = nil
	clear(k.index)
	return items
}
