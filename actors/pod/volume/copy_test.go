package volume

import (
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

const (
	configVolume = "name: v, configMap: {name: app}"
	nestedVolume = "name: v, configMap: {name: app, items: [{key: a, path: deep/a}, {key: b, path: deep/b}], optional: true}"
)

// mountAsRuntime mounts source read-only in two steps, as runc does, and returns where.
func (n *node) mountAsRuntime(source string) string {
	n.t.Helper()
	target := n.dir + "/container"
	n.must(removeMountPoint(target))
	n.must(touch(target, 0o600))
	n.must(bind(source, target))
	n.must(restrict(target, []string{"ro"}))
	var st unix.Stat_t
	if n.must(unix.Stat(target, &st)); st.Nlink == 0 {
		n.t.Fatal("the file has been deleted, and a runtime would refuse it")
	}
	return target
}

func TestSubPathOfAProjectionOutlastsUpdates(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"a": "old", "b": "old"}
	pod := newPod("p", nestedVolume)
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(9))}
	for _, sub := range []string{"deep/a", "deep", "..data", "..data/deep/b"} {
		addMount(pod, "name: v, mountPath: /"+strconv.Itoa(len(sub))+sub[:1]+", subPath: "+sub)
	}
	n.sync(pod)
	mounts := n.mounts(pod)
	n.api.data["app"] = map[string]string{"a": "new"}
	n.sync(pod)

	n.wantFile(n.mountAsRuntime(mounts[1].GetHostPath()), "old")
	n.wantFile(mounts[2].GetHostPath()+"/b", "old")
	n.wantFile(mounts[3].GetHostPath()+"/deep/a", "old")
	n.wantFile(mounts[4].GetHostPath(), "old")
	n.wantStat(mounts[1].GetHostPath(), "644 0:9")
	n.wantStat(mounts[2].GetHostPath(), "2755 0:9")
	n.remove(pod)
}

func TestSubPathOfAProjectionThatKeepsChanging(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "value"}
	pod := newPod("p", configVolume)
	addMount(pod, "name: v, mountPath: /key, subPath: key")
	n.sync(pod)
	updates := 0
	defer meanwhile(func() {
		updates++
		n.api.data["app"]["other"] = strconv.Itoa(updates)
		if _, err := n.trySync(pod); err != nil {
			t.Error(err)
		}
	})()
	for range 50 {
		n.wantFile(n.mountAsRuntime(n.mounts(pod)[1].GetHostPath()), "value")
	}
}

func TestSubPathOfAMissingKeyHidesNothing(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{}
	pod := newPod("p", configVolume)
	addMount(pod, "name: v, mountPath: /key, subPath: key")
	dir := n.sync(pod)
	if entries, err := os.ReadDir(n.mounts(pod)[1].GetHostPath()); err != nil || len(entries) > 0 {
		t.Errorf("the subPath holds %v (%v), want an empty directory", entries, err)
	}
	n.api.data["app"]["key"] = "late"
	n.sync(pod)
	n.wantFile(dir+"/key", "late")
	n.wantFile(n.mounts(pod)[1].GetHostPath(), "late")
}

func TestMountPointsHideNoKeyFromOtherContainers(t *testing.T) {
	for name, mount := range map[string]string{
		"a file over a key":        "name: work, mountPath: /v/deep/a, subPath: file",
		"a file over a later key":  "name: work, mountPath: /v/deep/b, subPath: file",
		"a directory over a key":   "name: work, mountPath: /v/deep/a",
		"a directory beside a key": "name: work, mountPath: /v/deep/work",
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.api.data["app"] = map[string]string{"a": "one"}
			pod := newPod("p", nestedVolume, "name: work, emptyDir: {}")
			addMount(pod, mount)
			shared := n.sync(pod)
			n.write(n.List(pod)[1].Path+"/file", "cover")
			n.mounts(pod)
			n.wantFile(shared+"/deep/a", "one")

			n.restart()
			n.api.data["app"] = map[string]string{"a": "two", "b": "two"}
			n.sync(pod)
			n.wantFile(shared+"/deep/a", "two")
			n.wantFile(shared+"/deep/b", "two")
			n.remove(pod)
		})
	}
}

func TestKeysBesideAMountPointStayCurrent(t *testing.T) {
	for name, first := range map[string]map[string]string{"in a copy": {"a": "one"}, "in the volume": {}} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.api.data["app"] = first
			pod := newPod("p", nestedVolume, "name: work, emptyDir: {}")
			addMount(pod, "name: work, mountPath: /v/deep/work")
			n.sync(pod)
			dir := n.mounts(pod)[0].GetHostPath()
			if text, found := first["a"]; found {
				n.wantFile(dir+"/deep/a", text)
			}
			n.api.data["app"] = map[string]string{"b": "two"}
			n.sync(pod)
			n.wantFile(dir+"/deep/b", "two")
			if entries, _ := os.ReadDir(dir + "/deep"); len(entries) != 2 || !entries[1].IsDir() {
				t.Errorf("the directory holds %v, want b and the mount point", entries)
			}
		})
	}
}

func TestMountPointInASubPathOfAProjection(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"a": "one"}
	pod := newPod("p", nestedVolume, "name: work, emptyDir: {}")
	addMount(pod, "name: v, mountPath: /part, subPath: deep")
	addMount(pod, "name: work, mountPath: /part/work")
	shared := n.sync(pod)
	if own := n.mounts(pod)[2].GetHostPath(); !exists(own+"/work") || exists(shared+"/deep/work") {
		t.Error("the mount point must be in the subPath, and only there")
	}
}
