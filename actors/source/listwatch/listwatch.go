// Package listwatch follows one kind of API object: it lists, watches from there,
// and lists again when it must. Every request has a time-out.
//
// client-go's reflector is not used. It holds every whole object of a list at once,
// may list from a cache that lags, hides its errors, and waits for ever on a server
// that neither answers nor hangs up.
package listwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// ListTimeout bounds each request of a list.
	ListTimeout = time.Minute
	// The server is asked to end a watch after one to two times watchTimeout, and
	// the client ends it watchGrace later.
	watchTimeout, watchGrace = 5 * time.Minute, time.Minute
	// A watch that has lasted steadyWatch resets the back-off.
	steadyWatch = 3 * time.Second
)

var errEmptyWatch = errors.New("the watch ended at once, with no event")

// Object is a pointer to an API object.
type Object interface {
	runtime.Object
	metav1.Object
}

// List is a pointer to a list of API objects.
type List interface {
	runtime.Object
	metav1.ListInterface
}

// Client is a typed, dynamic or metadata client of one resource.
type Client[L List] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Options say which objects O to follow and who is told. The functions are called
// one at a time, in the order of the changes.
type Options[O Object, T any] struct {
	Name          string // of what is followed, for the log
	FieldSelector string
	PageSize      int64 // 0 lists in one request
	// Delay is the wait after so many failures in a row. Up to half is added as jitter.
	Delay func(failures int) time.Duration
	Log   *slog.Logger

	// Reduce picks what to keep of a listed object until the list is complete.
	Reduce func(O) (kept T, keep bool)
	// Replace takes a complete list. Lists are consistent reads, never from a cache that lags.
	Replace        func(all []T, resourceVersion string)
	Update, Delete func(O)
	// ListFailed, if set, takes a list's error in place of the log.
	ListFailed func(error)
}

// Whole is the Reduce that keeps every object as it is.
func Whole[O Object](object O) (O, bool) { return object, true }

// Run lists and watches until ctx ends.
func Run[L List, O Object, T any](ctx context.Context, client Client[L], opts Options[O, T]) {
	l := loop[L, O, T]{Options: opts, client: client, relist: true}
	for backoff.Sleep(ctx, wait.Jitter(opts.Delay(l.failures), 0.5)) {
		if l.relist {
			if err := l.list(ctx); err != nil {
				l.listFailed(ctx, err)
				continue
			}
			l.relist = false
		}
		for ctx.Err() == nil {
			began := time.Now()
			err := l.watch(ctx)
			if time.Since(began) > steadyWatch {
				l.failures, l.warned = 0, false
			}
			if err != nil {
				l.watchFailed(ctx, err)
				break
			}
		}
	}
}

type loop[L List, O Object, T any] struct {
	Options[O, T]
	client Client[L]

	version  string // to watch from
	relist   bool
	failures int  // since the last steady watch
	warned   bool // of one of those
}

func (l *loop[L, O, T]) list(ctx context.Context) error {
	var all []T
	reduce := func(item runtime.Object) error {
		object, ok := item.(O)
		if !ok {
			return fmt.Errorf("the list holds a %T", item)
		}
		if kept, keep := l.Reduce(object); keep {
			all = append(all, kept)
		}
		return nil
	}
	for options := (metav1.ListOptions{FieldSelector: l.FieldSelector, Limit: l.PageSize}); ; {
		request, cancel := context.WithTimeout(ctx, ListTimeout)
		page, err := l.client.List(request, options)
		cancel()
		if err != nil {
			return err
		}
		// Each item is copied out, or one that is kept would keep its whole page in memory.
		if err := meta.EachListItemWithAlloc(page, reduce); err != nil {
			return err
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			l.version = page.GetResourceVersion()
			l.Replace(all, l.version)
			return nil
		}
	}
}

// watch follows one watch to its end. It returns nil if the next can begin at once.
func (l *loop[L, O, T]) watch(ctx context.Context) error {
	began, from, timeout := time.Now(), l.version, wait.Jitter(watchTimeout, 1)
	ctx, cancel := context.WithTimeout(ctx, timeout+watchGrace)
	defer cancel()
	events, err := l.client.Watch(ctx, metav1.ListOptions{
		FieldSelector: l.FieldSelector, ResourceVersion: from, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(timeout.Seconds())),
	})
	if err != nil {
		return err
	}
	defer events.Stop()
	defer context.AfterFunc(ctx, events.Stop)()
	for event := range events.ResultChan() {
		object, ok := event.Object.(O)
		if !ok || event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		l.version = object.GetResourceVersion()
		switch event.Type {
		case watch.Added, watch.Modified:
			l.Update(object)
		case watch.Deleted:
			l.Delete(object)
		}
	}
	if l.version == from && time.Since(began) <= steadyWatch {
		return errEmptyWatch
	}
	return nil
}

func (l *loop[L, O, T]) listFailed(ctx context.Context, err error) {
	l.failures++
	if l.ListFailed == nil {
		l.warn(ctx, "Listing failed; retrying", err)
	} else if ctx.Err() == nil {
		l.ListFailed(err)
	}
}

func (l *loop[L, O, T]) watchFailed(ctx context.Context, err error) {
	l.failures++
	// A server that is down or overloaded is spared the list. After any other
	// error a list makes progress even if no watch ever works.
	l.relist = !utilnet.IsConnectionRefused(err) && !apierrors.IsTooManyRequests(err)
	if !errors.Is(err, errEmptyWatch) && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		l.warn(ctx, "Watching failed; retrying", err)
	}
}

func (l *loop[L, O, T]) warn(ctx context.Context, message string, err error) {
	if !l.warned && ctx.Err() == nil {
		l.warned = true
		l.Log.Warn(message, "objects", l.Name, "err", err)
	}
}
