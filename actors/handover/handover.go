// Package handover lets the node pass between the kubelet and resizelet at any
// moment. It takes pods' sizes from the kubelet's checkpoint files if the kubelet
// ran last, and from then on keeps those files in step with the store.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/checkpoint"
)

const (
	// lag is how long the store must be left alone. It keeps the files' syncs away from
	// the resize that caused them, and lets a burst of resizes share one.
	lag = time.Second
	// maxLag ends that wait on a node whose store keeps changing.
	maxLag = 10 * time.Second
	// retry is the pause after a write that failed.
	retry = 10 * time.Second
)

type Options struct {
	RootDir string
	Store   *store.Store
	Log     *slog.Logger
}

// Keeper owns the kubelet's checkpoint files while the kubelet is away.
type Keeper struct{ opts Options }

func New(opts Options) *Keeper { return &Keeper{opts} }

// Runtime says which containers the kubelet's sizes are about.
type Runtime interface {
	ListContainers(context.Context, *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error)
}

// files is both checkpoints.
type files struct{ allocated, actuated checkpoint.File }

func readFiles(rootDir string) (f files, err error) {
	if f.allocated, err = checkpoint.Read(rootDir, checkpoint.Allocated); err == nil {
		f.actuated, err = checkpoint.Read(rootDir, checkpoint.Actuated)
	}
	if err != nil {
		return f, fmt.Errorf("read the kubelet's checkpoints: %w", err)
	}
	return f, nil
}

func (f files) unknown() error { return errors.Join(f.allocated.Unknown, f.actuated.Unknown) }

func (f files) unreadable() error {
	return errors.Join(f.unknown(), f.allocated.Damaged, f.actuated.Damaged)
}

// digests identify the files that the kubelet wrote last. A damaged file is no sign
// that it has run: the kubelet does not start with one, and writes atomically.
func (f files) digests() []string {
	var all []string
	for _, file := range []checkpoint.File{f.allocated, f.actuated} {
		if file.Author == checkpoint.Kubelet {
			all = append(all, filepath.Base(file.Path)+"="+file.Digest())
		}
	}
	return all
}

// Inspect says why the checkpoints in a root dir cannot be used, if they cannot.
func Inspect(rootDir string) error {
	f, err := readFiles(rootDir)
	return errors.Join(err, f.unreadable())
}

// Writable says why the checkpoints in a root dir cannot be brought up to date, if they cannot.
func Writable(rootDir string) error {
	if _, err := os.Stat(rootDir); errors.Is(err, fs.ErrNotExist) {
		return nil // no agent has run here
	}
	f, err := readFiles(rootDir)
	if err != nil {
		return err
	}
	if err := errors.Join(f.allocated.CanReplace(), f.actuated.CanReplace()); err != nil {
		return fmt.Errorf("cannot write the kubelet's checkpoints: %w", err)
	}
	return nil
}

// kubeletRan reports whether the kubelet has written what the store has yet to take.
// Files that could not be signed, or never may be, are known by their digest.
func (k *Keeper) kubeletRan(f files) (bool, error) {
	taken, err := k.opts.Store.Inherited()
	return slices.ContainsFunc(f.digests(), func(digest string) bool { return !strings.Contains(taken, digest) }), err
}

// Import replaces all that the store holds if the kubelet has run since it was
// written, and reports whether it did. The new records have no spec.
func (k *Keeper) Import(ctx context.Context, runtime Runtime) (bool, error) {
	f, err := readFiles(k.opts.RootDir)
	if err != nil {
		return false, err
	}
	if kubeletRan, err := k.kubeletRan(f); err != nil || !kubeletRan {
		return false, err
	}
	running, err := runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{
		State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
	})
	if err != nil {
		return false, fmt.Errorf("list the kubelet's containers: %w", err)
	}
	changes := toRecords(f.allocated.Entries, f.actuated.Entries, running)
	if cause := f.unreadable(); cause != nil {
		changes = nil // half of the truth is worse than the pods' status
		k.opts.Log.Warn("Cannot read the kubelet's checkpoints; sizes come from the pods' status", "err", cause)
		if err := k.copyStore(); err != nil {
			return false, err
		}
	}
	if err := k.opts.Store.Inherit(strings.Join(f.digests(), " "), changes); err != nil {
		return false, fmt.Errorf("store the kubelet's allocations: %w", err)
	}
	k.opts.Log.Info("The kubelet ran last, so its checkpoints replace the store", "pods", len(changes))
	return true, nil
}

