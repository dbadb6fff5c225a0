// Package tools fetches the programs that the test cluster is made of, into a
// cache. It installs nothing on the machine itself.
package tools

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Cache is a directory with one entry per thing installed. Several processes may share it.
type Cache struct {
	dir      string
	own      []string // directories of the user's programs, which take precedence
	releases releases
	progress io.Writer
}

// Open returns the cache that the environment names.
func Open() (*Cache, error) {
	dir := os.Getenv("RESIZELET_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("find a directory for the cache (set RESIZELET_CACHE): %w", err)
		}
		dir = filepath.Join(base, "resizelet")
	}
	c := &Cache{releases: officialReleases, progress: os.Stderr}
	var err error
	if c.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	for _, own := range filepath.SplitList(os.Getenv("RESIZELET_PROGRAMS")) {
		if info, err := os.Stat(own); err != nil || !info.IsDir() || !filepath.IsAbs(own) {
			return nil, fmt.Errorf("RESIZELET_PROGRAMS: %q is not the absolute path of a directory", own)
		}
		c.own = append(c.own, own)
	}
	return c, os.MkdirAll(c.dir, 0o755)
}

// Entry returns the directory of the named entry, which fill fills if no one has
// yet. What an interrupted or failed fill leaves behind is never used.
func (c *Cache) Entry(name string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(c.dir, name)
	done := filepath.Join(dir, ".complete")
	if exists(done) {
		return dir, nil
	}
	return dir, c.locked(name, func() error {
		if exists(done) {
			return nil
		}
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
		stop := c.announce("installing " + name)
		err := fill(dir)
		stop()
		if err != nil {
			return errors.Join(fmt.Errorf("install %s: %w", name, err), os.RemoveAll(dir))
		}
		return os.WriteFile(done, nil, 0o644)
	})
}

func (c *Cache) locked(name string, do func() error) error {
	lock, err := os.OpenFile(filepath.Join(c.dir, name+".lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		stop := c.announce("waiting for another process to finish " + name)
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX)
		stop()
		if err != nil {
			return fmt.Errorf("lock %s: %w", lock.Name(), err)
		}
	}
	return do()
}

// announce says what is going on, now and then again, until stopped.
func (c *Cache) announce(what string) (stop func()) {
	_, _ = fmt.Fprintf(c.progress, "%s\n", what)
	start, quit := time.Now(), make(chan struct{})
	go func() {
		for tick := time.Tick(15 * time.Second); ; {
			select {
			case <-quit:
				return
			case <-tick:
				_, _ = fmt.Fprintf(c.progress, "  still %s (%s)\n", what, time.Since(start).Round(time.Second))
			}
		}
	}()
	return func() { quit <- struct{}{} }
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Run runs a command quietly. Its error has the end of what the command printed.
func Run(cmd *exec.Cmd) error {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, Tail(out, 25))
	}
	return nil
}

// Tail returns the last n lines of text.
func Tail(text []byte, n int) []byte {
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	return bytes.Join(lines[max(0, len(lines)-n):], []byte("\n"))
}
