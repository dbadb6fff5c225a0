package volume

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/source/objects"
)

const (
	secretVolume  = "name: v, secret: {secretName: app}"
	accountVolume = "name: v, projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: app}}]}"
)

// Versions only go up, so a reader who gets an older one second has seen an update half done.
func TestReadersNeverSeeHalfAnUpdate(t *testing.T) {
	dir := t.TempDir()
	var old files
	update := func(version int) {
		f := file{[]byte(strconv.Itoa(version)), 0o644, noID}
		fresh := files{"a": f, "deep/b": f}
		if err := publish(dir, old, fresh, noID); err != nil {
			t.Error(err)
		}
		old = fresh
	}
	update(0)
	written := 0
	defer meanwhile(func() { written++; update(written) })()
	for newest, reads := 0, 0; newest < 300 && !t.Failed(); reads++ {
		before, _ := os.Readlink(dir + "/..data")
		data, err := os.ReadFile(filepath.Join(dir, []string{"a", "deep/b"}[reads%2]))
		if after, _ := os.Readlink(dir + "/..data"); errors.Is(err, os.ErrNotExist) && before != "" && after != before {
			continue // the kernel was walking into a version as it was retired
		}
		version, parseErr := strconv.Atoi(string(data))
		if parseErr != nil || version < newest {
			t.Fatalf("read %q (%v) after version %d", data, err, newest)
		}
		newest = version
	}
}

func TestUnchangedFilesAreNotWritten(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "value"}
	pod := newPod("p", secretVolume)
	dir := n.sync(pod)
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	n.must(err)
	defer func() { _ = unix.Close(watch) }()
	_, err = unix.InotifyAddWatch(watch, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ATTRIB)
	n.must(err)

	n.restart()
	n.sync(pod)
	if size, _ := unix.Read(watch, make([]byte, 4096)); size > 0 {
		t.Error("a program that watches the volume was woken for nothing")
	}
}

func TestAnInterruptedUpdateIsFinished(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "old"}
	pod := newPod("p", secretVolume)
	dir := n.sync(pod)
	for _, value := range []string{"old", "new"} {
		n.write(dir+"/..2020_01_01_00_00_00.1/key", "half")
		n.must(os.Symlink("..2020_01_01_00_00_00.1", dir+"/..data_tmp"))
		n.must(os.Rename(dir+"/key", dir+"/dropped"))
		n.api.data["app"]["key"] = value
		n.sync(pod)
		n.wantFile(dir+"/key", value)
		if entries, _ := os.ReadDir(dir); len(entries) != 3 {
			t.Errorf("the volume holds %v, want one version, ..data and key", entries)
		}
	}
}

func TestFilesOutlastTheAPIServer(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "value"}
	pod := newPod("p", "name: v, secret: {secretName: app, optional: true}")
	dir := n.sync(pod)
	n.api.fault = func() error { return errAway }
	n.restart()
	if result, err := n.trySync(pod); !result.Ready || !errors.Is(err, errAway) {
		t.Errorf("a running pod got %+v, %v", result, err)
	}
	n.wantFile(dir+"/key", "value")

	newcomer := pod.DeepCopy()
	newcomer.UID = "new"
	if result, err := n.trySync(newcomer); result.Ready || !errors.Is(err, errAway) {
		t.Errorf("a new pod got %+v, %v", result, err)
	}
	if _, err := n.tryMounts(newcomer); !errors.Is(err, errNotSetUp) {
		t.Errorf("Mounts of an unfilled volume gave %v", err)
	}
}

func TestTokenIsReplacedThoughAnotherSourceFails(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"ca.crt": "ca"}
	n.api.token = objects.Token{Value: "first", Due: time.Unix(1000, 0)}
	pod := newPod("p", accountVolume)
	dir := n.sync(pod)

	delete(n.api.data, "app")
	n.api.token = objects.Token{Value: "second", Due: time.Unix(2000, 0)}
	result, err := n.trySync(pod)
	wantError(t, err, `volume "v": object "app" not found`)
	if want := (Result{true, time.Unix(2000, 0)}); result != want || n.api.inUse != "first" {
		t.Errorf("got %+v with %q in use, want %+v", result, n.api.inUse, want)
	}
	n.wantFile(dir+"/token", "second")
	n.wantFile(dir+"/ca.crt", "ca")
}

func TestModesAndOwners(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	for security, want := range map[string][2]string{
		"":                         {"644 0:0", "644 0:0"},
		"runAsUser: 7":             {"600 7:0", "644 0:0"},
		"fsGroup: 9":               {"640 0:9", "644 0:9"},
		"runAsUser: 7, fsGroup: 9": {"640 7:9", "644 0:9"},
	} {
		n := newNode(t)
		n.api.data["app"] = map[string]string{"ca.crt": ""}
		pod := newPod("p", accountVolume)
		pod.Spec.SecurityContext = new(parse[v1.PodSecurityContext](security))
		dir := n.sync(pod)
		n.wantStat(dir+"/token", want[0])
		n.wantStat(dir+"/ca.crt", want[1])
	}
}

func TestFilesStayInTheirVolume(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "value"}
	for _, path := range []string{"../../x", "a/../../../x", n.dir + "/x", "..data", "..data/x", ".", ""} {
		for _, source := range []string{"secret: {name: app, items: [{key: key, path: '" + path + "'}]}", "serviceAccountToken: {path: '" + path + "'}"} {
			result, err := n.trySync(newPod("p", "name: v, projected: {sources: [{"+source+"}]}"))
			wantError(t, err, "must be relative")
			if result.Ready {
				t.Errorf("%s is ready", source)
			}
		}
	}
}

func TestRebootFillsTheVolumesAgain(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "value"}
	pod := newPod("p", secretVolume, "name: disk, emptyDir: {}", "name: ram, emptyDir: {medium: Memory}")
	dir := n.sync(pod)
	disk := n.List(pod)[1].Path
	n.write(disk+"/file", "kept")
	mounts := n.mounted()
	for _, point := range mounts {
		n.must(detach(point))
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("the secret was written beneath its tmpfs: %v", entries)
	}
	if list := n.List(pod); len(list) != 1 {
		t.Errorf("after a reboot these count as set up: %v", list)
	}
	n.restart()
	n.sync(pod)
	n.wantFile(dir+"/key", "value")
	n.wantFile(disk+"/file", "kept")
	if now := n.mounted(); len(now) != 2 || len(mounts) != 2 {
		t.Errorf("the mounts were %q, and are %q", mounts, now)
	}
}

func TestNestedMountPointsOutlastUpdates(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "one", "covered": ""}
	pod := newPod("p", secretVolume, "name: work, emptyDir: {}")
	addMount(pod, "name: work, mountPath: /v/deep/work")
	addMount(pod, "name: v, mountPath: /v/covered, subPath: key")
	n.sync(pod)
	dir := n.mounts(pod)[0].GetHostPath()
	n.api.data["app"]["key"] = "two"
	n.sync(pod)
	n.wantFile(dir+"/key", "two")
	for name, want := range map[string]os.FileMode{"deep/work": os.ModeDir, "covered": 0} {
		if info, err := os.Lstat(filepath.Join(dir, name)); err != nil || info.Mode().Type() != want {
			t.Errorf("the mount point %s is %v (%v)", name, info, err)
		}
	}
}
