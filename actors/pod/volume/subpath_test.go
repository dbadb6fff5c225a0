package volume

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// subPaths is a pod with an emptyDir, beside a directory that it must not reach.
type subPaths struct {
	*node
	pod             *v1.Pod
	volume, outside string
}

func newSubPaths(t *testing.T) subPaths {
	s := subPaths{node: newNode(t), pod: newPod("p", "name: v, emptyDir: {}")}
	s.volume = s.sync(s.pod)
	s.outside = s.volume + "-sibling"
	s.write(s.outside+"/in/where", "outside")
	s.write(s.volume+"/real/in/where", "inside")
	return s
}

// pin returns the host path for a mount with this subPathExpr.
func (s subPaths) pin(sub string) (string, error) {
	s.pod.Spec.Containers[0].VolumeMounts[0].SubPathExpr = sub
	mounts, err := s.tryMounts(s.pod)
	if err != nil {
		return "", err
	}
	return mounts[0].HostPath, nil
}

func (s subPaths) wantOutsideUntouched() {
	s.t.Helper()
	for _, dir := range []string{s.outside, s.outside + "/in"} {
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			s.t.Errorf("%s holds %v", dir, entries)
		}
	}
}

func TestSubPathCannotLeaveBySymlink(t *testing.T) {
	s := newSubPaths(t)
	for name, target := range map[string]string{
		"absolute": s.outside, "relative": "../v-sibling", "chain": "relative", "parent": "..",
		"dangling": s.outside + "/new", "loop": "loop", "real/back": "../../v-sibling",
	} {
		s.must(os.Symlink(target, s.volume+"/"+name))
		for _, sub := range []string{name, name + "/in", name + "/in/where", name + "/made"} {
			if _, err := s.pin(sub); err == nil || strings.Contains(err.Error(), "sibling") {
				t.Errorf("subPath %s gave %v", sub, err)
			}
		}
	}
	for sub, want := range map[string]string{
		"../v-sibling": "'..'", "real/../../v-sibling": "'..'", "$(UP)/v-sibling": "'..'", s.outside: "relative",
		"$(EMPTY)": "missing value for EMPTY", "$(UNSET)": "missing value for UNSET",
		strings.Repeat("a/", 100_000): "too long",
	} {
		_, err := s.pin(sub)
		wantError(t, err, want)
	}
	if mounts := s.mounted(); len(mounts) > 0 {
		t.Errorf("mounted: %q", mounts)
	}
	s.wantOutsideUntouched()
}

func TestSubPathCannotLeaveByRace(t *testing.T) {
	s := newSubPaths(t)
	s.must(os.Symlink(s.outside, s.volume+"/link"))
	defer meanwhile(func() {
		if err := unix.Renameat2(unix.AT_FDCWD, s.volume+"/real", unix.AT_FDCWD, s.volume+"/link", unix.RENAME_EXCHANGE); err != nil {
			t.Error(err)
		}
	})()
	// Both outcomes must be common, or there was no race.
	for pinned, refused := 0, 0; min(pinned, refused) < 200 && !t.Failed(); {
		_, _ = s.pin("real/made")
		path, err := s.pin("real/in")
		if err != nil {
			refused++
			continue
		}
		pinned++
		s.wantFile(path+"/where", "inside")
	}
	s.wantOutsideUntouched()
}

func TestSubPathHoldsOnceItIsPinned(t *testing.T) {
	s := newSubPaths(t)
	path, err := s.pin("real/in")
	s.must(err)
	s.must(os.Rename(s.volume+"/real", s.volume+"/moved"))
	s.must(os.Symlink(s.outside, s.volume+"/real"))
	s.wantFile(path+"/where", "inside")
	if _, err := s.pin("real/in"); !errors.Is(err, errEscapes) {
		t.Errorf("the container's next run got %v", err)
	}
}

func TestSubPathInsideTheVolume(t *testing.T) {
	s := newSubPaths(t)
	s.must(os.Symlink("real", s.volume+"/link"))
	s.must(unix.Mkfifo(s.volume+"/pipe", 0o600))
	for sub, want := range map[string]string{
		"link/in/where": "644 0:0", "./real//in/": "755 0:0", "link/$(POD)/logs": "777 0:0", ".": "777 0:0", "pipe": "600 0:0",
	} {
		for range 2 {
			path, err := s.pin(sub)
			s.must(err)
			s.wantStat(path, want)
			if mounts := s.mounted(); len(mounts) != 1 || mounts[0] != path {
				t.Errorf("subPath %s left the mounts %q", sub, mounts)
			}
		}
	}
	s.wantStat(s.volume+"/real/web-0", "777 0:0")
	s.remove(s.pod)
}

func TestSubPathOfAProjectionChangesWithTheNextRun(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "old"}
	pod := newPod("p", secretVolume)
	addMount(pod, "name: v, mountPath: /key, subPath: key")
	n.sync(pod)
	path := n.mounts(pod)[1].HostPath
	n.api.data["app"]["key"] = "new"
	n.sync(pod)
	n.wantFile(path, "old")
	n.wantFile(n.mounts(pod)[1].HostPath, "new")
	n.remove(pod)
}
