package csi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/pod/volume/block"
)

const (
	// Plugin is the kubelet's directory for CSI, under a pod's volumes and volumeDevices.
	Plugin = "kubernetes.io~csi"
	// MountDir is the mount point in a volume's directory there.
	MountDir = "mount"

	stagingMountDir = "globalmount"
	recordFile      = "vol_data.json"
	dirMode         = 0o750
)

// dirs names the kubelet's directories for CSI.
type dirs struct{ paths.Layout }

func (d dirs) shared(parts ...string) string {
	return filepath.Join(d.Plugins(), "kubernetes.io", "csi", filepath.Join(parts...))
}

func (d dirs) devices(parts ...string) string {
	return d.shared("volumeDevices", filepath.Join(parts...))
}

// publication holds the record and the mount point of a file system in a pod.
func (d dirs) publication(key Key) string {
	return filepath.Join(d.Pod(key.Pod), "volumes", Plugin, key.Name)
}

// staging holds the record and the mount point of a staged file system.
func (d dirs) staging(id plan.VolumeID) string { return d.shared(id.StagingDir()) }

// deviceData holds the one record of a raw block device.
func (d dirs) deviceData(name string) string { return d.devices(name, "data") }

func (d dirs) deviceStaging(name string) string { return d.devices("staging", name) }

func (d dirs) deviceTarget(key Key) string { return d.devices("publish", key.Name, string(key.Pod)) }

func (d dirs) mapping(key Key) block.Mapping {
	return block.Mapping{Bind: d.devices(key.Name, "dev", string(key.Pod)), Link: filepath.Join(d.Pod(key.Pod), "volumeDevices", Plugin, key.Name)}
}

// volumeRecord is the kubelet's vol_data.json: all that undoing a call needs.
type volumeRecord struct {
	AttachmentID string                        `json:"attachmentID,omitempty"`
	Driver       string                        `json:"driverName"`
	NodeName     string                        `json:"nodeName,omitempty"`
	Label        string                        `json:"seLinuxMountContext,omitempty"`
	Name         string                        `json:"specVolID,omitempty"`
	Handle       string                        `json:"volumeHandle"`
	Mode         storagev1.VolumeLifecycleMode `json:"volumeLifecycleMode,omitempty"`
}

func (r volumeRecord) id() plan.VolumeID { return plan.VolumeID{Driver: r.Driver, Handle: r.Handle} }

// readRecord returns the zero value for one that is missing or damaged.
func readRecord(dir string) (r volumeRecord) {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil || json.Unmarshal(data, &r) != nil || checkDriverName(r.Driver) != nil || r.Handle == "" {
		return volumeRecord{}
	}
	return r
}

// write replaces the record whole, and syncs it. The temporary file lies in scratch,
// since one that a crash left beside the record would keep the kubelet from removing dir.
func (r volumeRecord) write(dir, scratch string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path, data := filepath.Join(dir, recordFile), append(data, '\n')
	if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, data) {
		return nil
	}
	if err := os.MkdirAll(dir, dirMode); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(scratch))
}

// makeMountPoint does not look at one that exists: its file system may hang.
func makeMountPoint(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	if err := os.Mkdir(path, dirMode); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// remove removes files and empty directories, in order, up to the first that is a
// mount point or holds anything. Nothing here removes a tree.
func remove(paths ...string) error {
	for _, path := range paths {
		switch err := os.Remove(path); {
		case errors.Is(err, unix.EBUSY):
			return fmt.Errorf("%s is still mounted", path)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	return nil
}

// removeRecord removes dir with it, unless a driver has left files of its own there.
func removeRecord(dir string) error {
	if err := remove(filepath.Join(dir, recordFile), dir); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

// removeMountDir removes the record only once the mount point has gone.
func removeMountDir(mountPoint string) error {
	if err := remove(mountPoint); err != nil {
		return err
	}
	return removeRecord(filepath.Dir(mountPoint))
}

func (d dirs) removeDevice(name string) error {
	staging := d.deviceStaging(name)
	// Drivers make a file there to mount the device on, and the kubelet removes it for them.
	if errors.Is(remove(staging), unix.ENOTEMPTY) {
		entries, _ := os.ReadDir(staging)
		for _, e := range entries {
			_ = remove(filepath.Join(staging, e.Name())) // one that stays fails the next removal
		}
	}
	if err := remove(staging, d.devices("publish", name), d.devices(name, "dev")); err != nil {
		return err
	}
	if err := removeRecord(d.deviceData(name)); err != nil {
		return err
	}
	_ = os.Remove(d.devices(name)) // for a volume named "staging" or "publish", it is every volume's
	return nil
}
