// Package cgroup owns the node's pod cgroups, at the kubelet's paths, on cgroup
// v1 and v2 and under either driver. It also knows how to lower a memory limit
// without killing anything: see Group.LowerMemory.
//
// containerd/cgroups creates, removes and measures cgroups. What it lacks goes
// through the few file operations in files.go.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const mountPoint = "/sys/fs/cgroup"

// Driver says who manages the cgroups. It must be the runtime's.
type Driver string

// The drivers, as the kubelet's configuration spells them.
const (
	Cgroupfs Driver = "cgroupfs"
	Systemd  Driver = "systemd"
)

type Options struct {
	Driver   Driver
	Root     string // the kubelet's cgroupRoot; "/" if empty
	StateDir string // where shrinks under way are noted for Recover
}

// Tree is the kubepods hierarchy. It and its cgroups are safe for concurrent use.
type Tree struct {
	brakes      brakeTable
	unified     bool                // v2 alone; a hybrid host counts as v1
	subsystems  []cgroup1.Subsystem // v1: those mounted
	controllers []string            // v2: those on offer
	bus         *systemdBus         // nil under cgroupfs
	root        []string
	stateDir    string
	locks       namedLocks
}

// Open looks at how the host mounts its cgroups. It changes nothing.
func Open(o Options) (*Tree, error) {
	if o.StateDir == "" {
		return nil, errors.New("open cgroups: no state directory given")
	}
	t := &Tree{
		unified:  cgroups.Mode() == cgroups.Unified,
		root:     strings.FieldsFunc(path.Clean("/"+o.Root), func(r rune) bool { return r == '/' }),
		stateDir: o.StateDir,
	}
	switch o.Driver {
	case Cgroupfs:
	case Systemd:
		if _, err := os.Stat("/run/systemd/system"); err != nil {
			return nil, fmt.Errorf("the cgroup driver is systemd, but systemd does not run this machine: %w", err)
		}
		t.bus = new(systemdBus)
	default:
		return nil, fmt.Errorf("cgroup driver %q: want %s or %s", o.Driver, Cgroupfs, Systemd)
	}
	available, err := t.findControllers()
	if err != nil {
		return nil, fmt.Errorf("find the cgroup controllers under %s: %w", mountPoint, err)
	}
	for _, c := range []controller{cpu, memory} {
		if !slices.Contains(available, string(c)) {
			return nil, fmt.Errorf("the %s cgroup controller is not available under %s; enable it on the kernel's command line", c, mountPoint)
		}
	}
	return t, nil
}

func (t *Tree) findControllers() (names []string, err error) {
	if t.unified {
		text, err := readFile(filepath.Join(mountPoint, "cgroup.controllers"))
		t.controllers = strings.Fields(text)
		return t.controllers, err
	}
	t.subsystems, err = cgroup1.Default()
	for _, s := range t.subsystems {
		names = append(names, string(s.Name()))
	}
	return names, err
}

// Close drops the connection to systemd, if there is one. The cgroups stay.
func (t *Tree) Close() {
	if t.bus != nil {
		t.bus.close()
	}
}

// Unified reports whether the host runs cgroup v2.
func (t *Tree) Unified() bool { return t.unified }

// UnderSystemd reports whether systemd keeps a copy of the cgroups' values.
func (t *Tree) UnderSystemd() bool { return t.bus != nil }

// WritesContainers reports whether a container's limits can be raised ahead of
// the runtime. Not on v1 under systemd: its copy would undo the raise at a reload,
// and updating that copy rewrites the device rules, which takes runc's freeze.
func (t *Tree) WritesContainers() bool { return t.unified || t.bus == nil }

// Node is the root of the hierarchy: the whole machine. It is only for reading.
func (t *Tree) Node() Cgroup { return Cgroup{tree: t, path: "/", level: nodeLevel} }

// Kubepods is the cgroup that holds every pod.
func (t *Tree) Kubepods() Cgroup { return t.qosCgroup(v1.PodQOSGuaranteed) }

// qosCgroup is the parent of a class's pods. Guaranteed ones sit right in kubepods.
func (t *Tree) qosCgroup(qos v1.PodQOSClass) Cgroup {
	g := Cgroup{tree: t, path: "/"}
	for _, name := range t.root {
		g = g.child(name, qosLevel)
	}
	g = g.child("kubepods", qosLevel)
	switch qos {
	case v1.PodQOSBurstable:
		return g.child("burstable", qosLevel)
	case v1.PodQOSBestEffort:
		return g.child("besteffort", qosLevel)
	}
	return g
}

// child names a cgroup beneath g. A slice's name repeats its ancestors', joined
// by dashes, so a dash in one of the parts turns into an underscore.
func (g Cgroup) child(name string, l level) Cgroup {
	if g.tree.bus != nil {
		name = strings.ReplaceAll(name, "-", "_") + ".slice"
		if g.path != "/" {
			name = strings.TrimSuffix(path.Base(g.path), ".slice") + "-" + name
		}
	}
	return Cgroup{tree: g.tree, path: path.Join(g.path, name), level: l}
}

// Pod names a pod's cgroup, whether or not it exists.
func (t *Tree) Pod(uid types.UID, qos v1.PodQOSClass) Cgroup {
	return t.qosCgroup(qos).child("pod"+url.PathEscape(string(uid)), podLevel)
}

// PodCgroup is a pod's cgroup as found on the host.
type PodCgroup struct {
	UID    types.UID
	QoS    v1.PodQOSClass
	Cgroup Cgroup
}

// Pods lists the pod cgroups that exist, on v1 under any controller.
func (t *Tree) Pods() ([]PodCgroup, error) {
	var pods []PodCgroup
	for _, qos := range []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort} {
		seen := map[types.UID]bool{}
		for _, dir := range t.qosCgroup(qos).dirs() {
			entries, err := os.ReadDir(dir)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("list pod cgroups: %w", err)
			}
			for _, e := range entries {
				if uid, ok := t.podUID(qos, e.Name()); ok && e.IsDir() && !seen[uid] {
					seen[uid] = true
					pods = append(pods, PodCgroup{UID: uid, QoS: qos, Cgroup: t.Pod(uid, qos)})
				}
			}
		}
	}
	return pods, nil
}

// podUID is the inverse of Pod, for the name of a directory in a QoS cgroup.
func (t *Tree) podUID(qos v1.PodQOSClass, base string) (types.UID, bool) {
	name := base
	if t.bus != nil {
		name = strings.TrimSuffix(name[strings.LastIndex(name, "-")+1:], ".slice")
		name = strings.ReplaceAll(name, "_", "-")
	}
	uid := types.UID(strings.TrimPrefix(name, "pod"))
	return uid, uid != "" && path.Base(t.Pod(uid, qos).path) == base
}

// Container finds the cgroup of a running container or sandbox. There is none
// once it has exited, nor under a runtime that keeps it in a virtual machine.
func (t *Tree) Container(pod Cgroup, id string) (Cgroup, bool) {
	if id == "" || strings.ContainsAny(id, "/.") {
		return Cgroup{}, false
	}
	for _, name := range []string{id, "cri-containerd-" + id + ".scope"} {
		if g := (Cgroup{tree: t, path: path.Join(pod.path, name), level: containerLevel}); g.exists() {
			return g, true
		}
	}
	return Cgroup{}, false
}
