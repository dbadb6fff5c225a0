package takeover_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// flexDriver is the smallest volume plugin that the kubelet can be given.
const flexDriver = `#!/bin/sh
case $1 in
init) echo '{"status": "Success", "capabilities": {"attach": false}}'; exit ;;
mount) mkdir -p "$2" && busybox mount -t tmpfs foreign "$2" ;;
unmount) busybox umount "$2" ;;
*) echo '{"status": "Not supported"}'; exit 1 ;;
esac && echo '{"status": "Success"}'
`

const foreignClaim = `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi},
  claimRef: {namespace: %[1]s, name: data}, flexVolume: {driver: example.com/tmpfs}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}},
  storageClassName: "", volumeName: %[1]s}}`

func withVolume(name string, source v1.VolumeSource) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", "echo kept >/data/word; "+cluster.Idle, "cpu=10m:"))
	pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: source}}
	pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return pod
}

func TestCheckAndUnsupportedPods(t *testing.T) {
	r := newRig(t)
	driver := filepath.Join(r.plugins, "example.com~tmpfs", "tmpfs")
	r.Must(errors.Join(os.Mkdir(filepath.Dir(driver), 0o755), os.WriteFile(driver, []byte(flexDriver), 0o755)))
	static := r.writeStatic("static", cluster.Idle)
	r.Apply(fmt.Sprintf(foreignClaim, r.Namespace))
	r.start(cluster.Kubelet)
	r.WaitReady(static)
	checkBesideTheKubelet(r)

	inline := r.Create(withVolume("inline", v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: "example.com/tmpfs"}}))
	claimer := r.Run(withVolume("claimer", v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}))
	inline = r.WaitReady(inline)
	r.wantCommand(3, r.Namespace+"/inline uses spec.volumes[data].flexVolume", "--check")
	r.wantCommand(3, r.Namespace+"/claimer uses spec.flexVolume of PersistentVolume", "--check")

	r.StopAgent()
	const inUse = "flexvolume-example.com/tmpfs/disk"
	_, err := r.Admin.CoreV1().Nodes().Patch(r.Ctx, cluster.NodeName, types.MergePatchType,
		[]byte(`{"status": {"volumesInUse": ["`+inUse+`"]}}`), metav1.PatchOptions{}, "status")
	r.Must(err)
	r.start(cluster.Resizelet)
	r.wantCommand(1, "another resizelet is running on "+cluster.RootDir, flags()...)
	for _, pod := range []*v1.Pod{inline, claimer} {
		keepsRunningUntilDeleted(r, pod)
	}
	if got := r.Node().Status.VolumesInUse; !slices.Equal(got, []v1.UniqueVolumeName{inUse}) {
		t.Errorf("volumesInUse is %v", got)
	}

	r.StopAgent()
	r.start(cluster.Kubelet)
	for _, pod := range []*v1.Pod{inline, claimer} {
		r.WaitGone(pod)
		r.Eventually("the kubelet to unmount the volume", func() error {
			if mounts := foreignMounts(r, pod); len(mounts) > 0 {
				return fmt.Errorf("%s is mounted", mounts[0].Mountpoint)
			}
			return nil
		})
	}
}

func checkBesideTheKubelet(r rig) {
	empty := r.TempDir()
	r.wantCommand(0, "This node can be taken over", "--check")
	r.wantCommand(0, "no effect: readOnlyPort", flags("--check", "--read-only-port=10255")...)
	r.wantCommand(1, "--root-dir would change", flags("--check", "--root-dir", empty, "--cert-dir", empty, "--rotate-certificates")...)
	r.wantCommand(1, "cpuManagerPolicy", flags("--check", "--cpu-manager-policy=static")...)
	r.wantCommand(1, "/absent.sock", flags("--check", "--container-runtime-endpoint=unix://"+empty+"/absent.sock")...)
	r.wantCommand(1, "cgroupRoot is not the kubelet's", flags("--check", "--cgroup-root=/elsewhere")...)
	r.wantCommand(1, "cannot read the Node other", flags("--check", "--hostname-override=other")...)
	r.wantCommand(1, "/static-"+cluster.NodeName+" would be stopped", flags("--check", "--pod-manifest-path", empty)...)
	later := r.WriteFile("allocated_pods_state", []byte(`{"version": "v2"}`))
	r.wantLines(1, flags("--check", "--root-dir", filepath.Dir(later)), "FORCE checkpoints .*"+later+": the checkpoint's format is unknown", "FORCE checkpoints .*drained")
	damaged := r.WriteFile("allocated_pods_state", []byte(`{"vers`))
	r.wantLines(1, flags("--check", "--root-dir", filepath.Dir(damaged)), "FORCE checkpoints sizes would come from resizelet's store")
	if made, err := os.ReadDir(empty); err != nil || len(made) > 0 {
		r.t.Errorf("the check has made %v (%v)", made, err)
	}

	store := filepath.Join(cluster.RootDir, "resizelet", "store.db")
	before, _ := os.ReadFile(store) // there is one if another test has run
	r.wantCommand(1, fmt.Sprintf("the kubelet (process %d) is running on %s", r.AgentPID(), cluster.RootDir), flags()...)
	if now, err := os.ReadFile(store); string(now) != string(before) || before == nil && !errors.Is(err, fs.ErrNotExist) {
		r.t.Errorf("a daemon that was refused has touched its store (%v)", err)
	}
}

func keepsRunningUntilDeleted(r rig, pod *v1.Pod) {
	r.t.Helper()
	now := r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "cpu=20m:"}))
	if diff := cmp.Diff(identify(pod), identify(now)); diff != "" || !ready(now) {
		r.t.Errorf("%s has not simply run on:\n%s", pod.Name, diff)
	}
	r.Must(r.Pods.Delete(r.Ctx, pod.Name, metav1.DeleteOptions{}))
	if event := r.WaitEvent(pod, "FailedCleanup"); !strings.Contains(event.Message, "kubelet") {
		r.t.Errorf("the event does not say what the pod waits for: %s", event.Message)
	}
	if state := r.Container(pod, "main").GetState(); state != runtimeapi.ContainerState_CONTAINER_EXITED {
		r.t.Errorf("the container of %s is %s", pod.Name, state)
	}
	r.Get(pod)
	mounts := foreignMounts(r, pod)
	if len(mounts) != 1 {
		r.t.Fatalf("%s has %d of the kubelet's mounts, want 1", pod.Name, len(mounts))
	}
	if word, err := os.ReadFile(mounts[0].Mountpoint + "/word"); string(word) != "kept\n" {
		r.t.Errorf("the volume holds %q (%v)", word, err)
	}
}

func foreignMounts(r rig, pod *v1.Pod) []*mountinfo.Info {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(cluster.RootDir, "pods", string(pod.UID))))
	r.Must(err)
	return slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return m.Source != "foreign" })
}
