package quota

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	pageSize     = 250
	watchTimeout = 5 * time.Minute
	minPause     = 100 * time.Millisecond
	maxPause     = 3 * time.Second
)

type object interface {
	runtime.Object
	metav1.Object
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

// mirror keeps the books up to date with one kind of object O, reduced to a T.
// client-go's reflector would hold every whole object of a list at once, which for
// a large cluster's pods is many times all the memory that the webhook needs.
type mirror[O object, L list, T any] struct {
	kind   kind
	client interface {
		List(context.Context, metav1.ListOptions) (L, error)
		Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
	}
	fields string
	// An object that cannot be reduced is taken as absent.
	reduce      func(O) (T, error)
	set, remove func(T)
	// known, if not nil, returns the books' own copy of what has not changed, so that
	// listing again does not double the memory.
	known   func(T) T
	replace func(all []T, version string)
	view    *view
	log     *slog.Logger
}

func (m mirror[O, L, T]) run(ctx context.Context) {
	var version string // to watch from, or empty to list
	for pause := minPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		var err error
		if version == "" {
			version, err = m.list(ctx)
		}
		if began := time.Now(); err == nil {
			version, err = m.watch(ctx, version)
			if time.Since(began) > maxPause {
				pause = minPause
			}
		}
		switch {
		case err == nil, ctx.Err() != nil:
		case apierrors.IsNotFound(err): // no such CRD, so far
			version = ""
			m.view.change(func() {
				m.replace(nil, "")
				m.view.listed[m.kind] = true
			})
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
			version = ""
		default:
			m.log.Warn("Cannot watch", "kind", m.kind, "err", err)
		}
		backoff.Sleep(ctx, wait.Jitter(pause, 0.25))
	}
}

func (m mirror[O, L, T]) list(ctx context.Context) (version string, err error) {
	var all []T
	options := metav1.ListOptions{FieldSelector: m.fields, Limit: pageSize}
	for {
		page, err := m.client.List(ctx, options)
		if err != nil {
			return "", err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			o, ok := item.(O)
			if !ok {
				return fmt.Errorf("the list holds a %T", item)
			}
			if reduced, usable := m.read(o); usable {
				if m.known != nil {
					m.view.read(func() { reduced = m.known(reduced) })
				}
				all = append(all, reduced)
			}
			return nil
		}); err != nil {
			return "", err
		}
		if version, options.Continue = page.GetResourceVersion(), page.GetContinue(); options.Continue == "" {
			break
		}
	}
	m.view.change(func() {
		m.replace(all, version)
		m.view.listed[m.kind] = true
	})
	return version, nil
}

// watch follows one watch to its end, and returns the version that it got to.
func (m mirror[O, L, T]) watch(ctx context.Context, version string) (string, error) {
	// The deadline is for a server that neither sends nor hangs up.
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+time.Minute)
	defer cancel()
	events, err := m.client.Watch(ctx, metav1.ListOptions{
		FieldSelector: m.fields, ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchTimeout.Seconds())),
	})
	if err != nil {
		return version, err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		o, ok := event.Object.(O)
		if !ok || event.Type == watch.Error {
			return version, apierrors.FromObject(event.Object)
		}
		version = o.GetResourceVersion()
		if event.Type == watch.Bookmark {
			continue
		}
		if reduced, usable := m.read(o); usable && event.Type != watch.Deleted {
			m.view.change(func() { m.set(reduced) })
		} else {
			m.view.change(func() { m.remove(reduced) })
		}
	}
	return version, nil
}

func (m mirror[O, L, T]) read(o O) (reduced T, usable bool) {
	reduced, err := m.reduce(o)
	if err != nil {
		m.log.Warn("Ignoring an object", "kind", m.kind, "err", err)
	}
	return reduced, err == nil
}
