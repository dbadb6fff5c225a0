// Package reload says when settings may have changed. It watches names rather
// than files, since editors replace a file and deployment tools swap a link.
package reload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// settle lets a file that is truncated and then written be read whole.
	settle = 200 * time.Millisecond
	// recheck is the period of looking where the kernel will not watch.
	recheck = 30 * time.Second
	// maxLinks is how many links the kernel follows in one path.
	maxLinks = 40
)

// Watch calls changed, one call at a time, until ctx ends: once the watches stand,
// after each change to what the paths lead to, and on each signal.
func Watch(ctx context.Context, paths []string, signals <-chan os.Signal, log *slog.Logger, changed func()) {
	for polling := false; ctx.Err() == nil; {
		w, err := watch(paths)
		if err != nil && !polling {
			log.Warn("Cannot watch the settings for changes, so they are read on a period", "period", recheck, "err", err)
		}
		polling = err != nil
		changed() // after the watches, so that no change falls between the two
		w.await(ctx, signals, polling)
	}
}

// watcher is the watches that fit the paths as they resolve at one moment.
type watcher struct {
	notify *fsnotify.Watcher
	names  map[string]bool // a change to one of these matters
	whole  map[string]bool // and so does any within these directories
}

func watch(paths []string) (*watcher, error) {
	w := &watcher{names: map[string]bool{}, whole: map[string]bool{}}
	var err error
	if w.notify, err = fsnotify.NewWatcher(); err != nil {
		return w, err
	}
	for _, path := range paths {
		if path, err = filepath.Abs(path); err == nil {
			err = w.follow(path)
		}
		if err != nil {
			return w, err
		}
	}
	return w, nil
}

// follow watches every name whose change would make the path lead elsewhere: each
// link on the way, and the end, or the first part that is missing.
func (w *watcher) follow(path string) error {
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0])
		if rest = rest[1:]; isDir(next) && len(rest) > 0 {
			at = next
			continue
		}
		// What the name is counts only once it is watched.
		w.names[next], w.names[at] = true, true
		if err := w.add(at); err != nil {
			return err
		}
		switch target, _ := os.Readlink(next); {
		case target != "" && links < maxLinks:
			if links++; filepath.IsAbs(target) {
				at = "/"
			}
			rest = append(strings.Split(target, "/"), rest...)
		case isDir(next):
			at = next
		default:
			return nil
		}
	}
	return w.followDir(at)
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func (w *watcher) followDir(dir string) error {
	if w.whole[dir] {
		return nil
	}
	w.whole[dir] = true
	err := w.add(dir)
	entries, _ := os.ReadDir(dir) // whoever reads the settings says why not
	for _, entry := range entries {
		if entry.IsDir() || filepath.Ext(entry.Name()) == ".conf" && !entry.Type().IsRegular() {
			err = errors.Join(err, w.follow(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func (w *watcher) add(dir string) error {
	if err := w.notify.Add(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	return nil
}

// await returns when it is time to read again, and ends the watches.
func (w *watcher) await(ctx context.Context, signals <-chan os.Signal, polling bool) {
	var events <-chan fsnotify.Event
	var errs <-chan error
	if w.notify != nil {
		defer func() { _ = w.notify.Close() }()
		events, errs = w.notify.Events, w.notify.Errors
	}
	var due <-chan time.Time
	if polling {
		due = time.After(recheck)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			return
		case <-due:
			return
		case <-errs: // whatever it says, events were lost
			due = time.After(settle)
		case e := <-events:
			if name := filepath.Clean(e.Name); w.names[name] || w.whole[filepath.Dir(name)] {
				due = time.After(settle)
			}
		}
	}
}
