package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// scratch is a directory that lives and dies with its pod: an emptyDir, or what a
// projection writes into.
type scratch struct {
	path    string
	marker  string // a file that is there once set-up has run to its end
	mounted bool   // whether it has a file system of its own
}

func (d podDir) marker(name string) string {
	return d.join(pluginsDir, emptyDirPlugin, name, "ready")
}

// ready is false again after a reboot has taken the mount away.
func (s scratch) ready() bool {
	return exists(s.marker) && exists(s.path) && (!s.mounted || isMounted(s.path))
}

func (s scratch) medium() Medium {
	if s.mounted {
		return Memory
	}
	return Disk
}

// setUp runs mount if the directory needs it, and then finish.
func (s scratch) setUp(mount, finish func() error) error {
	if err := os.Remove(s.marker); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(s.path, dirMode); err != nil {
		return err
	}
	if !isMounted(s.path) {
		if err := os.Chmod(s.path, 0o777); err != nil {
			return err
		}
		if s.mounted {
			if err := mount(); err != nil {
				return err
			}
		}
	}
	if err := finish(); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.marker), dirMode); err != nil {
		return err
	}
	return os.WriteFile(s.marker, nil, 0o644)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isMounted(path string) bool {
	mounted, err := mountinfo.Mounted(path)
	return err == nil && mounted
}

// removeScratch detaches any mount in the directory: it is the volume's own, or
// one that a container propagated.
func removeScratch(ctx context.Context, path string) error { return removeTree(ctx, path, detach) }

type emptyDir struct {
	scratch
	name   string
	source *v1.EmptyDirVolumeSource
}

func openEmptyDir(s spec) (instance, error) {
	source := cmp.Or(s.vol.EmptyDir, &v1.EmptyDirVolumeSource{})
	medium := source.Medium
	known := []v1.StorageMedium{v1.StorageMediumDefault, v1.StorageMediumMemory, v1.StorageMediumHugePages}
	if !slices.Contains(known, medium) && !strings.HasPrefix(string(medium), string(v1.StorageMediumHugePagesPrefix)) {
		return nil, fmt.Errorf("unknown storage medium %q", medium)
	}
	return emptyDir{scratch{s.path(), s.dir.marker(s.name), medium != v1.StorageMediumDefault}, s.name, source}, nil
}

func (e emptyDir) locate() (location, error) {
	if !e.ready() {
		return location{}, errNotSetUp
	}
	return location{medium: e.medium(), path: e.path, name: e.name}, nil
}

func (e emptyDir) sync(ctx context.Context, in Input) (Result, error) {
	if !e.ready() {
		err := e.create(ctx, in)
		return Result{Ready: err == nil}, err
	}
	err := e.resize(in)
	if errors.Is(err, ErrTooFull) {
		err = nil // Resize reports that
	}
	return Result{Ready: true}, err
}

func (e emptyDir) create(ctx context.Context, in Input) error {
	return e.setUp(func() error { return e.mount(in) }, func() error {
		if e.source.Mode != nil {
			if err := unix.Chmod(e.path, uint32(*e.source.Mode)&0o1777); err != nil {
				return fmt.Errorf("setting the mode of %s: %w", e.path, err)
			}
		}
		return giveToGroup(ctx, e.path, fsGroup(in.Pod))
	})
}

func (e emptyDir) mount(in Input) error {
	if e.source.Medium == v1.StorageMediumMemory {
		return mountTmpfs(e.path, 0, memorySize(e.source, in))
	}
	size, err := hugePageSize(e.source.Medium, in.Pod)
	if err != nil {
		return err
	}
	if err := unix.Mount("nodev", e.path, "hugetlbfs", 0, fmt.Sprintf("pagesize=%d,mode=0777", size)); err != nil {
		return fmt.Errorf("mounting hugetlbfs with pages of %d bytes: %w", size, err)
	}
	return nil
}

func (e emptyDir) resize(in Input) error {
	if e.source.Medium != v1.StorageMediumMemory || !e.ready() {
		return nil
	}
	return resizeTmpfs(e.path, memorySize(e.source, in))
}

// memorySize is the tightest of the bounds that are set, or 0 if none is.
func memorySize(source *v1.EmptyDirVolumeSource, in Input) int64 {
	bounds := []int64{in.MemoryLimit, in.Allocatable.Memory().Value()}
	if source.SizeLimit != nil {
		bounds = append(bounds, source.SizeLimit.Value())
	}
	if bounds = slices.DeleteFunc(bounds, func(b int64) bool { return b <= 0 }); len(bounds) == 0 {
		return 0
	}
	return slices.Min(bounds)
}

// hugePageSize picks the page size that the medium names, or else the only one
// that the pod asks for.
func hugePageSize(medium v1.StorageMedium, pod *v1.Pod) (int64, error) {
	var lists []v1.ResourceList
	if r := pod.Spec.Resources; r != nil {
		lists = append(lists, r.Requests, r.Limits)
	}
	for c := range podutil.Containers(pod) {
		lists = append(lists, c.Resources.Requests, c.Resources.Limits)
	}
	var asked []int64
	for _, list := range lists {
		for name := range list {
			if size := sizeAfter(string(name), v1.ResourceHugePagesPrefix); size > 0 && !slices.Contains(asked, size) {
				asked = append(asked, size)
			}
		}
	}
	size := sizeAfter(string(medium), string(v1.StorageMediumHugePagesPrefix))
	switch {
	case slices.Contains(asked, size):
		return size, nil
	case medium != v1.StorageMediumHugePages || len(asked) == 0:
		return 0, fmt.Errorf("medium %s needs a request for such huge pages", medium)
	case len(asked) > 1:
		return 0, fmt.Errorf("medium %s must name a size, as in HugePages-2Mi, because the pod requests several", medium)
	}
	return asked[0], nil
}

func sizeAfter(s, prefix string) int64 {
	rest, found := strings.CutPrefix(s, prefix)
	if size, err := resource.ParseQuantity(rest); found && err == nil {
		return size.Value()
	}
	return 0
}
