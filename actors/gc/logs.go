package gc

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/actors/podcache"
)

// A full log 0.log becomes 0.log.STAMP, and at the next rotation 0.log.STAMP.gz.
// The newest stays plain because a log shipper may still be reading it.
const (
	stampLayout   = "20060102-150405"
	packedSuffix  = ".gz"
	partialSuffix = ".tmp"
)

// reopenTimeout is short because other containers' logs grow meanwhile.
const reopenTimeout = 5 * time.Second

// LogPolicy bounds each container's logs.
type LogPolicy struct {
	MaxSize  int64         // bytes in one file; negative for no rotation
	MaxFiles int           // the one being written included
	Interval time.Duration // between looks at the sizes
}

// rotator rotates logs. It keeps no state: whatever step a crash interrupts, the
// names of the files tell the next pass what is left to do.
type rotator struct {
	LogPolicy
	reopen func(ctx context.Context, containerID string) error
}

func (r rotator) pass(ctx context.Context, pods []*podcache.Pod, now time.Time) error {
	var (
		errs    []error
		rotated []string
	)
	for _, pod := range pods {
		for _, c := range pod.Containers {
			if c.Current.LogPath == "" {
				continue
			}
			did, err := r.rotate(ctx, c.Current, now)
			if err != nil {
				errs = append(errs, fmt.Errorf("rotate %s: %w", c.Current.LogPath, err))
			}
			if did {
				rotated = append(rotated, c.Current.LogPath)
			}
		}
	}
	// Compression is slow, so it waits until every log has been rotated.
	for _, log := range rotated {
		if err := r.pruneRotated(ctx, log); err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, fmt.Errorf("compress the old files of %s: %w", log, err))
		}
	}
	return errors.Join(errs...)
}

// rotate gives the instance a new log if its own is full or missing.
func (r rotator) rotate(ctx context.Context, instance podcache.ContainerInstance, now time.Time) (did bool, err error) {
	info, err := os.Lstat(instance.LogPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if !instance.Running {
			return false, putBack(instance.LogPath)
		}
	case err != nil:
		return false, err
	case !instance.Running || info.Size() < r.MaxSize:
		return false, nil
	default:
		if err := setAside(instance.LogPath, now); err != nil {
			return false, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, reopenTimeout)
	defer cancel()
	if err := r.reopen(ctx, instance.ID); err != nil {
		return false, errors.Join(err, putBack(instance.LogPath))
	}
	return true, nil
}

// setAside names the log so that it sorts last, even if the clock went back.
func setAside(log string, now time.Time) error {
	stamps, err := rotatedStamps(log)
	if err != nil {
		return err
	}
	stamp := now.Format(stampLayout)
	if len(stamps) > 0 && stamp <= stamps[len(stamps)-1] {
		newest, _ := time.Parse(stampLayout, stamps[len(stamps)-1]) // rotatedStamps has parsed it
		stamp = newest.Add(time.Second).Format(stampLayout)
	}
	return os.Rename(log, log+"."+stamp)
}

// putBack undoes setAside, so that `kubectl logs` finds the file that the
// runtime last wrote. A reopening that landed after its timeout is left alone.
func putBack(log string) error {
	stamps, err := rotatedStamps(log)
	if err == nil && len(stamps) > 0 {
		err = unix.Renameat2(unix.AT_FDCWD, log+"."+stamps[len(stamps)-1], unix.AT_FDCWD, log, unix.RENAME_NOREPLACE)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// rotatedStamps lists the rotations of a log, oldest first.
func rotatedStamps(log string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Dir(log))
	var stamps []string
	for _, entry := range entries {
		rest, ours := strings.CutPrefix(entry.Name(), filepath.Base(log)+".")
		stamp, _, _ := strings.Cut(rest, ".")
		if _, err := time.Parse(stampLayout, stamp); ours && err == nil {
			stamps = append(stamps, stamp)
		}
	}
	return slices.Compact(stamps), err
}

// pruneRotated drops the rotations that are too many and compresses all but the newest.
func (r rotator) pruneRotated(ctx context.Context, log string) error {
	stamps, err := rotatedStamps(log)
	errs := []error{err}
	for i, stamp := range stamps {
		plain := log + "." + stamp
		switch newer := len(stamps) - 1 - i; {
		case newer >= r.MaxFiles-1:
			errs = append(errs, removeFiles(plain, plain+packedSuffix, plain+partialSuffix))
		case newer > 0:
			errs = append(errs, compress(ctx, plain))
		}
	}
	return errors.Join(errs...)
}

// compress replaces the file, if it is still there, with a compressed one. The
// original goes only once the copy is whole and on disk.
func compress(ctx context.Context, plain string) error {
	source, err := os.OpenFile(plain, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	defer context.AfterFunc(ctx, func() { _ = source.Close() })()

	partial, packed := plain+partialSuffix, plain+packedSuffix
	if err := pack(partial, source); err != nil {
		return errors.Join(err, removeFiles(partial))
	}
	if err := os.Rename(partial, packed); err != nil {
		return err
	}
	if err := os.Remove(plain); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return removeFiles(packed) // the container was removed meanwhile, with its logs
}

func pack(path string, source io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o640)
	if err != nil {
		return err
	}
	zipper := gzip.NewWriter(file)
	_, err = io.Copy(zipper, source)
	return errors.Join(err, zipper.Close(), file.Sync(), file.Close())
}

func removeFiles(paths ...string) error {
	var errs []error
	for _, path := range paths {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
