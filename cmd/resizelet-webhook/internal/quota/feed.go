package quota

import (
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

const pageSize = 250

var retries = backoff.Exponential{First: 100 * time.Millisecond, Max: 3 * time.Second}

// feed keeps the view up to date with one kind of object O, reduced to a T. A large
// cluster's whole pods would take many times all the memory that the webhook needs.
type feed[O listwatch.Object, L listwatch.List, T any] struct {
	kind   kind
	client listwatch.Client[L]
	fields string
	// An object that cannot be reduced is taken as absent.
	reduce      func(O) (T, error)
	set, remove func(T)
	// known, if not nil, returns the cache's own copy of what has not changed, so that
	// listing again does not double the memory.
	known   func(T) T
	replace func(all []T, version string)
	view    *view
	log     *slog.Logger
}

func (f feed[O, L, T]) run(ctx context.Context) {
	listwatch.Run(ctx, f.client, listwatch.Options[O, T]{
		Name: string(f.kind), FieldSelector: f.fields, PageSize: pageSize, Delay: retries.Delay, Log: f.log,
		Reduce: func(object O) (T, bool) {
			reduced, usable := f.read(object)
			if usable && f.known != nil {
				f.view.read(func() { reduced = f.known(reduced) })
			}
			return reduced, usable
		},
		Replace: f.listed,
		Update:  func(object O) { f.see(object, true) },
		Delete:  func(object O) { f.see(object, false) },
		ListFailed: func(err error) {
			if apierrors.IsNotFound(err) { // no such CRD, so far
				f.listed(nil, "")
			} else {
				f.log.Warn("Listing failed; retrying", "objects", f.kind, "err", err)
			}
		},
	})
}

func (f feed[O, L, T]) listed(all []T, version string) {
	f.view.change(func() {
		f.replace(all, version)
		f.view.listed[f.kind] = true
	})
}

func (f feed[O, L, T]) see(object O, exists bool) {
	if reduced, usable := f.read(object); usable && exists {
		f.view.change(func() { f.set(reduced) })
	} else {
		f.view.change(func() { f.remove(reduced) })
	}
}

func (f feed[O, L, T]) read(object O) (reduced T, usable bool) {
	reduced, err := f.reduce(object)
	if err != nil {
		f.log.Warn("Ignoring an object", "kind", f.kind, "err", err)
	}
	return reduced, err == nil
}
