package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/pod/volume/block"
)

// localDevice is a local volume that pods get as a raw block device.
type localDevice struct{ spec }

func localMapping(opts Options, uid types.UID, link string) block.Mapping {
	return block.Mapping{Bind: filepath.Join(opts.Layout.Root, pluginsDir, localPlugin, devicesDir, filepath.Base(link), string(uid)), Link: link}
}

func (l localDevice) mapping() block.Mapping { return localMapping(l.opts, l.pod.UID, l.devicePath()) }

func (l localDevice) locate() (location, error) {
	if !l.mapping().Mapped() {
		return location{}, errNotSetUp
	}
	return location{medium: Persistent, block: true, path: l.devicePath(), name: l.name}, nil
}

func (l localDevice) sync(context.Context, Input) (Result, error) {
	_, err := l.locate()
	if err != nil {
		err = l.mapping().Map(l.pv.Source.Local.Path)
	}
	return Result{Ready: err == nil}, err
}

func unmapLocal(_ context.Context, opts Options, uid types.UID, link string) error {
	m := localMapping(opts, uid, link)
	if err := m.Unmap(); err != nil {
		return err
	}
	_ = unix.Rmdir(filepath.Dir(m.Bind)) // fails while another pod has the device
	return nil
}

// filesystemName guards what becomes part of a program's name.
var filesystemName = regexp.MustCompile(`^[a-z0-9][a-z0-9_]*$`)

// mountDevice mounts the device's file system for the pod, and first makes one if the
// device holds nothing. A read-only claim is left to restrict, since the kernel
// refuses to have one file system mounted both ways.
func (l local) mountDevice(ctx context.Context, device string) error {
	kind := ptr.Deref(l.pv.Source.Local.FSType, "")
	if kind != "" && !filesystemName.MatchString(kind) {
		return fmt.Errorf("fsType %q is not the name of a file system", kind)
	}
	file, err := lockDevice(ctx, device)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	found, err := probe(ctx, file)
	if err != nil {
		return fmt.Errorf("finding out what %s holds: %w", device, err)
	}
	kind = cmp.Or(kind, found.filesystem, "ext4")
	readOnly := l.readOnly() || slices.Contains(strings.Split(strings.Join(l.pv.MountOptions, ","), ","), "ro")
	switch {
	case found.filesystem != "" && !readOnly:
		err = repair(ctx, device)
	case found.filesystem != "":
	case found.partitions != "":
		err = fmt.Errorf("%s has a %s partition table and no file system, so it is not formatted", device, found.partitions)
	case readOnly:
		err = fmt.Errorf("%s has no file system, and is not formatted to be mounted read-only", device)
	default:
		err = format(ctx, device, kind)
	}
	if err != nil {
		return err
	}
	err = mountWithHelper(ctx, kind, device, l.path(), l.pv.MountOptions)
	if err != nil && found.filesystem != "" && found.filesystem != kind {
		return fmt.Errorf("%s holds %s, and the volume's fsType is %s: %w", device, found.filesystem, kind, err)
	}
	return err
}

// lockDevice takes the lock by which programs that format a device keep each other, and udev, away.
func lockDevice(ctx context.Context, device string) (*os.File, error) {
	file, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || !backoff.Sleep(ctx, 50*time.Millisecond) {
			_ = file.Close()
			return nil, fmt.Errorf("locking %s: %w", device, err)
		}
	}
}

// signatures are what blkid has found on a device. filesystem may also be a member of a RAID or the like.
type signatures struct{ filesystem, partitions string }

func probe(ctx context.Context, device *os.File) (found signatures, _ error) {
	const nothingFound = 2
	out, err := run(ctx, "blkid", "-p", "-s", "TYPE", "-s", "PTTYPE", "-o", "export", device.Name())
	if exitCode(err) == nothingFound {
		// blkid says the same of a device that it cannot read, which may be full of data.
		_, err := io.CopyN(io.Discard, device, 1<<20)
		return found, err
	}
	for line := range strings.FieldsSeq(out) {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "TYPE":
			found.filesystem = value
		case "PTTYPE":
			found.partitions = value
		}
	}
	if err == nil && found == (signatures{}) {
		err = errors.New("blkid knows it, but names neither a file system nor a partition table")
	}
	return found, err
}

// format is never cut short: half a file system would be neither mounted nor formatted again.
func format(ctx context.Context, device, kind string) error {
	args := []string{device}
	if strings.HasPrefix(kind, "ext") {
		args = []string{"-m0", device} // root needs no reserve on a pod's disk
	}
	_, err := run(context.WithoutCancel(ctx), "mkfs."+kind, args...)
	return err
}

// repair fails only for damage that needs a person. fsck leaves a mounted file system alone.
func repair(ctx context.Context, device string) error {
	const errorsLeft = 4
	_, err := run(context.WithoutCancel(ctx), "fsck", "-a", device)
	if code := exitCode(err); code > 0 && code&errorsLeft != 0 {
		return err
	}
	return nil
}
