package volumes

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func hostPath(name, path, kind string) string {
	return fmt.Sprintf("name: %s, hostPath: {path: %s, type: %q}", name, path, kind)
}

func TestHostPathTypes(t *testing.T) {
	e := parallel(t)
	file := e.WriteFile("file", []byte("mine"))
	dir := filepath.Dir(file)
	socket, err := net.Listen("unix", dir+"/socket")
	e.Must(err)
	defer func() { _ = socket.Close() }()
	e.Must(unix.Mknod(dir+"/char", unix.S_IFCHR|0o600, 0))
	e.Must(unix.Mknod(dir+"/block", unix.S_IFBLK|0o600, 0))

	wrong := e.Create(newPod("wrong", hostPath("dir", file, "Directory")))
	missing := e.Create(newPod("missing", hostPath("file", dir+"/later", "File")))
	pod := e.Run(newPod("right",
		hostPath("dir", dir, "Directory"), hostPath("newdir", dir+"/new/dir", "DirectoryOrCreate"),
		hostPath("file", file, "File"), hostPath("newfile", dir+"/newfile", "FileOrCreate"),
		hostPath("socket", dir+"/socket", "Socket"), hostPath("char", dir+"/char", "CharDevice"),
		hostPath("block", dir+"/block", "BlockDevice"), hostPath("untyped", dir+"/untyped", ""),
	))
	e.expect(pod, "stat -c %A /newdir /newfile /char /block /untyped; test -S /socket && cat /file",
		"drwxr-xr-x -rw-r--r-- crw------- brw------- drwxr-xr-x mine")
	e.Exec(pod, "main", "echo kept >/newdir/data")
	e.awaitRefusal(wrong, "is not a directory")
	e.awaitRefusal(missing, "is not a file")
	e.Must(os.WriteFile(dir+"/later", nil, 0o644))
	e.WaitReady(missing)
	e.remove(pod)
	e.expectFile(dir+"/new/dir/data", "kept")
}

func TestMountPropagation(t *testing.T) {
	e := parallel(t)
	dir := e.TempDir()
	e.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	e.Must(unix.Mount("", dir, "", unix.MS_SHARED, ""))
	pod := newPod("agent", hostPath("none", dir, "Directory"))
	pod.Spec.Containers[0].SecurityContext = &v1.SecurityContext{Privileged: new(true)}
	mount(pod, "name: none, mountPath: /in, mountPropagation: HostToContainer")
	mount(pod, "name: none, mountPath: /both, mountPropagation: Bidirectional")
	pod = e.Run(pod)

	e.Must(os.Mkdir(dir+"/host", 0o755))
	e.Must(unix.Mount("tmpfs", dir+"/host", "tmpfs", 0, ""))
	e.Must(os.WriteFile(dir+"/host/file", nil, 0o644))
	e.expect(pod, "find /none /in /both -name file", "/in/host/file /both/host/file")

	e.Exec(pod, "main", "for d in /in/unseen /both/seen; do mkdir $d && mount -t tmpfs tmpfs $d && echo pod >$d/file; done")
	e.expectFile(dir+"/seen/file", "pod")
	if _, err := os.Stat(dir + "/unseen/file"); err == nil {
		t.Error("a mount under HostToContainer has reached the host")
	}
}

func TestClaims(t *testing.T) {
	e := parallel(t)
	local, onHost := e.persistent("local", "local: {path: %s}"), e.persistent("host", "hostPath: {path: %s}")
	e.Must(os.WriteFile(local+"/old", nil, 0o600))
	pod := newPod("writer", "name: local, persistentVolumeClaim: {claimName: local}", "name: host, persistentVolumeClaim: {claimName: host}")
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000))}
	mount(pod, "name: local, mountPath: /db, subPath: db")
	pod = e.Run(pod)
	e.Exec(pod, "main", "echo rows >/db/table; echo notes >/host/file")
	e.expect(pod, "stat -c %a:%g /local /local/old /db /host", "2775:2000 660:2000 2775:2000 755:0")
	e.expectFile(podDir(pod, "volumes/kubernetes.io~local-volume", e.Namespace+"-local", "db/table"), "rows")
	e.expectFile(podDir(pod, "volume-subpaths", e.Namespace+"-local", "main/2/table"), "rows")
	e.remove(pod)
	e.expectFile(local+"/db/table", "rows")
	e.expectFile(onHost+"/file", "notes")

	reader := e.Run(newPod("reader", "name: local, persistentVolumeClaim: {claimName: local, readOnly: true}"))
	e.expect(reader, "cat /local/db/table", "rows")
	e.expectReadOnly(reader, "/local")
}

func TestPersistentVolumeGivesItsGroup(t *testing.T) {
	e := parallel(t)
	dir := e.persistent("data", "local: {path: %s}")
	e.Kubectl("annotate", "pv", e.Namespace+"-data", "pv.beta.kubernetes.io/gid=4321")
	e.Must(errors.Join(os.Chown(dir, 0, 4321), os.Chmod(dir, 0o770)))
	pod := newPod("member", "name: data, persistentVolumeClaim: {claimName: data}")
	pod.Spec.SecurityContext = new(parse[v1.PodSecurityContext]("runAsUser: 1000, runAsGroup: 1000, supplementalGroups: [7]"))
	e.expect(e.Run(pod), "id -G; echo rows >/data/table && cat /data/table", "1000 7 4321 rows")
}

func TestFSGroupOnAReadOnlyFileSystem(t *testing.T) {
	e := parallel(t)
	dir := e.persistent("data", "local: {path: %s}")
	e.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	e.Must(os.WriteFile(dir+"/table", []byte("rows"), 0o644))
	e.Must(unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	pod := newPod("reader", "name: data, persistentVolumeClaim: {claimName: data}")
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000))}
	pod.Spec.Containers[0].VolumeMounts[0].ReadOnly = true
	e.expect(e.Run(pod), "stat -c %a:%g /data/table; cat /data/table", "644:0 rows")
}

func TestUnsupportedVolumesAreNamed(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet has these kinds")
	e := parallel(t)
	e.persistent("flex", "flexVolume: {driver: example.com/disk, options: {path: %s}}")
	inline := e.Create(newPod("inline", "name: disk, flexVolume: {driver: example.com/disk}"))
	claimed := e.Create(newPod("claimed", "name: disk, persistentVolumeClaim: {claimName: flex}"))
	e.awaitRefusal(inline, "spec.volumes[disk].flexVolume")
	e.awaitRefusal(claimed, "spec.flexVolume of PersistentVolume")
	e.remove(inline)
	e.remove(claimed)
}
