// Package volume sets up, refreshes, resizes and removes the volumes of pods.
//
// Its whole state is on disk, in the kubelet's directories and formats, so a
// restarted daemon, or either agent after the other, finds live volumes and
// leaves them be. Every call may be cut short at any point and made again.
package volume

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/source/objects"
)

// Objects fetches what volumes are made from.
type Objects interface {
	ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error)
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)
	Token(ctx context.Context, pod *v1.Pod, p *v1.ServiceAccountTokenProjection, inUse string) (objects.Token, error)
	PersistentVolumeClaim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, error)
	PersistentVolume(ctx context.Context, name string) (*v1.PersistentVolume, error)
}

type Options struct {
	Layout       paths.Layout
	Objects      Objects
	Certificates Certificates
	// CSI may be nil if no CSI volume is to be set up.
	CSI CSI
	// SELinux says that it is enabled, and SELinuxMount that the feature gate is.
	SELinux, SELinuxMount bool
	// NodeName and NodeLabels are checked against a persistent volume's node affinity.
	NodeName   string
	NodeLabels func() map[string]string
}

// Manager serves all of a node's pods at once. For one pod, Mounts and List may
// run beside Sync and Resize; otherwise calls run one at a time.
type Manager struct {
	opts Options
}

func New(opts Options) *Manager { return &Manager{opts} }

// Prepare makes the directory for pods, on a shared mount so that mounts can
// propagate to and from containers. Call it once at start.
func (m *Manager) Prepare() error {
	if err := os.MkdirAll(m.opts.Layout.Pods(), dirMode); err != nil {
		return err
	}
	return ensureShared(m.opts.Layout.Root)
}

// Input is what a pod's volumes depend on, beside API objects.
type Input struct {
	Pod         *v1.Pod // with the allocated sizes in its spec
	MemoryLimit int64   // of the pod's cgroup, in bytes; 0 if it has none
	Allocatable v1.ResourceList
}

// Result says where a Sync left the volumes. It is valid beside an error too.
type Result struct {
	// Ready means that containers can start. Beside an error it means that all
	// was set up before, and only a refresh failed.
	Ready bool
	// Again is when a token or a certificate will be due; zero if none will.
	Again time.Time
}

// Sync makes the pod's directory, and sets up or refreshes every volume that one
// of its containers uses. Its error names each volume that failed, and calls for
// another Sync after a back-off.
func (m *Manager) Sync(ctx context.Context, in Input) (Result, error) {
	dir, err := m.podDir(in.Pod.UID)
	if err != nil {
		return Result{}, err
	}
	for _, sub := range []string{volumesDir, pluginsDir} {
		if err := os.MkdirAll(dir.join(sub), dirMode); err != nil {
			return Result{}, err
		}
	}
	volumes := used(in.Pod)
	results, errs := make([]Result, len(volumes)), make([]error, len(volumes))
	var wg sync.WaitGroup
	for i, vol := range volumes {
		wg.Go(func() { results[i], errs[i] = m.syncOne(ctx, in, vol) })
	}
	wg.Wait()
	all := Result{Ready: true}
	for i, r := range results {
		all.Ready = all.Ready && r.Ready
		all.Again = backoff.Earlier(all.Again, r.Again)
		err = join(err, named(volumes[i].Name, errs[i]))
	}
	return all, err
}

func (m *Manager) syncOne(ctx context.Context, in Input, vol *v1.Volume) (_ Result, err error) {
	defer func() { // out of the caller's reach, a panic would take every pod's actor with it
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	d, err := m.open(in.Pod, vol)
	if err != nil {
		return Result{}, err
	}
	return d.sync(ctx, in)
}

// Volume says where one of a pod's volumes is.
type Volume struct {
	Name                  string // in the pod's spec
	Medium                Medium
	Path                  string   // on the host
	PersistentVolumeClaim string   // the name of its PersistentVolumeClaim, if it has one
	Block                 bool     // Path is a link to a raw block device
	CSI                   *csi.Key // nil for other kinds
}

// List returns those of the pod's volumes that are set up.
func (m *Manager) List(pod *v1.Pod) []Volume {
	var list []Volume
	for _, vol := range used(pod) {
		if s, err := m.locate(pod, vol); err == nil {
			list = append(list, Volume{Name: vol.Name, Medium: s.medium, Path: s.path, PersistentVolumeClaim: claimName(pod, vol), Block: s.block, CSI: s.csi})
		}
	}
	return list
}

// used returns the volumes that a container names. The others are never set up,
// so they cannot hold the pod back.
func used(pod *v1.Pod) []*v1.Volume {
	names := map[string]bool{}
	for c := range podutil.Containers(pod) {
		for _, mount := range c.VolumeMounts {
			names[mount.Name] = true
		}
		for _, device := range c.VolumeDevices {
			names[device.Name] = true
		}
		for _, env := range c.Env {
			if env.ValueFrom != nil && env.ValueFrom.FileKeyRef != nil {
				names[env.ValueFrom.FileKeyRef.VolumeName] = true
			}
		}
	}
	var volumes []*v1.Volume
	for i, vol := range pod.Spec.Volumes {
		if names[vol.Name] {
			volumes = append(volumes, &pod.Spec.Volumes[i])
		}
	}
	return volumes
}

func (m *Manager) podDir(uid types.UID) (podDir, error) {
	if err := checkName(string(uid)); err != nil {
		return "", fmt.Errorf("pod UID: %w", err)
	}
	return podDir(m.opts.Layout.Pod(uid)), nil
}

func named(volume string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("volume %q: %w", volume, err)
}

// join is errors.Join on one line, as an event shows it.
func join(a, b error) error {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return fmt.Errorf("%w; %w", a, b)
}
