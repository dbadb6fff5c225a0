package volume

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/storage/ephemeral"
)

// bindingsPlugin holds the one thing that the kubelet's folders do not say: which
// volume a claim is bound to. The kubelet ignores it, and removes it with the pod.
const bindingsPlugin = "resizelet~claim"

// claim finds the persistent volume behind a claim, and leaves the rest to the
// driver for that volume's kind.
type claim struct {
	opts Options
	dir  podDir
	pod  *v1.Pod
	vol  *v1.Volume
}

// binding is what is kept of a persistent volume. It cannot change while a pod
// uses the claim, so the apiserver is asked once.
type binding struct {
	Name         string                    `json:"name"`
	Source       v1.PersistentVolumeSource `json:"source"`
	MountOptions []string                  `json:"mountOptions,omitempty"`
}

func claimName(pod *v1.Pod, vol *v1.Volume) string {
	switch {
	case vol.PersistentVolumeClaim != nil:
		return vol.PersistentVolumeClaim.ClaimName
	case vol.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, vol)
	}
	return ""
}

func (c claim) readOnly() bool {
	return c.vol.PersistentVolumeClaim != nil && c.vol.PersistentVolumeClaim.ReadOnly
}

func (c claim) driverFor(b binding) (driver, error) {
	if err := checkName(b.Name); err != nil {
		return nil, err
	}
	switch {
	case b.Source.HostPath != nil:
		return hostPath{b.Name, b.Source.HostPath}, nil
	case b.Source.Local != nil:
		return local{c.dir, b, c.readOnly()}, nil
	}
	return nil, &UnsupportedError{fmt.Sprintf("spec.%s of PersistentVolume %q", chosen(b.Source), b.Name)}
}

func (c claim) recordPath() string { return c.dir.join(pluginsFolder, bindingsPlugin, c.vol.Name) }

// recorded takes a damaged record for none.
func (c claim) recorded() (driver, error) {
	var b binding
	if data, err := os.ReadFile(c.recordPath()); err != nil || json.Unmarshal(data, &b) != nil {
		return nil, errNotSetUp
	}
	return c.driverFor(b)
}

func (c claim) locate() (site, error) {
	d, err := c.recorded()
	if err != nil {
		return site{}, err
	}
	s, err := d.locate()
	s.readOnly = c.readOnly()
	return s, err
}

func (c claim) sync(ctx context.Context, in Input) (Result, error) {
	if d, err := c.recorded(); err == nil {
		return d.sync(ctx, in)
	}
	b, err := c.resolve(ctx)
	if err != nil {
		return Result{}, err
	}
	d, err := c.driverFor(b)
	if err != nil {
		return Result{}, err
	}
	data, err := json.Marshal(b)
	if err != nil {
		return Result{}, err
	}
	if err := os.MkdirAll(filepath.Dir(c.recordPath()), folderMode); err != nil {
		return Result{}, err
	}
	if err := os.WriteFile(c.recordPath(), data, 0o600); err != nil {
		return Result{}, err
	}
	return d.sync(ctx, in)
}

func (c claim) resolve(ctx context.Context) (binding, error) {
	pvc, err := c.opts.Objects.Claim(ctx, c.pod.Namespace, claimName(c.pod, c.vol))
	if err != nil {
		return binding{}, err
	}
	if c.vol.Ephemeral != nil {
		if err := ephemeral.VolumeIsForPod(c.pod, pvc); err != nil {
			return binding{}, err
		}
	}
	// A pod that the kubelet has started keeps its claim, which waits for it.
	if pvc.DeletionTimestamp != nil && !exists(c.dir.join(containersFolder)) {
		return binding{}, fmt.Errorf("claim %q is being deleted", pvc.Name)
	}
	if pvc.Status.Phase != v1.ClaimBound || pvc.Spec.VolumeName == "" {
		return binding{}, fmt.Errorf("claim %q is not bound", pvc.Name)
	}
	pv, err := c.opts.Objects.PersistentVolume(ctx, pvc.Spec.VolumeName)
	if err != nil {
		return binding{}, err
	}
	if pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != pvc.UID {
		return binding{}, fmt.Errorf("PersistentVolume %q is not bound to claim %q", pv.Name, pvc.Name)
	}
	if mode := pv.Spec.VolumeMode; mode != nil && *mode != v1.PersistentVolumeFilesystem {
		return binding{}, &UnsupportedError{fmt.Sprintf("spec.volumeMode %s of PersistentVolume %q", *mode, pv.Name)}
	}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.opts.NodeName, Labels: c.opts.NodeLabels()}}
		matches, err := corev1.MatchNodeSelectorTerms(node, affinity.Required)
		if err != nil {
			return binding{}, fmt.Errorf("the node affinity of PersistentVolume %q: %w", pv.Name, err)
		}
		if !matches {
			return binding{}, fmt.Errorf("the node affinity of PersistentVolume %q excludes this node", pv.Name)
		}
	}
	return binding{pv.Name, pv.Spec.PersistentVolumeSource, pv.Spec.MountOptions}, nil
}

// local is a folder of the host, bind-mounted into the pod's own.
type local struct {
	dir podDir
	binding
	readOnly bool
}

func (l local) path() string { return l.dir.volume(Local, l.Name) }

// unfinished is a file that exists while set-up runs. It marks that, and not the
// end, so that a mount of the kubelet's counts as done.
func (l local) unfinished() string {
	return l.dir.join(pluginsFolder, bindingsPlugin, l.Name+"~unfinished")
}

func (l local) locate() (site, error) {
	if !isMounted(l.path()) || exists(l.unfinished()) {
		return site{}, errNotSetUp
	}
	return site{kind: Local, path: l.path(), name: l.Name}, nil
}

func (l local) sync(ctx context.Context, in Input) (Result, error) {
	_, err := l.locate()
	if err != nil {
		err = l.setUp(ctx, in.Pod)
	}
	return Result{Ready: err == nil}, err
}

func (l local) setUp(ctx context.Context, pod *v1.Pod) error {
	source := l.Source.Local.Path
	if err := checkHostPath(source); err != nil {
		return err
	}
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return err
	case info.Mode().Type() == fs.ModeDevice:
		return &UnsupportedError{fmt.Sprintf("a block device as spec.local.path of PersistentVolume %q", l.Name)}
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory", source)
	}
	if err := touch(l.unfinished(), 0o600); err != nil {
		return err
	}
	if err := os.MkdirAll(l.path(), folderMode); err != nil {
		return err
	}
	if !isMounted(l.path()) {
		if err := bind(source, l.path()); err != nil {
			return err
		}
	}
	options := l.MountOptions
	if l.readOnly {
		options = append(slices.Clone(options), "ro")
	}
	if err := restrict(l.path(), options); err != nil {
		return err
	}
	if !slices.Contains(options, "ro") && l.needsGroup(pod, info) {
		if err := giveToGroup(ctx, l.path(), fsGroup(pod)); err != nil {
			return err
		}
	}
	return os.Remove(l.unfinished())
}

func (l local) needsGroup(pod *v1.Pod, root fs.FileInfo) bool {
	gid := fsGroup(pod)
	if gid == noID {
		return false
	}
	policy := pod.Spec.SecurityContext.FSGroupChangePolicy
	if policy != nil && *policy == v1.FSGroupChangeOnRootMismatch && belongsTo(root, gid) {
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
		return other != l.dir && isMounted(other.volume(Local, l.Name))
	})
}
