// Package static owns the pods that come from files on the node or from a URL: reading
// them, and keeping the mirror pods that show them in the API.
package static

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/mailbox"
)

// settleTime lets an editor finish its truncations and renames before the
// directory is read, so that saving a file does not stop its pod.
const settleTime = 200 * time.Millisecond

type DirOptions struct {
	// Path is a directory of manifests, or one manifest. It need not exist yet, and
	// if it is empty there is none.
	Path     string
	URL      URL
	NodeName string
	// Recheck is how often the files are read with no event, which covers
	// the targets of symbolic links and file systems that send none.
	Recheck time.Duration
	// Known has the static pods that an earlier run of the daemon was given. One
	// whose file has gone bad in the meantime is kept.
	Known []*v1.Pod
	// Sandboxes has the runtime's ready ones, if there is a URL.
	Sandboxes []*runtimeapi.PodSandbox
	// CanRun, if set, is asked about each edit. An error keeps the pod from before it.
	CanRun func(*v1.Pod) error
	// DryRun, if set, is asked once about each pod that is new or edited. An error
	// makes its file a bad one.
	DryRun func(context.Context, *v1.Pod) error
	// OnChange gets all static pods: once at the start, even if there are none,
	// and then whenever they differ. They must not be changed.
	OnChange func([]*v1.Pod)
	Log      *slog.Logger
}

// Dir follows the manifests of static pods. Each pod of the URL counts as one more file.
type Dir struct {
	opts     DirOptions
	byFile   map[string]*v1.Pod  // the last good pod of each file
	problems map[string]string   // those already logged, by file
	dryRuns  map[types.UID]error // the results for the files as they were last read
	watching []string

	answer answer // the URL's last pods, and its error if it has failed since
	// uninherited has the running sandboxes of the URL's pods that are not known, until it has answered.
	uninherited []*runtimeapi.PodSandbox
}

func NewDir(opts DirOptions) *Dir {
	d := &Dir{opts: opts, byFile: map[string]*v1.Pod{}}
	for _, pod := range opts.Known {
		file := pod.Annotations[fileAnnotation]
		if file != "" {
			d.byFile[file] = pod
		}
		if fromURL(file) && opts.URL.Address != "" {
			d.answer.pods = append(d.answer.pods, pod)
		}
	}
	for _, s := range opts.Sandboxes {
		if Source(s) == podutil.SourceURL && unknown(s, opts.Known) {
			d.uninherited = append(d.uninherited, s)
		}
	}
	d.opts.Known, d.opts.Sandboxes = nil, nil
	return d
}

// Run follows the files and the URL until ctx ends.
func (d *Dir) Run(ctx context.Context) {
	if d.opts.Path == "" && d.opts.URL.Address == "" {
		d.opts.OnChange(nil)
		<-ctx.Done()
		return
	}
	answers := mailbox.NewLatest[answer]()
	if d.opts.URL.Address != "" {
		var polling sync.WaitGroup
		defer polling.Wait()
		polling.Go(func() { d.opts.URL.poll(ctx, d.opts.NodeName, answers.Put) })
	}
	var events <-chan fsnotify.Event
	var lost <-chan error
	watcher := d.newWatcher()
	if watcher != nil {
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
		case a := <-answers.C():
			d.answered(a)
			due.Reset(min(settleTime, time.Until(deadline)))
		case <-due.C:
			if watcher != nil {
				d.watch(watcher)
			}
			if now := d.read(ctx); !d.awaitsURL() && (first || !slices.Equal(now, pods)) {
				first, pods = false, now
				d.opts.OnChange(pods)
			}
			deadline = time.Now().Add(d.opts.Recheck)
			due.Reset(d.opts.Recheck)
		}
	}
}

// newWatcher returns nil if there is nothing to watch, or no way to.
func (d *Dir) newWatcher() *fsnotify.Watcher {
	if d.opts.Path == "" {
		return nil
	}
	d.opts.Path = filepath.Clean(d.opts.Path)
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		d.opts.Log.Warn("Watching the static pod manifests failed; reading them periodically", "every", d.opts.Recheck, "err", err)
		return nil
	}
	return watcher
}

// answered takes in the URL's pods. The kubelet has asked a moment before a takeover, so a pod
// that it runs is taken to be what the URL says.
func (d *Dir) answered(a answer) {
	if d.answer.err = a.err; a.err != nil {
		return
	}
	for _, pod := range a.pods {
		if inherit(pod, newestSandbox(d.uninherited, nameOf(pod)), func() bool { return false }) {
			d.byFile[pod.Annotations[fileAnnotation]] = pod
		}
	}
	d.answer.pods, d.uninherited = a.pods, nil
}

// awaitsURL reports whether pods run that only the URL can describe. A list without them would stop them.
func (d *Dir) awaitsURL() bool { return len(d.uninherited) > 0 }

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
