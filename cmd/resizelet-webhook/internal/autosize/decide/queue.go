package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// Limits are the rates of writes to pods. A pod may use a minute's worth at once, and
// the cluster two seconds' worth.
type Limits struct{ PodPerMinute, ClusterPerSecond int }

// Priority is a write's turn. The last two get only half of each burst and of the
// writes in flight, so growth finds the other half free.
type Priority uint8

const (
	MemoryGrowth Priority = iota
	CPUGrowth             // and the end of a boost
	Annotation
	Shrink
)

var Priorities = [...]Priority{MemoryGrowth, CPUGrowth, Annotation, Shrink}

func (p Priority) String() string {
	return [...]string{"memory_growth", "cpu_growth", "annotation", "shrink"}[p]
}

// share is how much of a budget writes of this priority may use.
func (p Priority) share(budget int) int {
	if p >= Annotation {
		return (budget + 1) / 2
	}
	return budget
}

const maxInFlight = 64

// rate is one write in each interval, and burst at once.
type rate struct {
	interval time.Duration
	burst    int
}

// bucket is a token bucket, kept as the time at which it is full again.
type bucket struct{ full time.Time }

func (b *bucket) readyAt(r rate, p Priority) time.Time {
	return b.full.Add(-r.interval * time.Duration(p.share(r.burst)-1))
}

func (b *bucket) take(now time.Time, r rate) { b.full = later(b.full, now).Add(r.interval) }

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// place is a pod's in the queue.
type place struct {
	bucket   bucket
	priority Priority
	due      time.Time
	serial   uint64 // 0 if it is not queued
}

// queue holds each pod at most once. Those of one priority go in the order in which
// they are due, so a pod that asks often delays no other.
type queue struct {
	pod, cluster rate
	bucket       bucket
	waiting      [len(Priorities)][]*entry
	serial       uint64
	inFlight     int
}

func newQueue(limits Limits) queue {
	return queue{
		pod:     rate{time.Minute / time.Duration(limits.PodPerMinute), limits.PodPerMinute},
		cluster: rate{time.Second / time.Duration(limits.ClusterPerSecond), 2 * limits.ClusterPerSecond},
	}
}

func (q *queue) search(e *entry) int {
	i, _ := slices.BinarySearchFunc(q.waiting[e.priority], e, func(a, b *entry) int {
		return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.serial, b.serial))
	})
	return i
}

// put queues a pod for no sooner than notBefore. One that already waits keeps its turn.
func (q *queue) put(now time.Time, e *entry, p Priority, notBefore time.Time) {
	due := later(now, later(notBefore, e.bucket.readyAt(q.pod, p)))
	if e.serial != 0 && e.priority == p && !due.After(now) && !e.due.After(now) {
		return
	}
	q.remove(e)
	q.serial++
	e.priority, e.due, e.serial = p, due, q.serial
	q.waiting[p] = slices.Insert(q.waiting[p], q.search(e), e)
}

func (q *queue) remove(e *entry) {
	if e.serial != 0 {
		i := q.search(e)
		q.waiting[e.priority], e.serial = slices.Delete(q.waiting[e.priority], i, i+1), 0
	}
}

// pop returns the pod whose turn it is, or else when to ask again: never, if that is zero.
func (q *queue) pop(now time.Time) (next *entry, wake time.Time) {
	for _, p := range Priorities {
		if len(q.waiting[p]) == 0 || q.inFlight >= p.share(maxInFlight) {
			continue
		}
		e := q.waiting[p][0]
		if at := later(e.due, q.bucket.readyAt(q.cluster, p)); at.After(now) {
			wake = backoff.Earlier(wake, at)
			continue
		}
		q.remove(e)
		q.bucket.take(now, q.cluster)
		e.bucket.take(now, q.pod)
		q.inFlight++
		return e, time.Time{}
	}
	return nil, wake
}

// Waiting counts the pods in the queue.
func (c *Cluster) Waiting(p Priority) int { return len(c.queue.waiting[p]) }
