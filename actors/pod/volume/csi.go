package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi"
)

// CSI makes the calls to CSI drivers. *csi.Actor is one.
type CSI interface {
	Want(csi.Spec)
	Status(csi.Spec) (csi.Status, error)
	Release(ctx context.Context, pod types.UID) error
	Suspend(types.UID)
	Resume(types.UID)
}

// csiVolume never waits for its driver, and does not touch a mount that is set up, so a
// driver that hangs holds up none of the pod's other volumes. The pod is synced again
// when the volume's status changes.
type csiVolume struct {
	spec
	want csi.Spec
}

func openCSI(s spec) (instance, error) {
	var want csi.Spec
	switch {
	case s.pv != nil:
		want = csi.Spec{
			Pod: s.pod, Volume: s.vol.Name, Name: s.pv.Name, Source: s.pv.Source.CSI, Claim: claimName(s.pod, s.vol), Block: s.block(),
			AccessModes: s.pv.AccessModes, MountOptions: s.pv.MountOptions,
		}
		// A pod may name a claim twice, and has it published once.
		same := slices.DeleteFunc(used(s.pod), func(v *v1.Volume) bool { return claimName(s.pod, v) != want.Claim })
		want.ReadOnly = !slices.ContainsFunc(same, func(v *v1.Volume) bool { return !spec{vol: v}.readOnly() })
		if s.opts.SELinux {
			want.Label = mountLabel(s.pod, same, s.opts.SELinuxMount || slices.Contains(want.AccessModes, v1.ReadWriteOncePod))
		}
	case s.vol.CSI != nil:
		want = csi.InlineSpec(s.pod, s.vol)
	default:
		var err error
		if want, err = csi.MigratedSpec(s.pod, s.vol); err != nil {
			return nil, err
		}
	}
	s.name = want.Key().Name
	return csiVolume{s, want}, checkName(s.name)
}

func (c csiVolume) mountPoint() string { return filepath.Join(c.path(), csi.MountDir) }

// mark is a file that is empty from before the volume is published until its fsGroup
// has been applied, since a mount alone does not show that.
func (c csiVolume) mark() string { return c.dir.join(pluginsDir, bindingsPlugin, "~csi", c.name) }

func (c csiVolume) setMark(text string) error {
	if err := os.MkdirAll(filepath.Dir(c.mark()), dirMode); err != nil {
		return err
	}
	return os.WriteFile(c.mark(), []byte(text), 0o600)
}

// ready needs no driver for a volume that was set up before the daemon started. The
// kubelet leaves no mark, but makes no container until its volumes are ready.
func (c csiVolume) ready(status csi.Status) bool {
	if !status.Mounted {
		return false
	}
	if info, err := os.Stat(c.mark()); err == nil {
		return info.Size() > 0
	}
	return exists(c.dir.join(containersDir))
}

func (c csiVolume) locate() (location, error) {
	status, err := c.opts.CSI.Status(c.want)
	if err != nil || !c.ready(status) {
		return location{}, errNotSetUp
	}
	l := location{medium: Persistent, path: c.mountPoint(), name: c.name, readOnly: c.want.ReadOnly, block: c.block(), csi: new(c.want.Key())}
	if l.block {
		l.path = c.devicePath()
	} else {
		l.keepsLabels = c.opts.SELinux && !takesLabels(l.path)
	}
	return l, nil
}

func (c csiVolume) sync(ctx context.Context, _ Input) (result Result, err error) {
	status, err := c.opts.CSI.Status(c.want)
	if err != nil {
		return Result{}, err
	}
	if result.Ready = c.ready(status); !result.Ready {
		if err := c.setMark(""); err != nil {
			return Result{}, err
		}
	}
	c.opts.CSI.Want(c.want)
	if !result.Ready && status.Published {
		if err := c.finish(ctx, status); err != nil {
			return Result{}, err
		}
		result.Ready = true
	}
	status.Mounted = result.Ready
	result.Again, err = status.Problem(time.Now())
	return result, err
}

func (c csiVolume) finish(ctx context.Context, status csi.Status) error {
	if gid := fsGroup(c.pod); gid != noID && status.NeedsGroup && !isReadOnly(c.mountPoint()) {
		root, err := os.Stat(c.mountPoint())
		if err == nil && !rootSuffices(c.pod, root) {
			err = giveToGroup(ctx, c.mountPoint(), gid)
		}
		if err != nil {
			return err
		}
	}
	return c.setMark("ready")
}

// removeUnpublished removes what is left in a pod's directory of a CSI volume that has
// been released: what a crash before its first call, or its driver, has left there.
func removeUnpublished(ctx context.Context, path string) error {
	if err := removeUnlessMounted(filepath.Join(path, csi.MountDir)); err != nil {
		return err
	}
	return removeTree(ctx, path, refuse)
}

func removeUnpublishedDevice(_ context.Context, _ Options, _ types.UID, link string) error {
	return removeUnlessMounted(link)
}

func removeUnlessMounted(path string) error {
	err := unlink(unix.AT_FDCWD, path)
	if errors.Is(err, unix.EBUSY) {
		err = refuse(path)
	}
	if err != nil {
		return fmt.Errorf("removing %s: %w", path, err)
	}
	return nil
}
