// Package paths names the files and directories that a node keeps for its pods.
// They are the kubelet's, because log shippers and monitoring tools read them
// and either agent must be able to take over the other's pods.
package paths

import (
	"path/filepath"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
)

// Layout holds the three roots that every other path hangs from.
type Layout struct {
	Root          string // usually /var/lib/kubelet
	PodLogs       string // usually /var/log/pods
	ContainerLogs string // usually /var/log/containers
}

// Own is the directory for what only resizelet reads.
func (l Layout) Own() string { return filepath.Join(l.Root, "resizelet") }

// Pods holds one directory per pod, named by its UID.
func (l Layout) Pods() string { return filepath.Join(l.Root, "pods") }

func (l Layout) Pod(uid types.UID) string { return filepath.Join(l.Pods(), string(uid)) }

// MaxName is the most bytes that the name of a file can have.
const MaxName = 255

// PodLogDir holds one directory of logs per container. A pod's name that would not
// fit is cut short; the UID keeps the directory apart from any other.
func (l Layout) PodLogDir(namespace, name string, uid types.UID) string {
	before, after := namespace+"_", "_"+string(uid)
	fits := max(MaxName-len(before)-len(after), 0)
	return filepath.Join(l.PodLogs, before+name[:min(len(name), fits)]+after)
}

// LogFile is the log of one run of a container, relative to PodLogDir.
func LogFile(container string, attempt uint32) string {
	return filepath.Join(container, strconv.FormatUint(uint64(attempt), 10)+".log")
}

// Plugins holds the plugins' own sockets, and the volumes that pods share.
func (l Layout) Plugins() string { return filepath.Join(l.Root, "plugins") }

// PluginRegistry is where a plugin puts a socket to be registered.
func (l Layout) PluginRegistry() string { return filepath.Join(l.Root, "plugins_registry") }
