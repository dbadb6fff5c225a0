package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/checkpoint"
)

// mirrorTimeout bounds the one wait for the apiserver that a start can have.
const mirrorTimeout = 5 * time.Second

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

// knownStatic is the static pods that this daemon or the kubelet has started before.
func (d *daemon) knownStatic(ctx context.Context) ([]*v1.Pod, error) {
	known := storedStatic(d.records)
	// By name, since a list of all sandboxes can be too large for the runtime to send.
	var sandboxes []*runtimeapi.PodSandbox
	for _, name := range static.Names(d.cfg.Static.Path, d.cfg.Node.Name) {
		found, err := d.runtime.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{
			LabelSelector: map[string]string{cri.LabelPodNamespace: name.Namespace, cri.LabelPodName: name.Name},
		})
		if err != nil {
			return nil, fmt.Errorf("look for the static pod %s in the runtime: %w", name, err)
		}
		sandboxes = append(sandboxes, found...)
	}
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	return append(known, static.Inherit(static.InheritOptions{
		Path: d.cfg.Static.Path, NodeName: d.cfg.Node.Name, Known: known, Sandboxes: sandboxes,
		Mirror: func(name types.NamespacedName) *v1.Pod {
			mirror, err := d.api.core.Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
			if err != nil {
				d.log.Warn("A static pod's file is newer than the pod, and is taken to say the same", "pod", name.String(), "err", err)
				return nil
			}
			return mirror
		},
	})...), nil
}
