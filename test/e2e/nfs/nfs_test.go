// Package nfs_test mounts exports of the kernel's NFS server with Debian's
// mount.nfs. It runs in the guest, since the server belongs to no namespace.
package nfs_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

var image = cluster.Image{Name: "resizelet.test/nfs:1", Packages: []string{"nfs-kernel-server"}}

func TestMain(m *testing.M) {
	if !guest.Wanted() && !isolate.InGuest() {
		fmt.Println("these tests run in the guest: make test-guest")
		return
	}
	cluster.Main(m, cluster.Options{Images: []cluster.Image{image}, Agent: cluster.Settings{Config: cluster.Config{"volumeStatsAggPeriod": "1s"}}})
}

const serve = `set -e; PATH=$PATH:/sbin
	mkdir -p /var/lib/nfs/v4recovery /export/shared; touch /var/lib/nfs/etab /var/lib/nfs/rmtab /etc/exports
	mount -t nfsd nfsd /proc/fs/nfsd
	exportfs -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/export
	rpc.mountd --no-nfs-version 3
	rpc.nfsd -N 3 -G 10 -L 10 2
	echo serving
	` + cluster.Idle

// installClient gives the node the image's mount.nfs, with the image's libraries.
const installClient = `modprobe -a nfsd nfsv4
	cp "$0/etc/netconfig" /etc/
	libs=$0/lib/x86_64-linux-gnu:$0/usr/lib/x86_64-linux-gnu
	loader=$(find "$0/lib/" "$0/usr/lib/" -type f -name 'ld-linux-*' | head -n1)
	helper=$(find "$0/" -type f -name mount.nfs | head -n1)
	printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' "$loader" "$libs" "$helper" >/sbin/mount.nfs
	chmod +x /sbin/mount.nfs`

const claim = `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: export}, spec: {nfs: {server: 127.0.0.1, path: /shared}, mountOptions: [nfsvers=4.1, noatime],
  capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], claimRef: {namespace: %s, name: claim}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim}, spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}`

func mounting(name string, source v1.VolumeSource) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, "cpu=10m:1 memory=16Mi:64Mi"))
	pod.Spec.HostNetwork, pod.Spec.Volumes = true, []v1.Volume{{Name: "export", VolumeSource: source}}
	pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "export", MountPath: "/export"}}
	return pod
}

func TestExports(t *testing.T) {
	e := cluster.New(t)
	root, exported := e.TempDir(), e.TempDir()
	e.Ctr("images", "mount", image.Name, root)
	e.Must(tools.Run(exec.Command("sh", "-ec", installClient, root)))
	server := mounting("server", v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: exported}})
	c := &server.Spec.Containers[0]
	c.Image, c.Command[2], c.SecurityContext = image.Name, serve, &v1.SecurityContext{Privileged: new(true)}
	server = e.Run(server)
	e.WaitLog(server, "main", "serving")
	e.Apply(fmt.Sprintf(claim, e.Namespace))

	writer := mounting("writer", v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}})
	writer.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(2000))}
	writer.Spec.Containers[0].VolumeMounts = append(writer.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: "export", MountPath: "/db", SubPath: "db"})
	writer = e.Create(writer)
	reader := e.Create(mounting("reader", v1.VolumeSource{NFS: &v1.NFSVolumeSource{Server: "127.0.0.1", Path: "/shared", ReadOnly: true}}))
	wrong := e.Create(mounting("wrong", v1.VolumeSource{NFS: &v1.NFSVolumeSource{Server: "127.0.0.1", Path: "/absent"}}))
	expect := func(pod *v1.Pod, script, want string) {
		t.Helper()
		if got := strings.Join(strings.Fields(e.Exec(e.WaitReady(pod), "main", script)), " "); got != want {
			t.Errorf("%q printed %q, want %q", script, got, want)
		}
	}
	expect(writer, `echo rows >/db/table; stat -c %g /export; grep ' /export nfs4' /proc/mounts | grep -o 'noatime\|vers=4.1'`, "0 noatime vers=4.1")
	expect(reader, "cat /export/db/table; touch /export/new 2>&1 | grep -o Read-only", "rows Read-only")
	if event := e.WaitEvent(wrong, "FailedMount"); !strings.Contains(event.Message, "No such file") {
		t.Errorf("the event does not give the server's reason: %s", event.Message)
	}
	e.Delete(wrong)
	metrics := func() string { return e.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/metrics") }
	e.Eventually("the claim's series", func() error {
		if !strings.Contains(metrics(), `kubelet_volume_stats_capacity_bytes{namespace="`+e.Namespace+`",persistentvolumeclaim="claim"}`) {
			return os.ErrNotExist
		}
		return nil
	})

	if cluster.DefaultAgent() == cluster.Resizelet { // the kubelet waits for the server
		e.Exec(server, "main", "rpc.nfsd 0")
		e.RestartAgent(cluster.Settings{})
		metrics()
		writer = e.WaitSettled(e.Resize(writer, cluster.Sizes{"main": "memory=:128Mi"}))
	}
	e.Delete(writer)
	e.Delete(reader)
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("nfs", "nfs4"))
	e.Must(err)
	if data, err := os.ReadFile(exported + "/shared/db/table"); err != nil || string(data) != "rows\n" {
		t.Errorf("the export has %q: %v", data, err)
	}
	for _, m := range mounts {
		t.Errorf("%s is still mounted", m.Mountpoint)
	}
}
