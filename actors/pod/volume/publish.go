package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// A projection's files change all at once, by one rename:
//
//	..2026_01_02_15_04_05.123/key   one version of the files
//	..data -> ..2026_01_02_15_04_05.123
//	key -> ..data/key
//
// Programs watch for that rename by name, so the names are the kubelet's.
const (
	ownPrefix     = ".."
	currentLink   = "..data"
	nextLink      = "..data_tmp"
	versionLayout = "..2006_01_02_15_04_05."
)

type file struct {
	data []byte
	mode fs.FileMode
	uid  int
}

// files are keyed by a clean path inside the volume.
type files map[string]file

func (f files) with(newer files) files {
	all := make(files, len(f)+len(newer))
	maps.Copy(all, f)
	maps.Copy(all, newer)
	return all
}

func checkFileName(name string) error {
	if !filepath.IsLocal(name) || name == "." || strings.HasPrefix(name, ownPrefix) {
		return fmt.Errorf("path %q must be relative, and must not contain or start with '..'", name)
	}
	return nil
}

func published(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, currentLink))
	return err == nil
}

// readFiles returns the current version, or nil if there is none.
func readFiles(dir string) (files, error) {
	if !published(dir) {
		return nil, nil
	}
	found := files{}
	version := os.DirFS(filepath.Join(dir, currentLink))
	err := fs.WalkDir(version, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		data, err := fs.ReadFile(version, name)
		found[name] = file{data, info.Mode().Perm(), int(info.Sys().(*syscall.Stat_t).Uid)}
		return err
	})
	return found, err
}

// publish replaces old, as readFiles gave it, with fresh. If they are the same it
// writes nothing, and only finishes what an interrupted call left undone. Modes
// and owners are not compared: they come from a part of the spec that is fixed.
func publish(dir string, old, fresh files, gid int) error {
	for name := range fresh {
		if err := checkFileName(name); err != nil {
			return err
		}
	}
	if old == nil || !maps.EqualFunc(old, fresh, func(a, b file) bool { return bytes.Equal(a.data, b.data) }) {
		version, err := os.MkdirTemp(dir, time.Now().UTC().Format(versionLayout))
		if err != nil {
			return err
		}
		if err = writeVersion(version, fresh, gid); err == nil {
			err = switchTo(version)
		}
		if err != nil {
			return join(err, os.RemoveAll(version))
		}
	}
	return tidy(dir, fresh)
}

// writeVersion sets every mode itself, whatever the umask. The group comes from
// the volume's root, which is setgid if there is one.
func writeVersion(version string, content files, gid int) error {
	subdirMode, readable := fs.FileMode(0o755), fs.FileMode(0)
	if gid != noID {
		subdirMode, readable = subdirMode|fs.ModeSetgid, 0o440
	}
	for name, f := range content {
		path := filepath.Join(version, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		for dir := filepath.Dir(path); dir != version; dir = filepath.Dir(dir) {
			if err := os.Chmod(dir, subdirMode); err != nil {
				return err
			}
		}
		if err := os.WriteFile(path, f.data, 0o600); err != nil {
			return err
		}
		if err := join(os.Chown(path, f.uid, gid), os.Chmod(path, f.mode|readable)); err != nil {
			return err
		}
	}
	return os.Chmod(version, subdirMode)
}

func switchTo(version string) error {
	dir := filepath.Dir(version)
	next := filepath.Join(dir, nextLink)
	if err := os.Remove(next); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Symlink(filepath.Base(version), next); err != nil {
		return err
	}
	return os.Rename(next, filepath.Join(dir, currentLink))
}

// tidy links the current names, and removes other links and versions. Anything
// else is a mount point in some container, or leads to one, and stays.
func tidy(dir string, content files) error {
	current, err := os.Readlink(filepath.Join(dir, currentLink))
	if err != nil {
		return err
	}
	keep := map[string]bool{currentLink: true, current: true}
	for name := range content {
		if err := link(dir, name, keep); err != nil {
			return err
		}
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		path, own := filepath.Join(dir, name), strings.HasPrefix(name, ownPrefix)
		if err == nil && !keep[name] && (own || e.Type() == fs.ModeSymlink) {
			err = os.RemoveAll(path)
		}
		if err == nil && e.IsDir() && name != "." && (own || isMounted(path)) {
			return fs.SkipDir
		}
		return err
	})
}

// link makes a file visible, by a link for the first part of its name that is
// not a mount point's directory. It notes that link in linked.
func link(dir, name string, linked map[string]bool) error {
	var rel, up string
	for _, part := range parts(name) {
		rel = filepath.Join(rel, part)
		path := filepath.Join(dir, rel)
		if linked[rel] {
			return nil
		}
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || isMounted(path) {
			linked[rel] = true
			if err := os.Symlink(filepath.Join(up, currentLink, rel), path); !errors.Is(err, fs.ErrExist) {
				return err
			}
			return nil
		}
		up = filepath.Join(up, "..")
	}
	return nil
}
