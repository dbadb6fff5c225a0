package volume

import (
	"errors"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
)

func TestRemovalNeverFollowsAMountOrALink(t *testing.T) {
	n := newNode(t)
	data := n.dir + "/data" // on the pods' own file system, where a device number tells nothing
	n.write(data+"/file", "kept")
	n.write(n.dir+"/disk/file", "kept")
	n.must(os.Mkdir(data+"/disk", 0o755))
	pod := newPod("p", "name: disk, emptyDir: {}", ramVolume, "name: host, hostPath: {path: "+data+"}")
	addMount(pod, "name: host, mountPath: /sub, subPath: .")
	n.sync(pod)
	n.mounts(pod)
	for _, vol := range n.List(pod)[:2] {
		n.bind(data, vol.Path+"/deep/with space")
		n.bind(data, vol.Path+"/deep/with space")
		n.write(vol.Path+"/file", "")
		n.must(bind(data+"/file", vol.Path+"/file"))
		n.must(os.Symlink(data, vol.Path+"/link"))
	}
	n.must(bind(n.dir+"/disk", data+"/disk")) // this shows in each of those binds too

	n.restart()
	n.remove(pod)
	n.wantFile(data+"/file", "kept")
	n.wantFile(data+"/disk/file", "kept")
	n.remove(pod)
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	for _, point := range []string{"volumes/kubernetes.io~csi/pv/mount", "volumeDevices/kubernetes.io~csi/pv", "containers/stray"} {
		n := newNode(t)
		n.write(n.dir+"/data/file", "kept")
		pod := newPod("p", ramVolume)
		own := n.sync(pod)
		point = n.opts.Layout.Pod("p") + "/" + point
		n.bind(n.dir+"/data", point)
		if err := n.RemovePodDir(t.Context(), "p"); !errors.Is(err, ErrForeign) {
			t.Errorf("%s: got %v, want ErrForeign", point, err)
		}
		n.wantFile(point+"/file", "kept")
		if exists(own) {
			t.Errorf("%s has kept the pod's own volume too", point)
		}
	}
}

func TestRemovesVeryDeepAndVeryWideDirs(t *testing.T) {
	n := newNode(t)
	pod := newPod("p", "name: v, emptyDir: {}")
	dir := n.sync(pod)
	for i := range 2*batch + 1 {
		n.write(dir+"/wide/"+strconv.Itoa(i), "")
	}
	fd, err := unix.Open(dir, unix.O_PATH, 0)
	for range unix.PathMax {
		n.must(errors.Join(err, unix.Mkdirat(fd, "d", 0o755)))
		parent := fd
		fd, err = unix.Openat(parent, "d", unix.O_PATH, 0)
		n.must(unix.Close(parent))
	}
	n.must(unix.Close(fd))
	n.remove(pod)
}

func TestNamesStayInTheirDir(t *testing.T) {
	n := newNode(t)
	other := n.sync(newPod("other", "name: v, emptyDir: {}"))
	for _, name := range []string{"", ".", "..", "../pods/other"} {
		const want = "cannot be a directory's name"
		wantError(t, n.RemovePodDir(t.Context(), types.UID(name)), want)
		_, err := n.trySync(newPod("p", "name: '"+name+"', emptyDir: {}"))
		wantError(t, err, want)
		pod := newPod("p")
		pod.Spec.Containers[0].Name = name
		_, err = n.tryMounts(pod)
		wantError(t, err, want)
	}
	n.wantStat(other, "777 0:0")
}

func TestPrepareSharesTheRootOnce(t *testing.T) {
	n := newNode(t)
	root := n.opts.Layout.Root
	if isMounted(root) {
		t.Fatal("a root on a shared mount got a mount of its own")
	}
	n.must(unix.Mount("", n.dir, "", unix.MS_PRIVATE, ""))
	pod := newPod("p", ramVolume)
	dir := n.sync(pod)
	n.write(dir+"/file", "kept")
	n.must(n.Prepare())
	mounts := n.mounted()
	n.must(n.Prepare())
	if !isMounted(root) || len(n.mounted()) != len(mounts) {
		t.Errorf("the mounts were %q, and are %q", mounts, n.mounted())
	}
	n.wantFile(dir+"/file", "kept")
}
