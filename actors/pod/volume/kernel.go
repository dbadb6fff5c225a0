package volume

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// mountTmpfs takes a size of 0 for the kernel's default. It keeps the contents
// out of swap where the kernel can (Linux 6.4). A remount must repeat that
// choice, so the same two tries serve it too.
func mountTmpfs(path string, flags uintptr, size int64) error {
	var options []string
	if size > 0 {
		options = append(options, "size="+strconv.FormatInt(size, 10))
	}
	err := unix.Mount("tmpfs", path, "tmpfs", flags, strings.Join(append(options, "noswap"), ","))
	if errors.Is(err, unix.EINVAL) {
		err = unix.Mount("tmpfs", path, "tmpfs", flags, strings.Join(options, ","))
	}
	if err != nil {
		return fmt.Errorf("mounting tmpfs on %s: %w", path, err)
	}
	return nil
}

// resizeTmpfs gets as near to size as the contents allow.
func resizeTmpfs(path string, size int64) error {
	if size == 0 {
		return nil
	}
	now, held, page, err := tmpfsUsage(path)
	if err != nil {
		return err
	}
	size = (size + page - 1) / page * page
	if reachable := max(size, held); reachable != now {
		if err := mountTmpfs(path, unix.MS_REMOUNT, reachable); err != nil {
			// The kernel refuses a size below the contents, which may have just grown.
			if !errors.Is(err, unix.EINVAL) || reachable > now {
				return err
			}
			return fmt.Errorf("%w of %d bytes", ErrTooFull, size)
		}
	}
	if held > size {
		return fmt.Errorf("%w of %d bytes", ErrTooFull, size)
	}
	return nil
}

func tmpfsUsage(path string) (size, held, page int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return 0, 0, 0, fmt.Errorf("measuring %s: %w", path, err)
	}
	return int64(st.Blocks) * st.Bsize, int64(st.Blocks-st.Bfree) * st.Bsize, st.Bsize, nil
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("bind-mounting on %s: %w", target, err)
	}
	return nil
}

// bindOptions are the mount options that a bind mount has of its own. The others
// belong to the file system, which is mounted already.
var bindOptions = map[string]uintptr{
	"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
	"noatime": unix.MS_NOATIME, "nodiratime": unix.MS_NODIRATIME,
}

// restrict adds options to a bind mount, and keeps those that it inherited.
func restrict(path string, options []string) error {
	var flags uintptr
	for _, option := range strings.Split(strings.Join(options, ","), ",") {
		flags |= bindOptions[option]
	}
	if flags == 0 {
		return nil
	}
	var st unix.Statfs_t
	err := unix.Statfs(path, &st)
	if err == nil {
		// For these four, statfs and mount use the same bits.
		flags |= uintptr(st.Flags) & (unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
		err = unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
	}
	if err != nil {
		return fmt.Errorf("applying mount options %v to %s: %w", options, path, err)
	}
	return nil
}

// isReadOnly is true of a read-only mount, and of any mount of a read-only file system.
func isReadOnly(path string) bool {
	var st unix.Statfs_t
	return unix.Statfs(path, &st) == nil && st.Flags&unix.ST_RDONLY != 0
}

// detach takes the topmost mount off path, with all beneath it. A bind mount
// shares events with its source, so it is first cut loose: else what the user has
// mounted inside the source would be unmounted there too.
func detach(path string) error {
	if err := unix.Mount("", path, "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making a mount private: %w", err)
	}
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return fmt.Errorf("unmounting: %w", err)
	}
	return nil
}

// ensureShared gives dir a shared mount of its own, unless it lies on one.
func ensureShared(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return fmt.Errorf("reading the mount table: %w", err)
	}
	var under *mountinfo.Info
	for _, m := range mounts {
		if _, inside := within(m.Mountpoint, dir); inside && (under == nil || len(m.Mountpoint) >= len(under.Mountpoint)) {
			under = m
		}
	}
	isShared := func(field string) bool { return strings.HasPrefix(field, "shared:") }
	if under != nil && slices.ContainsFunc(strings.Fields(under.Optional), isShared) {
		return nil
	}
	if under == nil || under.Mountpoint != dir {
		err = unix.Mount(dir, dir, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err == nil {
		err = unix.Mount("", dir, "", unix.MS_SHARED|unix.MS_REC, "")
	}
	if err != nil {
		return fmt.Errorf("making %s a shared mount: %w", dir, err)
	}
	return nil
}

// within returns path relative to dir, and whether it is dir or lies beneath it.
func within(dir, path string) (string, bool) {
	rel, err := filepath.Rel(dir, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// fdPath names an open file to calls that take only a path.
func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
