// Package plugins finds the node's plugins, such as CSI drivers, and registers them.
// A plugin puts a socket in the registry directory. It is asked what it is, given to
// the Handler for its type, and told how that went.
//
// Plugins are known by their socket, since two copies of one overlap in an upgrade.
// Each socket has a goroutine, so a plugin that hangs delays no other.
package plugins

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/paths"
)

var scanRetries = backoff.Exponential{First: 100 * time.Millisecond, Max: time.Minute}

// Plugin is what a plugin has said of itself.
type Plugin struct {
	Name string
	// Endpoint is the socket of its own service, which may be the one in the registry.
	Endpoint string
	Versions []string
}

// Handler takes in a plugin of one type. Its error goes to the plugin, and the
// registration is tried again. Otherwise it returns what to call once the plugin's
// socket has gone or been replaced, which is when ctx ends. That is not called when the
// daemon stops. Several calls may run at once.
type Handler func(ctx context.Context, plugin Plugin) (deregister func(), err error)

type Options struct {
	Layout paths.Layout
	// Handlers are by the registration API's name for a type of plugin.
	Handlers map[string]Handler
	Log      *slog.Logger
}

// Registry owns the sockets in the registry directory.
type Registry struct {
	opts    Options
	sockets map[string]*socket // by path
	running sync.WaitGroup
}

// socket is one file in the registry, and the goroutine that serves it.
type socket struct {
	file fs.FileInfo // nil once it has gone
	stop context.CancelFunc
	done chan struct{}
}

// New makes the directories that plugins' pods mount, without which they cannot start.
func New(opts Options) (*Registry, error) {
	for _, dir := range []string{opts.Layout.Plugins(), opts.Layout.PluginRegistry()} {
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return nil, fmt.Errorf("make the directory for plugins: %w", err)
		}
	}
	return &Registry{opts: opts, sockets: map[string]*socket{}}, nil
}

// Run follows the directory until ctx ends. An event is only a hint to look again.
func (r *Registry) Run(ctx context.Context) {
	defer r.running.Wait()
	scanRetries.Retry(ctx, func() bool {
		err := r.watch(ctx)
		if err != nil {
			r.opts.Log.Warn("Watching for plugins failed; retrying", "err", err)
		}
		return err == nil
	})
}

func (r *Registry) watch(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		_ = r.scan(ctx, func(string) error { return nil }) // with inotify used up, the retries poll
		return err
	}
	defer func() { _ = watcher.Close() }()
	for {
		if err := r.scan(ctx, watcher.Add); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Events:
		case <-watcher.Errors: // events were lost
		}
	}
}

// scan watches each directory before it reads it, so that no socket is missed.
func (r *Registry) scan(ctx context.Context, watch func(dir string) error) error {
	root := r.opts.Layout.PluginRegistry()
	if err := os.MkdirAll(root, 0o750); err != nil {
		return err
	}
	found := map[string]fs.FileInfo{}
	var failed error
	// What cannot be read has just been removed, and another event follows.
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(root, name)
		switch hidden := name != "." && strings.HasPrefix(filepath.Base(name), "."); {
		case err != nil:
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden:
		case entry.IsDir():
			if err := watch(path); err != nil {
				failed = fmt.Errorf("watch %s: %w", path, err)
			}
		default:
			if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
				found[path] = info
			}
		}
		return nil
	})
	r.update(ctx, found)
	return failed
}

func (r *Registry) update(ctx context.Context, found map[string]fs.FileInfo) {
	for path, s := range r.sockets {
		// A new socket often gets the inode of the one that it replaces.
		if now := found[path]; s.file != nil && (now == nil || !os.SameFile(s.file, now) || !s.file.ModTime().Equal(now.ModTime())) {
			s.file = nil
			s.stop()
		}
		select {
		case <-s.done:
			delete(r.sockets, path)
		default:
		}
	}
	for path, info := range found {
		before := r.sockets[path]
		if before != nil && before.file != nil {
			continue
		}
		present, stop := context.WithCancel(ctx)
		s := &socket{file: info, stop: stop, done: make(chan struct{})}
		r.sockets[path] = s
		r.running.Go(func() {
			defer close(s.done)
			if before != nil {
				<-before.done
			}
			r.serve(ctx, present, path)
		})
	}
}
