package gc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cri/podspec"
)

// sweeper removes what belongs to no pod: the remains of a crash, or of pods that
// were deleted while no agent ran.
type sweeper struct{ Options }

// leftover is one thing on the node that a pod made.
type leftover struct {
	owner  types.UID
	path   string
	remove func(context.Context) error
}

// pass lists first and reads the pod cache afterwards. A pod is cached before
// anything is made for it, so a new one is never taken for an orphan.
func (s sweeper) pass(ctx context.Context) error {
	// Cgroups go first: what still runs in one could write to a directory.
	cgroups, errCgroups := s.cgroups()
	dirs, errDirs := s.podDirs()
	logs, errLogs := s.logDirs()
	orphans := slices.DeleteFunc(slices.Concat(cgroups, dirs, logs), s.owned)
	return errors.Join(errCgroups, errDirs, errLogs, s.remove(ctx, orphans), s.removeDeadLinks())
}

func (s sweeper) owned(l leftover) bool {
	_, known := s.PodCache.ByUID(l.owner)
	return known
}

// remove spares the pods that the runtime still has. Those are about to get an
// actor, which will stop them with their grace period.
func (s sweeper) remove(ctx context.Context, orphans []leftover) error {
	if len(orphans) == 0 {
		return nil
	}
	sandboxes, err := s.Runtime.ListPodSandbox(ctx, nil)
	if err != nil {
		return err
	}
	inRuntime := map[types.UID]bool{}
	for _, sandbox := range sandboxes {
		inRuntime[podspec.OwnerOf(sandbox.GetLabels()).UID] = true
	}
	byOwner := map[types.UID][]leftover{}
	for _, l := range orphans {
		if !inRuntime[l.owner] {
			byOwner[l.owner] = append(byOwner[l.owner], l)
		}
	}
	// Pods go side by side, since one may wait for a CSI driver that is away.
	var removals sync.WaitGroup
	errs := make([]error, len(byOwner))
	for i, uid := range slices.Sorted(maps.Keys(byOwner)) {
		removals.Go(func() { errs[i] = s.removeInOrder(ctx, byOwner[uid]) })
	}
	removals.Wait()
	return errors.Join(errs...)
}

func (s sweeper) removeInOrder(ctx context.Context, orphans []leftover) error {
	var errs []error
	for _, l := range orphans {
		// Removals can be slow, and a static pod can come back under its old UID.
		if s.owned(l) {
			continue
		}
		if err := l.remove(ctx); err != nil {
			errs = append(errs, err)
		} else {
			s.Log.Info("Removed what a pod left behind", "uid", l.owner, "path", l.path)
		}
	}
	return errors.Join(errs...)
}

func (s sweeper) cgroups() ([]leftover, error) {
	cgroups, err := s.Cgroups.Pods()
	var found []leftover
	for _, g := range cgroups {
		found = append(found, leftover{g.UID, g.Cgroup.Parent(), g.Cgroup.Remove})
	}
	return found, err
}

func (s sweeper) podDirs() ([]leftover, error) {
	names, err := list(s.Layout.Pods(), fs.ModeDir)
	var found []leftover
	for _, name := range names {
		if uid := types.UID(name); name != "lost+found" {
			found = append(found, leftover{uid, s.Layout.Pod(uid), func(ctx context.Context) error { return s.Volumes.RemovePodDir(ctx, uid) }})
		}
	}
	return found, err
}

func (s sweeper) logDirs() ([]leftover, error) {
	names, err := list(s.Layout.PodLogs, fs.ModeDir)
	var found []leftover
	for _, name := range names {
		if parts := strings.SplitN(name, "_", 3); len(parts) == 3 { // namespace, name, UID
			path := filepath.Join(s.Layout.PodLogs, name)
			found = append(found, leftover{types.UID(parts[2]), path, func(context.Context) error { return removeLogs(path) }})
		}
	}
	return found, err
}

// removeLogs enters only a directory that the kernel has just called not empty. For
// a mount point it answers "busy" instead, so no mount is entered.
func removeLogs(path string) error {
	err := removeFiles(path)
	if !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		err = errors.Join(err, removeLogs(filepath.Join(path, entry.Name())))
	}
	if err != nil {
		return err
	}
	return removeFiles(path)
}

// removeDeadLinks removes the log shippers' links to pod logs that are gone. A log
// in use is briefly absent while it is rotated, and keeps its link.
func (s sweeper) removeDeadLinks() error {
	names, err := list(s.Layout.ContainerLogs, fs.ModeSymlink)
	dead := map[string][]string{} // log → links
	for _, name := range names {
		link := filepath.Join(s.Layout.ContainerLogs, name)
		log, _ := os.Readlink(link) // empty if the link has gone meanwhile
		if _, err := os.Lstat(log); errors.Is(err, fs.ErrNotExist) && strings.HasPrefix(log, filepath.Clean(s.Layout.PodLogs)+"/") {
			dead[log] = append(dead[log], link)
		}
	}
	for _, pod := range s.PodCache.All() {
		for _, c := range pod.Containers {
			delete(dead, c.Current.LogPath)
		}
	}
	for _, links := range dead {
		err = errors.Join(err, removeFiles(links...))
	}
	return err
}

// list names the entries of one type in a directory that need not exist.
func list(dir string, kind fs.FileMode) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("look for leftovers: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if entry.Type() == kind {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}
