package volume

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

const claimVolume = "name: v, persistentVolumeClaim: {claimName: data}"

// newClaim binds the claim "data" to a local volume, whose directory it returns.
func newClaim(t *testing.T) (*node, string) {
	n := newNode(t)
	data := n.dir + "/data"
	n.write(data+"/file", "kept")
	n.api.claim = parse[v1.PersistentVolumeClaim]("metadata: {name: data, uid: claim}, spec: {volumeName: pv}, status: {phase: Bound}")
	n.api.volume = parse[v1.PersistentVolume]("metadata: {name: pv}, spec: {claimRef: {uid: claim}, local: {path: " + data + "}}")
	return n, data
}

func TestClaimsThatCannotBeUsed(t *testing.T) {
	for want, spoil := range map[string]func(*api){
		"is not bound":          func(a *api) { a.claim.Status.Phase = v1.ClaimPending },
		"is being deleted":      func(a *api) { a.claim.DeletionTimestamp = &metav1.Time{} },
		"is not bound to claim": func(a *api) { a.volume.Spec.ClaimRef.UID = "namesake" },
		"is not a block device": func(a *api) { a.volume.Spec.VolumeMode = new(v1.PersistentVolumeBlock) },
		"no such file":          func(a *api) { a.volume.Spec.Local.Path += "/absent" },
		"is not a directory":    func(a *api) { a.volume.Spec.Local.Path += "/file" },
		`spec.iscsi of PersistentVolume "pv" is not supported`: func(a *api) {
			a.volume.Spec.PersistentVolumeSource = parse[v1.PersistentVolumeSource]("iscsi: {}")
		},
		"excludes this node": func(a *api) {
			a.volume.Spec.NodeAffinity = new(parse[v1.VolumeNodeAffinity]("required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}"))
		},
	} {
		n, _ := newClaim(t)
		spoil(n.api)
		pod := newPod("p", claimVolume)
		result, err := n.trySync(pod)
		wantError(t, err, want)
		if result.Ready || len(n.mounted()) > 0 {
			t.Errorf("%s: it was set up", want)
		}
		n.remove(pod)
	}
}

func TestEphemeralClaimMustBeThePods(t *testing.T) {
	n, _ := newClaim(t)
	pod := newPod("p", "name: v, ephemeral: {}")
	_, err := n.trySync(pod)
	wantError(t, err, "not created for pod")
	n.api.claim.OwnerReferences = []metav1.OwnerReference{{UID: pod.UID, Controller: new(true)}}
	n.wantFile(n.sync(pod)+"/file", "kept")
}

func TestClaimComesBackAfterARebootWithoutTheAPIServer(t *testing.T) {
	n, data := newClaim(t)
	pod := newPod("p", claimVolume)
	n.must(detach(n.sync(pod)))
	n.api.fault = func() error { return errAway }
	n.restart()
	n.wantFile(n.sync(pod)+"/file", "kept")
	n.remove(pod)
	n.wantFile(data+"/file", "kept")
}

func TestMountOptionsAndReadOnly(t *testing.T) {
	n, data := newClaim(t)
	n.api.volume.Spec.MountOptions = []string{"noexec,nosuid", "discard"}
	pod := newPod("p", "name: v, persistentVolumeClaim: {claimName: data, readOnly: true}")
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(9))}
	var st unix.Statfs_t
	n.must(unix.Statfs(n.sync(pod), &st))
	if want := int64(unix.ST_RDONLY | unix.ST_NOEXEC | unix.ST_NOSUID); st.Flags&want != want || !n.mounts(pod)[0].GetReadonly() {
		t.Errorf("the mount has the flags %#x, and the container gets %v", st.Flags, n.mounts(pod))
	}
	n.wantStat(data+"/file", "644 0:0")
	n.write(data+"/file", "the host can still write")
}

func TestFSGroup(t *testing.T) {
	n, data := newClaim(t)
	n.write(n.dir+"/outside/file", "")
	n.must(errors.Join(os.Symlink(n.dir+"/outside", data+"/dir-link"), os.Symlink("../outside/file", data+"/file-link")))
	n.write(data+"/deep/file", "")
	use := func(uid types.UID, security string) *v1.Pod {
		pod := newPod(uid, claimVolume)
		pod.Spec.SecurityContext = new(parse[v1.PodSecurityContext](security))
		n.sync(pod)
		return pod
	}
	first := use("first", "fsGroup: 9, fsGroupChangePolicy: OnRootMismatch")
	n.wantStat(data+"/deep", "2775 0:9")
	n.wantStat(data+"/deep/file", "664 0:9")
	n.wantStat(n.dir+"/outside", "755 0:0")
	n.wantStat(n.dir+"/outside/file", "644 0:0")

	// A database that has tightened its modes keeps them.
	n.must(os.Chmod(data+"/file", 0o600))
	n.restart()
	n.sync(first)
	use("second", "fsGroup: 10")
	n.must(n.RemovePodDir(t.Context(), "second"))
	n.remove(first)
	n.remove(use("third", "fsGroup: 9, fsGroupChangePolicy: OnRootMismatch"))
	n.wantStat(data+"/file", "600 0:9")

	use("fourth", "fsGroup: 9")
	n.wantStat(data+"/file", "660 0:9")
}

func TestFSGroupOnAReadOnlyFileSystem(t *testing.T) {
	n, data := newClaim(t)
	n.must(bind(data, data))
	n.must(restrict(data, []string{"ro"}))
	pod := newPod("p", claimVolume)
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(9))}
	n.wantStat(n.sync(pod)+"/file", "644 0:0")
	n.remove(pod)
}

func TestFSGroupPassesOverAnImmutableFile(t *testing.T) {
	const immutable = 0x10 // FS_IMMUTABLE_FL
	n, data := newClaim(t)
	n.write(data+"/other", "")
	file, err := os.Open(data + "/file")
	n.must(err)
	defer func() { _ = file.Close() }()
	if err := unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, immutable); err != nil {
		t.Skipf("this kernel makes no file on a tmpfs immutable: %v", err)
	}
	pod := newPod("p", claimVolume)
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(9))}
	n.sync(pod)
	n.wantStat(data+"/file", "644 0:0")
	n.wantStat(data+"/other", "664 0:9")
}

func TestVolumeWithTheLongestName(t *testing.T) {
	n, _ := newClaim(t)
	n.api.volume.Name = strings.Repeat("n", validation.DNS1123SubdomainMaxLength)
	pod := newPod("p", claimVolume)
	addMount(pod, "name: v, mountPath: /file, subPath: file")
	n.sync(pod)
	n.wantFile(n.mounts(pod)[1].GetHostPath(), "kept")
	n.remove(pod)
}

func TestSupplementalGroups(t *testing.T) {
	for value, want := range map[string][]int64{"1234": {1234}, "0": {0}, "7": nil, "": nil, "staff": nil, "-1": nil, "4294967296": nil} {
		n, _ := newClaim(t)
		n.api.volume.Annotations = map[string]string{"pv.beta.kubernetes.io/gid": value}
		pod := newPod("p", claimVolume, "name: work, emptyDir: {}")
		pod.Spec.SecurityContext = &v1.PodSecurityContext{SupplementalGroups: []int64{7}}
		n.sync(pod)
		n.api.fault = func() error { return errAway }
		n.restart()
		if got := n.SupplementalGroups(pod); !slices.Equal(got, want) {
			t.Errorf("%q gives the groups %v, want %v", value, got, want)
		}
	}
}
