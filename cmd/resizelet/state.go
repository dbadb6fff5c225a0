package main

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/router/routes"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
)

func storePath(l paths.Layout) string { return filepath.Join(l.Own(), "store.db") }

// openStore opens the node's store and reads all that can be read of it. A
// damaged one is kept aside, and the node goes on from what the API and the
// kernel know.
func openStore(l paths.Layout, log *slog.Logger) (*store.Store, map[types.UID]record.Pod, error) {
	path := storePath(l)
	db, err := store.Open(path)
	if errors.Is(err, store.ErrDamaged) {
		kept, moveErr := store.SetAside(path, time.Now())
		if moveErr != nil {
			return nil, nil, errors.Join(err, moveErr)
		}
		log.Error("The store is damaged, so a new one is begun. Requests are recovered from the API and limits from the kernel. "+
			"The order of waiting resizes and any restart that was under way are lost", "err", err, "kept", kept)
		db, err = store.Open(path)
	}
	if errors.Is(err, store.ErrLocked) {
		return nil, nil, fmt.Errorf("another resizelet is running on %s: %w", l.Root, err)
	}
	if err != nil {
		return nil, nil, err
	}
	return db, loadRecords(db, log), nil
}

func loadRecords(db *store.Store, log *slog.Logger) map[types.UID]record.Pod {
	records, bad := db.Load()
	for _, err := range bad {
		log.Error("Part of a pod's record is lost, and is recovered from the API and the kernel", "err", err)
	}
	if len(bad) > 0 {
		if kept, err := db.CopyAside(time.Now()); err != nil {
			log.Error("Cannot keep a copy of the damaged store", "err", err)
		} else {
			log.Warn("A copy of the damaged store is kept", "kept", kept)
		}
	}
	return records
}

func storedStatic(records map[types.UID]record.Pod) (pods []*v1.Pod) {
	for _, rec := range records {
		if routes.Restorable(rec) && podutil.IsStatic(rec.Spec) {
			pods = append(pods, rec.Spec)
		}
	}
	return pods
}
