package csi_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

// bound makes a PersistentVolume that no driver knows, and a claim for it.
func (e *env) bound(claim string, source v1.PersistentVolumeSource, edits ...func(*v1.PersistentVolumeSpec)) *loopcsi.Volume {
	e.t.Helper()
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: e.Namespace + "-" + claim}, Spec: v1.PersistentVolumeSpec{
		PersistentVolumeSource: source,
		Capacity:               v1.ResourceList{v1.ResourceStorage: resource.MustParse(loopcsi.Size)},
		AccessModes:            []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
		ClaimRef:               &v1.ObjectReference{Namespace: e.Namespace, Name: claim},
		NodeAffinity:           affinity(v1.LabelHostname, cluster.NodeName),
	}}
	for _, edit := range edits {
		edit(&pv.Spec)
	}
	pv, err := e.Admin.CoreV1().PersistentVolumes().Create(e.Ctx, pv, metav1.CreateOptions{})
	e.Must(err)
	loopcsi.Bind(e.Env, pv)
	return &loopcsi.Volume{Claim: claim, PV: pv}
}

func affinity(label, value string) *v1.VolumeNodeAffinity {
	return &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: label, Operator: v1.NodeSelectorOpIn, Values: []string{value}}},
	}}}}
}

// localDisk is a local volume on an empty device, which it names by a link as /dev/disk/by-id does.
func (e *env) localDisk(claim string, edits ...func(*v1.PersistentVolumeSpec)) *loopcsi.Volume {
	e.t.Helper()
	link := filepath.Join(loop.Dir, e.Namespace+"-"+claim)
	e.Must(errors.Join(os.MkdirAll(loop.Dir, 0o755), os.WriteFile(link+".img", nil, 0o600), os.Truncate(link+".img", 320<<20)))
	device, err := loop.Attach(link + ".img")
	e.Must(err)
	e.Must(os.Symlink(string(device), link))
	return e.bound(claim, v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: link}}, edits...)
}

// awaitFree waits until nothing on the machine has the device mounted or held.
func (e *env) awaitFree(v *loopcsi.Volume) {
	e.t.Helper()
	e.Eventually("the device of "+v.Claim+" to be free", func() error {
		fd, err := unix.Open(v.PV.Spec.Local.Path, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		holders := loop.Device(v.PV.Spec.Local.Path).Holders()
		return errors.Join(unix.Close(fd), want(len(holders) == 0, "%q hold it", holders))
	})
}

func TestLocalDevices(t *testing.T) {
	t.Parallel()
	e := withDriver(t, nil)
	plain, disk := e.localDisk("plain"), e.localDisk("disk", loopcsi.Raw)
	tuned := e.localDisk("tuned", func(pv *v1.PersistentVolumeSpec) {
		pv.Local.FSType, pv.MountOptions = new("xfs"), []string{"noatime", "largeio"}
	})
	writer := e.run(withGroup(addSubPath(newPod("writer", plain, tuned, disk), "plain", "db"), 2000))
	e.expect(writer, "echo rows >/db/table; echo blocks | dd of=/disk conv=fsync 2>/dev/null; stat -c %a:%g /plain /tuned; blockdev --getsize64 /disk",
		fmt.Sprint("2775:2000 2775:2000 ", 320<<20))
	e.expect(writer, `grep -o ' /plain ext4' /proc/mounts; grep ' /tuned xfs' /proc/mounts | grep -o 'noatime\|largeio'`, "/plain ext4 noatime largeio")

	reader := newPod("reader", plain, disk)
	reader.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true
	reader = e.run(reader)
	e.Delete(writer)
	e.awaitFree(tuned)
	e.expect(reader, "cat /plain/db/table; head -n1 /disk; touch /plain/new 2>&1 | grep -o Read-only", "rows blocks Read-only")
	e.Delete(reader)
	e.awaitFree(plain)
	e.awaitFree(disk)
	e.expect(e.run(newPod("heir", plain)), "cat /plain/db/table", "rows")
}

func TestLocalDevicesThatMustNotBeFormatted(t *testing.T) {
	t.Parallel()
	e := withDriver(t, nil)
	partitioned, swap, empty := make([]byte, 4096), make([]byte, 4096), make([]byte, 4096)
	copy(partitioned[446:], []byte{0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8, 0, 0})
	copy(partitioned[510:], []byte{0x55, 0xaa})
	copy(swap[1024:], []byte{1, 0, 0, 0, 9, 0, 0, 0})
	copy(swap[4086:], "SWAPSPACE2")
	for name, test := range map[string]struct {
		start   []byte
		options []string
	}{"partitioned": {partitioned, nil}, "swap": {swap, nil}, "read-only": {empty, []string{"ro"}}} {
		data := e.localDisk(name, func(pv *v1.PersistentVolumeSpec) { pv.MountOptions = test.options })
		e.Must(os.WriteFile(data.PV.Spec.Local.Path, test.start, 0))
		pod := e.create(newPod(name, data))
		t.Log(e.WaitEvent(pod, "FailedMount").Message)
		e.Delete(pod)

		device, err := os.Open(data.PV.Spec.Local.Path)
		e.Must(err)
		start := make([]byte, len(test.start))
		_, err = device.Read(start)
		e.Must(errors.Join(err, device.Close()))
		e.same("the start of the device "+name, test.start, start)
	}
}