// copyStore keeps the records that are about to be replaced by nothing.
func (k *Keeper) copyStore() error {
	if records, _ := k.opts.Store.Load(); len(records) == 0 { // bad records were copied at start
		return nil
	}
	kept, err := k.opts.Store.CopyReplaced(time.Now())
	if err != nil {
		return fmt.Errorf("copy the store before it is replaced: %w", err)
	}
	k.opts.Log.Warn("A copy of the store is kept", "kept", kept)
	return nil
}

// setAside makes way for a sound file if this one is damaged.
func (k *Keeper) setAside(f checkpoint.File) error {
	if f.Damaged == nil {
		return nil
	}
	kept, err := f.SetAside(time.Now())
	if err != nil {
		return fmt.Errorf("set a damaged checkpoint aside: %w", err)
	}
	k.opts.Log.Warn("One of the kubelet's checkpoints is damaged; writing it again from the store", "err", f.Damaged, "kept", kept)
	return nil
}

// Export brings the files up to date with the store, unless they are the newer.
func (k *Keeper) Export() error {
	f, err := readFiles(k.opts.RootDir)
	if err != nil {
		return err
	}
	if err := f.unknown(); err != nil {
		return err
	}
	if kubeletRan, err := k.kubeletRan(f); err != nil || kubeletRan {
		return err
	}
	if err := errors.Join(k.setAside(f.allocated), k.setAside(f.actuated)); err != nil {
		return err
	}
	records, _ := k.opts.Store.Load() // what cannot be read keeps its old entry
	format, err := k.opts.Store.CheckpointFormat()
	if err != nil {
		return err
	}
	allocated, actuated := toEntries(records, format)
	// A pod that has yet to be adopted keeps the entries that it has.
	unadopted := func(uid types.UID) bool {
		_, err := os.Lstat(paths.Layout{Root: k.opts.RootDir}.Pod(uid))
		return records[uid].Spec == nil && (err == nil || records[uid].Allocation != nil)
	}
	keep(allocated, f.allocated.Entries, unadopted)
	keep(actuated, f.actuated.Entries, unadopted)
	if err := errors.Join(f.allocated.Replace(allocated), f.actuated.Replace(actuated), k.exportAssignments(records, unadopted)); err != nil {
		return fmt.Errorf("write the kubelet's checkpoints: %w", err)
	}
	// The kubelet may one day write the very bytes that were last taken from it.
	return k.opts.Store.ForgetInherited()
}

// Run exports at once, and after every change to the store, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for failing := false; ; {
		err := k.Export()
		if errors.Is(err, checkpoint.ErrUnknown) {
			k.opts.Log.Warn("The kubelet's checkpoints are left as they are, so drain the node before you hand it back", "err", err)
			<-ctx.Done()
			return
		}
		var again <-chan time.Time
		if err != nil {
			if again = time.After(retry); !failing {
				k.opts.Log.Error("Writing the kubelet's checkpoints failed; retrying", "err", err)
			}
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-k.opts.Store.Changed():
		}
		if !k.debounce(ctx) {
			return
		}
	}
}

// debounce waits for the store's changes to pause. It is false if ctx ends first.
func (k *Keeper) debounce(ctx context.Context) bool {
	for latest := time.After(maxLag); ; {
		select {
		case <-ctx.Done():
			return false
		case <-k.opts.Store.Changed():
		case <-time.After(lag):
			return true
		case <-latest:
			return true
		}
	}
}
