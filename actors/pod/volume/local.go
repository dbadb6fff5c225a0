package volume

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
)

const localPlugin = "kubernetes.io~local-volume"

// local is a directory of the host, bind-mounted into the pod's own, or a block
// device whose file system is mounted there. Each pod has a mount of its own and
// the kernel shares the file system among them, so the last pod frees the device
// with no count kept.
type local struct{ spec }

func openLocal(s spec) (instance, error) {
	if err := checkHostPath(s.pv.Source.Local.Path); err != nil {
		return nil, err
	}
	if s.block() {
		return localDevice{s}, nil
	}
	return local{s}, nil
}

// unmountLocal also removes the kubelet's node-wide mount of a device. Pods' mounts do
// not depend on it, and a kubelet that comes back makes it again.
func unmountLocal(_ context.Context, path string) error {
	root := filepath.Join(path, "../../../../..") // ROOT/pods/UID/volumes/PLUGIN/VOLUME
	if err := removeMountPoint(filepath.Join(root, pluginsDir, "kubernetes.io/local-volume/mounts", filepath.Base(path))); err != nil {
		return err
	}
	return removeMountPoint(path)
}

// unfinished is a file that exists while set-up runs. It marks that, and not the
// end, so that a mount of the kubelet's counts as done. The volume's name may
// be too long for a suffix.
func (l local) unfinished() string {
	return l.dir.join(pluginsDir, bindingsPlugin, "~unfinished", l.name)
}

func (l local) locate() (location, error) {
	if !isMounted(l.path()) || exists(l.unfinished()) {
		return location{}, errNotSetUp
	}
	return location{medium: Persistent, path: l.path(), name: l.name}, nil
}

func (l local) sync(ctx context.Context, in Input) (Result, error) {
	_, err := l.locate()
	if err != nil {
		err = l.setUp(ctx, in.Pod)
	}
	return Result{Ready: err == nil}, err
}

func (l local) setUp(ctx context.Context, pod *v1.Pod) error {
	source := l.pv.Source.Local.Path
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return err
	case !info.IsDir() && info.Mode().Type() != fs.ModeDevice:
		return fmt.Errorf("%s is not a directory or a block device", source)
	}
	if err := os.MkdirAll(filepath.Dir(l.unfinished()), dirMode); err != nil {
		return err
	}
	if err := touch(l.unfinished(), 0o600); err != nil {
		return err
	}
	if err := os.MkdirAll(l.path(), dirMode); err != nil {
		return err
	}
	if !isMounted(l.path()) {
		if info.IsDir() {
			err = bind(source, l.path())
		} else {
			err = l.mountDevice(ctx, source)
		}
		if err != nil {
			return err
		}
	}
	options := l.pv.MountOptions
	if l.readOnly() {
		options = append(slices.Clone(options), "ro")
	}
	if err := restrict(l.path(), options); err != nil {
		return err
	}
	root, err := os.Stat(l.path())
	if err != nil {
		return err
	}
	if !isReadOnly(l.path()) && l.needsGroup(pod, root) {
		if err := giveToGroup(ctx, l.path(), fsGroup(pod)); err != nil {
			return err
		}
	}
	return os.Remove(l.unfinished())
}

func (l local) needsGroup(pod *v1.Pod, root fs.FileInfo) bool {
	if fsGroup(pod) == noID || rootSuffices(pod, root) {
		return false
	}
	// A pod that is using the volume keeps the group that it was given.
	return root.Mode()&fs.ModeSetgid == 0 || !l.usedByAnother()
}

func (l local) usedByAnother() bool {
	pods := filepath.Dir(string(l.dir))
	entries, _ := os.ReadDir(pods)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		other := podDir(filepath.Join(pods, e.Name()))
		return other != l.dir && isMounted(other.join(volumesDir, l.plugin, l.name))
	})
}
