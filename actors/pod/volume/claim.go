package volume

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/csi"
)

// bindingsPlugin holds the one thing that the kubelet's directories do not say: which
// volume a claim is bound to. The kubelet ignores it, and removes it with the pod.
const bindingsPlugin = "resizelet~claim"

// gidAnnotation names a group that every pod which uses a persistent volume joins.
const gidAnnotation = "pv.beta.kubernetes.io/gid"

// claim finds the persistent volume behind a claim, and leaves the rest to the
// driver for that volume's kind.
type claim struct{ spec }

func openClaim(s spec) (instance, error) { return claim{s}, nil }

// binding is what is kept of a persistent volume. It cannot change while a pod
// uses the claim, so the apiserver is asked once.
type binding struct {
	Name         string                          `json:"name"`
	Source       v1.PersistentVolumeSource       `json:"source"`
	MountOptions []string                        `json:"mountOptions,omitempty"`
	GID          *int64                          `json:"gid,omitempty"`
	Block        bool                            `json:"block,omitempty"`
	AccessModes  []v1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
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

func (s spec) readOnly() bool {
	return s.vol.PersistentVolumeClaim != nil && s.vol.PersistentVolumeClaim.ReadOnly
}

func (c claim) open(b binding) (instance, error) {
	if err := checkName(b.Name); err != nil {
		return nil, err
	}
	d, ok := driverFor(chosen(b.Source))
	if !ok {
		return nil, &UnsupportedError{fmt.Sprintf("spec.%s of PersistentVolume %q", chosen(b.Source), b.Name)}
	}
	if b.Block && deviceTearDowns[d.Plugin] == nil {
		return nil, &UnsupportedError{fmt.Sprintf("spec.volumeMode Block of PersistentVolume %q", b.Name)}
	}
	s := c.spec
	s.pv, s.name, s.plugin = &b, b.Name, d.Plugin
	return d.open(s)
}

func (c claim) recordPath() string { return c.dir.join(pluginsDir, bindingsPlugin, c.vol.Name) }

// readRecord takes a damaged record for none.
func (c claim) readRecord() (b binding, found bool) {
	data, err := os.ReadFile(c.recordPath())
	found = err == nil && json.Unmarshal(data, &b) == nil
	return b, found
}

func (c claim) recorded() (instance, error) {
	b, found := c.readRecord()
	if !found {
		return nil, errNotSetUp
	}
	return c.open(b)
}

// SupplementalGroups returns the groups that the pod's persistent volumes give
// it beside those in its spec, after a Sync that was Ready.
func (m *Manager) SupplementalGroups(pod *v1.Pod) (gids []int64) {
	var asked []int64
	if sc := pod.Spec.SecurityContext; sc != nil {
		asked = sc.SupplementalGroups
	}
	for _, vol := range used(pod) {
		d, _ := m.open(pod, vol) // Sync has reported the error
		if c, ok := d.(claim); ok {
			if b, found := c.readRecord(); found && b.GID != nil && !slices.Contains(asked, *b.GID) {
				gids = append(gids, *b.GID)
			}
		}
	}
	slices.Sort(gids)
	return slices.Compact(gids)
}

// gidOf passes over a value that is no group ID, as the kubelet does.
func gidOf(pv *v1.PersistentVolume) *int64 {
	if gid, err := strconv.ParseInt(pv.Annotations[gidAnnotation], 10, 64); err == nil && gid >= 0 && gid < math.MaxUint32 {
		return &gid
	}
	return nil
}

func (c claim) locate() (location, error) {
	d, err := c.recorded()
	if err != nil {
		return location{}, err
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
	d, err := c.open(b)
	if err != nil {
		return Result{}, err
	}
	data, err := json.Marshal(b)
	if err != nil {
		return Result{}, err
	}
	if err := os.MkdirAll(filepath.Dir(c.recordPath()), dirMode); err != nil {
		return Result{}, err
	}
	if err := os.WriteFile(c.recordPath(), data, 0o600); err != nil {
		return Result{}, err
	}
	return d.sync(ctx, in)
}

func (c claim) resolve(ctx context.Context) (binding, error) {
	pvc, err := c.opts.Objects.PersistentVolumeClaim(ctx, c.pod.Namespace, claimName(c.pod, c.vol))
	if err != nil {
		return binding{}, err
	}
	if c.vol.Ephemeral != nil {
		if err := ephemeral.VolumeIsForPod(c.pod, pvc); err != nil {
			return binding{}, err
		}
	}
	// A pod that the kubelet has started keeps its claim, which waits for it.
	if pvc.DeletionTimestamp != nil && !exists(c.dir.join(containersDir)) {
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
	mode := ptr.Deref(pv.Spec.VolumeMode, v1.PersistentVolumeFilesystem)
	if mode != v1.PersistentVolumeFilesystem && mode != v1.PersistentVolumeBlock {
		return binding{}, &UnsupportedError{fmt.Sprintf("spec.volumeMode %s of PersistentVolume %q", mode, pv.Name)}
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
	if pv, err = csi.Migrate(pv); err != nil {
		return binding{}, err
	}
	return binding{
		Name: pv.Name, Source: pv.Spec.PersistentVolumeSource, MountOptions: pv.Spec.MountOptions, GID: gidOf(pv),
		Block: mode == v1.PersistentVolumeBlock, AccessModes: pv.Spec.AccessModes,
	}, nil
}
