package csi_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, ""))))
}

func stagingDir(v *loopcsi.Volume) string {
	return filepath.Join(csiDir, v.Driver.Name, digest(v.Handle))
}

func publishDir(pod *v1.Pod, name string) string {
	return podDir(pod, "volumes/kubernetes.io~csi", name)
}

func (e *env) same(what string, wanted, got any) {
	e.t.Helper()
	if diff := cmp.Diff(wanted, got, protocmp.Transform()); diff != "" {
		e.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// hasData checks that a directory's vol_data.json has what the kubelet needs to take the volume over.
func (e *env) hasData(dir string, wanted map[string]string) {
	e.t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "vol_data.json"))
	e.Must(err)
	var got map[string]string
	e.Must(json.Unmarshal(text, &got))
	maps.DeleteFunc(got, func(key, _ string) bool { return wanted[key] == "" })
	e.same(dir+"/vol_data.json", wanted, got)
}

// secret makes a Secret whose one value is secretValue(name).
func (e *env) secret(name string) *v1.SecretReference {
	e.t.Helper()
	_, err := e.Admin.CoreV1().Secrets(e.Namespace).Create(e.Ctx, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: secretData(name)}, metav1.CreateOptions{})
	e.Must(err)
	return &v1.SecretReference{Namespace: e.Namespace, Name: name}
}

func secretData(name string) map[string]string { return map[string]string{"key": digest(name)} }

// keptSecret checks that neither the agent's log, an event nor a file of the agent's has any of the values.
func (e *env) keptSecret(values ...string) {
	e.t.Helper()
	public := e.AgentLog() + e.Kubectl("get", "events,pods,persistentvolumeclaims", "--output=json")
	for _, pattern := range []string{csiDir + "/*/*/*.json", cluster.RootDir + "/pods/*/volumes/*~csi/*/*.json", cluster.RootDir + "/pods/*/plugins/*/*"} {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			text, _ := os.ReadFile(file)
			public += string(text)
		}
	}
	for _, value := range values {
		e.check(want(!strings.Contains(public, value), "%q has got out", value))
	}
}

func podInfo(pod *v1.Pod, ephemeral bool, more map[string]string) map[string]string {
	info := map[string]string{
		"csi.storage.k8s.io/pod.name": pod.Name, "csi.storage.k8s.io/pod.namespace": pod.Namespace, "csi.storage.k8s.io/pod.uid": string(pod.UID),
		"csi.storage.k8s.io/serviceAccount.name": "default", "csi.storage.k8s.io/ephemeral": fmt.Sprint(ephemeral),
	}
	maps.Copy(info, more)
	return info
}

// explains waits until resizectl says all the texts about the pod.
func (e *env) explains(pod *v1.Pod, texts ...string) {
	e.t.Helper()
	if cluster.DefaultAgent() != cluster.Resizelet {
		return
	}
	e.Eventually("resizectl to explain pod "+pod.Name, func() error {
		out, err := exec.CommandContext(e.Ctx, "resizectl", "explain", pod.Namespace+"/"+pod.Name).CombinedOutput()
		for _, text := range texts {
			err = errors.Join(err, want(strings.Contains(string(out), text), "no %q in:\n%s", text, out))
		}
		return err
	})
}

