// Package status owns the node's writes about its pods: their status, their
// removal from the API, and events. It decides nothing. Each pod has one write
// in flight and only its newest status is sent, so nothing steps back and no
// queue grows.
package status

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/status/outbox"
)

const (
	writers      = 8
	writeTimeout = 15 * time.Second

	// A pod that writes more than this may use only the rate that is to spare.
	fairRate, fairBurst = 2, 6
	spareRecheck        = 20 * time.Millisecond

	// Beyond this rate, as when all pods are resized at once, a status that only says
	// that work is under way waits to be replaced, which saves its share of the API rate.
	interimRate, interimBurst, interimDelay = 5, 10, 5 * time.Second
)

type Options struct {
	Pods apiclient.PodsGetter
	// Spare reports whether the node's API rate has room beyond a reserve.
	Spare func() bool
	Log   *slog.Logger
}

// Actor writes pod status. Only Run, Ping and Flush block. Pods go by the UID that
// they have on the node, which for a static pod is not its mirror's.
type Actor struct {
	opts    Options
	wants   *mailbox.Keyed[types.UID, want]
	copies  *mailbox.Keyed[types.UID, *v1.Pod]
	ping    mailbox.Wakeup
	flushes chan chan struct{}
	results chan result // has room for every write in flight

	// Only the loop touches the rest.
	pods     map[types.UID]*entry
	queue    []*entry // those that may need a write, longest waiting first
	interims *rate.Limiter
	inFlight int
	failing  bool
	flushing []chan struct{} // one for each Flush that waits
}

type want struct {
	status *v1.PodStatus // nil: forget the pod
	remove bool
}

type entry struct {
	outbox.Pod
	uid             types.UID
	queued, writing bool
	queuedAt        time.Time
	share           *rate.Limiter
	rejected        bool // logged since the API last took a whole status
}

type result struct {
	entry *entry
	write outbox.Write
	echo  *v1.Pod
	err   error
}

func New(opts Options) *Actor {
	return &Actor{
		opts: opts, wants: mailbox.NewKeyed[types.UID, want](), copies: mailbox.NewKeyed[types.UID, *v1.Pod](),
		ping: make(mailbox.Wakeup), flushes: make(chan chan struct{}), results: make(chan result, writers), pods: map[types.UID]*entry{},
		interims: rate.NewLimiter(interimRate, interimBurst),
	}
}

// Publish replaces the status that a pod should have. With remove, the pod is
// deleted from the API once it has it.
func (a *Actor) Publish(uid types.UID, status *v1.PodStatus, remove bool) {
	a.wants.Put(uid, want{status, remove})
}

// Forget drops the status of a pod whose actor has retired.
func (a *Actor) Forget(uid types.UID) { a.wants.Put(uid, want{}) }

// Seen gives the API's copy of a pod, or nil if there is none any more.
func (a *Actor) Seen(uid types.UID, pod *v1.Pod) { a.copies.Put(uid, pod) }

// Ping returns once the loop has come round.
func (a *Actor) Ping(ctx context.Context) error { return a.ping.Ping(ctx) }

// Flush returns once every status published before it has been written. It does
// not wait for a pod whose last write failed. Run must still be running.
func (a *Actor) Flush(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case a.flushes <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run writes until ctx ends.
func (a *Actor) Run(ctx context.Context) {
	var writes sync.WaitGroup
	defer writes.Wait()
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wants.Ready():
		case <-a.copies.Ready():
		case <-alarm.C:
		case <-a.ping:
		case done := <-a.flushes:
			a.flushing = append(a.flushing, done)
		case r := <-a.results:
			a.ended(r)
		}
		for _, item := range a.copies.Take() {
			e := a.entry(item.Key)
			e.Seen(item.Value)
			a.review(e)
		}
		for _, item := range a.wants.Take() {
			e := a.entry(item.Key)
			e.Want(item.Value.status, item.Value.remove)
			a.review(e)
		}
		if wait := a.begin(ctx, &writes); wait > 0 {
			alarm.Reset(wait)
		}
		if len(a.flushing) > 0 && a.flushed() {
			for _, done := range a.flushing {
				close(done)
			}
			a.flushing = nil
		}
	}
}

func (a *Actor) flushed() bool {
	for _, e := range a.pods {
		if (e.queued || e.writing) && !e.Failing() {
			return false
		}
	}
	return true
}

func (a *Actor) entry(uid types.UID) *entry {
	e := a.pods[uid]
	if e == nil {
		e = &entry{uid: uid, share: rate.NewLimiter(fairRate, fairBurst)}
		a.pods[uid] = e
	}
	return e
}

// review queues an entry that has changed, or drops one of which nothing is left.
func (a *Actor) review(e *entry) {
	switch {
	case e.writing:
	case e.Empty():
		delete(a.pods, e.uid)
	case !e.queued:
		e.queued, e.queuedAt, a.queue = true, time.Now(), append(a.queue, e)
	}
}

// begin starts the writes that are due, and returns how long until more may be.
func (a *Actor) begin(ctx context.Context, writes *sync.WaitGroup) (wait time.Duration) {
	now := time.Now()
	later := func(d time.Duration) {
		if wait == 0 || d < wait {
			wait = d
		}
	}
	a.queue = slices.DeleteFunc(a.queue, func(e *entry) bool {
		if a.inFlight == writers {
			return false
		}
		write, pause := e.Next(now)
		if pause > 0 {
			later(pause)
			return false
		}
		if write != nil {
			if len(a.flushing) == 0 && (write.Interim() && now.Sub(e.queuedAt) < interimDelay && !a.interims.AllowN(now, 1) ||
				!e.share.AllowN(now, 1) && !a.opts.Spare()) {
				later(spareRecheck)
				return false
			}
			e.writing = true
			a.inFlight++
			writes.Go(func() {
				echo, err := a.send(ctx, *write)
				a.results <- result{e, *write, echo, err}
			})
		}
		e.queued = false
		return true
	})
	return wait
}

func (a *Actor) send(ctx context.Context, w outbox.Write) (*v1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	pods := a.opts.Pods.Pods(w.To.Namespace)
	if w.Status == nil {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(w.To.UID))}
		return nil, pods.Delete(ctx, w.To.Name, options)
	}
	options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore}
	echo, err := pods.Patch(ctx, w.To.Name, types.StrategicMergePatchType, w.Patch(), options, "status")
	if metNamesake(err) {
		return nil, apierrors.NewNotFound(v1.Resource("pods"), w.To.Name)
	}
	return echo, err
}

// metNamesake reports whether a patch was refused for its UID. The pod has then gone,
// and another has its name.
func metNamesake(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Details != nil &&
		slices.ContainsFunc(status.ErrStatus.Details.Causes, func(c metav1.StatusCause) bool { return c.Field == "metadata.uid" })
}

func (a *Actor) ended(r result) {
	e := r.entry
	e.writing = false
	a.inFlight--
	e.Ended(r.write, r.echo, r.err, time.Now())
	switch {
	case r.err == nil:
		a.failing, e.rejected = false, r.write.Partial()
	case apierrors.IsInvalid(r.err):
		if !e.rejected {
			a.opts.Log.Error("The apiserver refuses a pod's status; retrying without the fields that it names", "pod", r.write.To.Namespace+"/"+r.write.To.Name, "err", r.err)
		}
		e.rejected = true
	case e.Failing() && !a.failing:
		a.failing = true
		a.opts.Log.Warn("Writing a pod's status failed; retrying", "pod", r.write.To.Namespace+"/"+r.write.To.Name, "err", r.err)
	}
	a.review(e)
}
