package csi_test

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

// hasSize checks the size of a file system in MiB, of which XFS keeps 64 for its log.
func (e *env) hasSize(pod *v1.Pod, path string, mebibytes int) {
	e.t.Helper()
	got, err := strconv.Atoi(e.Exec(pod, "main", fmt.Sprintf("echo $(($(stat -f -c '%%b*%%S' %s) >> 20))", path)))
	e.check(err, want(got > mebibytes-80 && got <= mebibytes, "%s has %d MiB, want about %d", path, got, mebibytes))
}

func TestExpansion(t *testing.T) {
	e := parallel(t, loopcsi.Options{})
	data := e.driver.Claim(e.Env, "data", func(pv *v1.PersistentVolumeSpec) { pv.CSI.NodeExpandSecretRef = e.secret("expand") })
	disk, idle := e.driver.Claim(e.Env, "disk", loopcsi.Raw), e.driver.Claim(e.Env, "idle")
	pod, earlier := e.create(newPod("db", data, disk)), e.run(newPod("earlier", idle))
	e.Delete(earlier)
	pod = e.WaitReady(pod)

	data.Expand("512Mi")
	disk.Expand("512Mi")
	data.WaitExpanded("512Mi")
	disk.WaitExpanded("512Mi")
	e.hasSize(pod, "/data", 512)
	e.expect(pod, "blockdev --getsize64 /disk", fmt.Sprint(512<<20))
	e.WaitEvent(pod, "FileSystemResizeSuccessful")
	request := last(e, control.Expand, data.Handle, &csi.NodeExpandVolumeRequest{})
	e.check(want(request.GetVolumeCapability().GetMount().GetFsType() == "xfs", "the capability is %v", request.GetVolumeCapability()))
	request.VolumeCapability = nil
	e.same("NodeExpandVolume", &csi.NodeExpandVolumeRequest{
		VolumeId: data.Handle, VolumePath: publishDir(pod, data.PV.Name) + "/mount", StagingTargetPath: stagingDir(data) + "/globalmount",
		CapacityRange: &csi.CapacityRange{RequiredBytes: 512 << 20}, Secrets: secretData("expand"),
	}, request)

	// The claim says nothing that is not so, and the call is made again.
	lift := e.fault(control.Expand, data.Handle, control.Fail)
	data.Expand("1Gi")
	e.awaitWarning(pod, control.FailMessage)
	claim := loopcsi.WaitClaim(e.Env, data.Claim, "to show the failure", func(c *v1.PersistentVolumeClaim) bool {
		for _, condition := range c.Status.Conditions {
			if condition.Type == v1.PersistentVolumeClaimNodeResizeError {
				return true
			}
		}
		return false
	})
	e.same("the capacity after a failure", "512Mi", claim.Status.Capacity.Storage().String())
	lift()
	data.WaitExpanded("1Gi")
	e.hasSize(pod, "/data", 1024)
	e.undisturbed(pod)
	e.keptSecret(digest("expand"))

	// A volume that grew while no pod had it is finished when one has.
	e.awaitDetached(idle)
	idle.Expand("512Mi")
	later := e.run(newPod("later", idle))
	idle.WaitExpanded("512Mi")
	e.hasSize(later, "/idle", 512)
}

// The other tests have a cluster's usual rights, with which a node can only poll claims.
func TestExpansionBeginsFromAWatch(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet looks at claims once a minute")
	e := newEnv(t, loopcsi.Options{})
	loopcsi.GrantWatch(e.Env)
	t.Cleanup(func() { loopcsi.RevokeWatch(e.Env) })
	data := e.driver.Claim(e.Env, "data")
	pod := e.run(newPod("db", data))
	// A selector for one name makes a watch's scope "resource".
	watches := regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*resource="persistentvolumeclaims",scope="resource",.*verb="WATCH".*\} (\d+)$`)
	awaitWatches := func(n string) {
		t.Helper()
		e.Eventually(n+" watches of single claims", func() error {
			metrics, err := e.Admin.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(e.Ctx)
			found := watches.FindSubmatch(metrics)
			return errors.Join(err, want(found != nil && string(found[1]) == n, "the apiserver has %q", found))
		})
	}
	awaitWatches("1")
	data.Expand("512Mi")
	data.WaitExpanded("512Mi")
	e.hasSize(pod, "/data", 512)
	e.Delete(pod)
	awaitWatches("0")
}