func TestLifeOfAVolume(t *testing.T) {
	e := parallel(t, loopcsi.Options{Spec: storagev1.CSIDriverSpec{PodInfoOnMount: new(true)}})
	attributes := map[string]string{"tier": "fast"}
	data := e.driver.Claim(e.Env, "data", func(pv *v1.PersistentVolumeSpec) {
		pv.MountOptions, pv.CSI.VolumeAttributes = []string{"noatime", "nodev"}, attributes
		pv.CSI.NodeStageSecretRef, pv.CSI.NodePublishSecretRef = e.secret("stage"), e.secret("publish")
	})
	attach, stage := e.fault(control.Attach, data.Handle, control.Hang), e.fault(control.Stage, data.Handle, control.Fail)
	writer := e.create(withGroup(addSubPath(newPod("writer", data), "data", "db"), 2000))

	e.awaitCalls(1, control.Attach, data.Handle, control.Hanging)
	e.WaitNode("the volume to be in use", func(n *v1.Node) bool { return inUse(n, data) })
	e.explains(writer, `"data"`, "attach")
	e.check(want(len(e.calls(control.Stage, data.Handle)) == 0, "the volume was staged before it was attached"))
	attach()
	e.awaitWarning(writer, control.FailMessage)
	e.explains(writer, `"data"`, control.FailMessage)
	stage()
	writer = e.WaitReady(writer)

	device, _ := loop.Find(e.driver.Image(data.Handle))
	attachment, staging := map[string]string{"device": string(device)}, stagingDir(data)+"/globalmount"
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: "xfs", MountFlags: []string{"noatime", "nodev"}}},
	}
	e.same("NodeStageVolume", &csi.NodeStageVolumeRequest{
		VolumeId: data.Handle, PublishContext: attachment, StagingTargetPath: staging, VolumeCapability: capability,
		Secrets: secretData("stage"), VolumeContext: attributes,
	}, last(e, control.Stage, data.Handle, &csi.NodeStageVolumeRequest{}))
	e.same("NodePublishVolume", &csi.NodePublishVolumeRequest{
		VolumeId: data.Handle, PublishContext: attachment, StagingTargetPath: staging, VolumeCapability: capability,
		TargetPath: publishDir(writer, data.PV.Name) + "/mount", Secrets: secretData("publish"), VolumeContext: podInfo(writer, false, attributes),
	}, last(e, control.Publish, data.Handle, &csi.NodePublishVolumeRequest{}))
	e.hasData(stagingDir(data), map[string]string{"driverName": e.driver.Name, "volumeHandle": data.Handle})
	e.hasData(publishDir(writer, data.PV.Name), map[string]string{
		"driverName": e.driver.Name, "volumeHandle": data.Handle, "specVolID": data.PV.Name, "nodeName": cluster.NodeName,
		"attachmentID": "csi-" + digest(data.Handle, e.driver.Name, cluster.NodeName), "volumeLifecycleMode": "Persistent",
	})
	e.expect(writer, "echo rows >/db/table; stat -c %a:%g /data /data/db/table; grep ' /data xfs' /proc/mounts | grep -o noatime", "2775:2000 644:2000 noatime")

	// A second pod shares the staging, and keeps it when the first goes.
	reader := newPod("reader", data)
	reader.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true
	reader = e.run(reader)
	e.check(want(last(e, control.Publish, data.Handle, &csi.NodePublishVolumeRequest{}).GetReadonly(), "the reader's volume is not published read-only"))
	e.keptSecret(digest("stage"), digest("publish"))
	e.Delete(writer)
	e.expect(reader, "cat /data/db/table; touch /data/new 2>&1 | grep -o Read-only", "rows Read-only")

	unstage := e.fault(control.Unstage, data.Handle, control.Fail)
	before := len(e.calls(control.Unstage, data.Handle))
	e.remove(reader)
	e.awaitCalls(before+3, control.Unstage, data.Handle, control.Answered)
	e.check(want(inUse(e.Node(), data), "the volume has left volumesInUse while it is staged"))
	unstage()
	e.awaitDetached(data)
	e.expect(e.run(newPod("heir", data)), "cat /data/db/table", "rows")
}

func TestRawBlock(t *testing.T) {
	e := parallel(t, loopcsi.Options{})
	disk := e.driver.Claim(e.Env, "disk", loopcsi.Raw)
	writer := e.run(newPod("writer", disk))
	e.expect(writer, "echo blocks | dd of=/disk conv=fsync 2>/dev/null; blockdev --getsize64 /disk", fmt.Sprint(320<<20))

	devices := csiDir + "/volumeDevices/"
	request := last(e, control.Publish, disk.Handle, &csi.NodePublishVolumeRequest{})
	link, err := os.Readlink(podDir(writer, "volumeDevices/kubernetes.io~csi", disk.PV.Name))
	device, _ := loop.Find(e.driver.Image(disk.Handle))
	e.check(err, want(request.GetVolumeCapability().GetBlock() != nil, "it is published as %v", request.GetVolumeCapability()),
		want(len(device.Holders()) == 1, "%q hold the device open, and one loop device should", device.Holders()))
	target := devices + "publish/" + disk.PV.Name + "/" + string(writer.UID)
	e.same("the paths", []string{devices + "staging/" + disk.PV.Name, target, target}, []string{request.GetStagingTargetPath(), request.GetTargetPath(), link})
	e.hasData(devices+disk.PV.Name+"/data", map[string]string{"driverName": e.driver.Name, "volumeHandle": disk.Handle, "specVolID": disk.PV.Name})

	reader := e.run(newPod("reader", disk))
	e.Delete(writer)
	e.expect(reader, "head -n1 /disk", "blocks")
}

