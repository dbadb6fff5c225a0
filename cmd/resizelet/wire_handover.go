package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/checkpoint"
)

func refuseKubelet(l paths.Layout) error {
	if pid, running := handover.KubeletPID(l.Root); running {
		return fmt.Errorf("the kubelet (process %d) is running on %s: stop it first, or let `resizectl takeover` do so", pid, l.Root)
	}
	return nil
}

func (d *daemon) keeper() *handover.Keeper {
	return handover.New(handover.Options{RootDir: d.cfg.Layout.Root, Store: d.store, Log: d.log})
}

// connectHandover takes what the kubelet has left, and keeps its files current.
func (d *daemon) connectHandover(ctx context.Context) error {
	if err := d.settings.kubelet.Remember(d.cfg.Layout); err != nil {
		d.log.Warn("Recording the kubelet's version failed", "err", err)
	}
	if err := d.store.SetCheckpointFormat(d.cfg.Checkpoints); err != nil {
		d.log.Warn("Recording the format of the kubelet's checkpoints failed", "err", err)
	}
	keeper := d.keeper()
	replaced, err := keeper.Import(ctx, d.runtime)
	if replaced {
		d.records = loadRecords(d.store, d.log)
	}
	d.add(keeper.Run)
	return err
}

// lastCheckpoints is for when nothing writes to the store any more.
func (d *daemon) lastCheckpoints() {
	if err := d.keeper().Export(); err != nil {
		d.log.Warn("The kubelet's checkpoints are not current", "err", err)
	}
}

// writeCheckpoints does for a daemon that was killed what it does itself as it stops.
func writeCheckpoints(l paths.Layout) (err error) {
	if _, err := os.Stat(storePath(l)); errors.Is(err, fs.ErrNotExist) {
		return nil // no daemon has run here
	}
	if err := refuseKubelet(l); err != nil {
		return err
	}
	db, err := store.Open(storePath(l))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	err = handover.New(handover.Options{RootDir: l.Root, Store: db, Log: slog.Default()}).Export()
	if errors.Is(err, checkpoint.ErrUnknown) {
		return fmt.Errorf("nothing was written: %w", err)
	}
	return err
}
