// Package static owns the pods that come from files on the node: reading them,
// and keeping the mirror pods that show them in the API.
package static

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

	"github.com/fsnotify/fsnotify"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// settleTime lets an editor finish its truncations and renames before the
// directory is read, so that saving a file does not stop its pod.
const settleTime = 200 * time.Millisecond

type DirOptions struct {
	// Path is a directory of manifests, or one manifest. It need not exist yet, and
	// if it is empty there are no static pods.
	Path     string
	NodeName string
	// Recheck is how often the files are read with no event, which covers
	// the targets of symbolic links and file systems that send none.
	Recheck time.Duration
	// Known has the static pods that an earlier run of the daemon was given. One
	// whose file has gone bad in the meantime is kept.
	Known []*v1.Pod
	// DryRun, if set, is asked once about each pod that is new or edited. An error
	// makes its file a bad one.
	DryRun func(context.Context, *v1.Pod) error
	// OnChange gets all static pods: once at the start, even if there are none,
	// and then whenever they differ. They must not be changed.
	OnChange func([]*v1.Pod)
	Log      *slog.Logger
}

// Dir follows the manifests of static pods.
type Dir struct {
	opts     DirOptions
	byFile   map[string]*v1.Pod  // the last good pod of each file
	problems map[string]string   // those already logged, by file
	dryRuns  map[types.UID]error // the results for the files as they were last read
	watching []string
}

func NewDir(opts DirOptions) *Dir {
	d := &Dir{opts: opts, byFile: map[string]*v1.Pod{}}
	for _, pod := range opts.Known {
		if file := pod.Annotations[fileAnnotation]; file != "" {
			d.byFile[file] = pod
		}
	}
	return d
}

// Run follows the files until ctx ends.
func (d *Dir) Run(ctx context.Context) {
	if d.opts.Path == "" {
		d.opts.OnChange(nil)
		<-ctx.Done()
		return
	}
	d.opts.Path = filepath.Clean(d.opts.Path)
	var events <-chan fsnotify.Event
	var lost <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		d.opts.Log.Warn("Watching the static pod manifests failed; reading them periodically", "every", d.opts.Recheck, "err", err)
	} else {
		defer func() { _ = watcher.Close() }() // nothing was written through it
		events, lost = watcher.Events, watcher.Errors
	}

	var pods []*v1.Pod
	due := time.NewTimer(0)
	defer due.Stop()
	deadline := time.Now() // by which the files are read, however busy the directory
	for first := true; ; {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if d.concerns(event.Name) {
				due.Reset(min(settleTime, time.Until(deadline)))
			}
		case <-lost: // whatever it says, events were lost
			due.Reset(min(settleTime, time.Until(deadline)))
		case <-due.C:
			if watcher != nil {
				d.watch(watcher)
			}
			if now := d.read(ctx); first || !slices.Equal(now, pods) {
				first, pods = false, now
				d.opts.OnChange(pods)
			}
			deadline = time.Now().Add(d.opts.Recheck)
			due.Reset(d.opts.Recheck)
		}
	}
}

// concerns is true for the path, what is in it, and the directories that lead to it.
func (d *Dir) concerns(name string) bool {
	name = filepath.Clean(name)
	return filepath.Dir(name) == d.opts.Path || strings.HasPrefix(d.opts.Path+"/", name+"/")
}

// watch follows the path, and the nearest directory above it, where the path's
// coming, going and replacement show.
func (d *Dir) watch(watcher *fsnotify.Watcher) {
	above := filepath.Dir(d.opts.Path)
	for errors.Is(watcher.Add(above), fs.ErrNotExist) && above != filepath.Dir(above) {
		above = filepath.Dir(above)
	}
	wanted := []string{above, d.opts.Path}
	if err := watcher.Add(d.opts.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.opts.Log.Debug("Watching the static pod manifests failed", "path", d.opts.Path, "err", err)
	}
	for _, old := range d.watching {
		if !slices.Contains(wanted, old) {
			_ = watcher.Remove(old) // it may have gone by itself
		}
	}
	d.watching = wanted
}

// read returns the pods in the order of their files' names. A pod that has not
// changed is the same pointer as before.
func (d *Dir) read(ctx context.Context) []*v1.Pod {
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	problems := map[string]string{}
	report := func(file string, err error) {
		if problems[file] = err.Error(); problems[file] != d.problems[file] {
			d.opts.Log.Error("Cannot use a static pod's file; the pod that it last described is left as it is", "file", file, "err", err)
		}
	}
	files, err := manifestFiles(d.opts.Path)
	if err != nil {
		report(d.opts.Path, err)
		for file := range d.byFile {
			files = append(files, file)
		}
		slices.Sort(files)
	}

	var pods []*v1.Pod
	byFile, byName := map[string]*v1.Pod{}, map[types.NamespacedName]string{}
	dryRuns := map[types.UID]error{}
	for _, file := range files {
		pod, err := readManifest(file, d.opts.NodeName, time.Now())
		last := d.byFile[file]
		switch {
		case err != nil:
		case last != nil && content(last) == content(pod):
			pod = last
		default:
			err = d.dryRun(ctx, pod)
			dryRuns[pod.UID] = err
		}
		if err != nil {
			report(file, err)
			pod = last
		}
		if pod == nil {
			continue
		}
		if other, taken := byName[nameOf(pod)]; taken {
			report(file, fmt.Errorf("pod %s is already described by %s", nameOf(pod), other))
			continue
		}
		byFile[file], byName[nameOf(pod)] = pod, file
		pods = append(pods, pod)
	}
	d.byFile, d.problems, d.dryRuns = byFile, problems, dryRuns
	return pods
}

// dryRun asks only once, so that a refusal stands while the apiserver is away.
func (d *Dir) dryRun(ctx context.Context, pod *v1.Pod) error {
	if err, asked := d.dryRuns[pod.UID]; asked || d.opts.DryRun == nil {
		return err
	}
	return d.opts.DryRun(ctx, pod)
}

// manifestFiles leaves out directories, hidden files and editors' backups.
func manifestFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.IsDir():
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() && name[0] != '.' && name[0] != '#' && !strings.HasSuffix(name, "~") {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, nil
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}