// The driver has neither attachment nor staging, as a network file system's.
func TestGenericEphemeralAndOnePod(t *testing.T) {
	e := parallel(t, loopcsi.Options{Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}, Flags: []string{"--stage=false"}})
	scratch := e.driver.Provision(e.Env, "first-scratch")
	own := e.driver.Claim(e.Env, "own", func(pv *v1.PersistentVolumeSpec) { pv.AccessModes[0] = v1.ReadWriteOncePod })
	first := e.run(addMount(newPod("first", own), "scratch", v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{
		VolumeClaimTemplate: &v1.PersistentVolumeClaimTemplate{Spec: loopcsi.ClaimSpec(scratch.PV)},
	}}))
	e.expect(first, "echo mine >/own/file; stat -f -c %T /scratch /own", "xfs xfs")
	request := last(e, control.Publish, own.Handle, &csi.NodePublishVolumeRequest{})
	e.check(want(request.GetVolumeCapability().GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, "the access mode is %v", request.GetVolumeCapability()),
		want(request.GetStagingTargetPath() == "" && len(request.GetVolumeContext()) == 0, "the driver got what it did not ask for: %v", request),
		want(len(e.calls(control.Stage, own.Handle)) == 0, "a driver without staging was asked to stage"))

	// The pod names its node, so no scheduler has kept it away.
	second := e.create(newPod("second", own))
	e.awaitWarning(second, "ReadWriteOncePod")
	e.Delete(first)
	e.expect(e.WaitReady(second), "cat /own/file", "mine")
}

func TestFSGroupPolicy(t *testing.T) {
	t.Parallel()
	shared := func(pv *v1.PersistentVolumeSpec) { pv.AccessModes[0] = v1.ReadWriteMany }
	untyped := func(pv *v1.PersistentVolumeSpec) { pv.CSI.FSType = "" }
	const given, left, byDriver = "2775:2000", "755:0", "775:2000"
	for name, test := range map[string]struct {
		policy storagev1.FSGroupPolicy
		flags  []string
		want   []string // for a plain volume, a shared one and one without a type
	}{
		"default":    {storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy, nil, []string{given, left, left}},
		"File":       {storagev1.FileFSGroupPolicy, nil, []string{given, given, given}},
		"None":       {storagev1.NoneFSGroupPolicy, nil, []string{left, left, left}},
		"the driver": {storagev1.FileFSGroupPolicy, []string{"--mount-group"}, []string{byDriver, byDriver, byDriver}},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallel(t, loopcsi.Options{Spec: storagev1.CSIDriverSpec{FSGroupPolicy: &test.policy, AttachRequired: new(false)}, Flags: test.flags})
			pod := newPod("member", e.driver.Claim(e.Env, "plain"), e.driver.Claim(e.Env, "shared", shared), e.driver.Claim(e.Env, "untyped", untyped))
			e.expect(e.run(withGroup(pod, 2000)), "stat -c %a:%g /plain /shared /untyped", strings.Join(test.want, " "))
		})
	}
}

func TestInTreeVolumesAreMigrated(t *testing.T) {
	e := parallel(t, loopcsi.Options{Name: "ebs.csi.aws.com"})
	ebs := func(handle string) *v1.AWSElasticBlockStoreVolumeSource {
		return &v1.AWSElasticBlockStoreVolumeSource{VolumeID: handle, FSType: "xfs"}
	}
	node, err := e.Admin.StorageV1().CSINodes().Get(e.Ctx, cluster.NodeName, metav1.GetOptions{})
	e.Must(err)
	migrated := strings.Split(node.Annotations[v1.MigratedPluginsAnnotationKey], ",")
	e.check(want(slices.Contains(migrated, "kubernetes.io/aws-ebs"), "the migrated plugins are %q", migrated))

	claimed := e.driver.Claim(e.Env, "claimed", func(pv *v1.PersistentVolumeSpec) {
		pv.PersistentVolumeSource = v1.PersistentVolumeSource{AWSElasticBlockStore: ebs(pv.CSI.VolumeHandle)}
	})
	direct := e.driver.NewDisk("direct")
	pod := e.run(addMount(newPod("old", claimed), "direct", v1.VolumeSource{AWSElasticBlockStore: ebs(direct)}))
	e.expect(pod, "stat -f -c %T /claimed /direct", "xfs xfs")
	e.hasData(publishDir(pod, claimed.PV.Name), map[string]string{"driverName": e.driver.Name, "volumeHandle": claimed.Handle})
	e.hasData(publishDir(pod, e.driver.Name+"-"+direct), map[string]string{"driverName": e.driver.Name, "volumeHandle": direct})
}
