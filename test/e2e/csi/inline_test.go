package csi_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

const (
	tokensKey = "csi.storage.k8s.io/serviceAccount.tokens"
	audience  = "vault"
)

// bothModes is a driver that also has inline volumes.
func bothModes() storagev1.CSIDriverSpec {
	return storagev1.CSIDriverSpec{
		PodInfoOnMount:       new(true),
		VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
	}
}

func (e *env) inline() v1.VolumeSource {
	return v1.VolumeSource{CSI: &v1.CSIVolumeSource{Driver: e.driver.Name}}
}

func inlineHandle(pod *v1.Pod, volume string) string { return "csi-" + digest(string(pod.UID), volume) }

// token returns the token among a driver's, once the apiserver has said that it is the pod's.
func (e *env) token(pod *v1.Pod, tokens string) string {
	e.t.Helper()
	var byAudience map[string]authenticationv1.TokenRequestStatus
	e.Must(json.Unmarshal([]byte(tokens), &byAudience))
	token := byAudience[audience].Token
	review, err := e.Admin.AuthenticationV1().TokenReviews().Create(e.Ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{audience}},
	}, metav1.CreateOptions{})
	e.Must(err)
	if !slices.Contains(review.Status.User.Extra["authentication.kubernetes.io/pod-uid"], string(pod.UID)) {
		e.t.Fatalf("the token is not the pod's: %+v", review.Status)
	}
	return token
}

// touch changes the pod, which is when either agent looks at its volumes again.
func (e *env) touch(pod *v1.Pod, value string) {
	e.t.Helper()
	e.Kubectl("annotate", "--overwrite", "pod", pod.Name, "touched="+value)
}

func TestInlineWithTokensAndRepublishing(t *testing.T) {
	spec := bothModes()
	spec.TokenRequests, spec.RequiresRepublish = []storagev1.TokenRequest{{Audience: audience}}, new(true)
	e := parallel(t, loopcsi.Options{Spec: spec})
	source, attributes := e.inline(), map[string]string{"path": "db/password"}
	source.CSI.VolumeAttributes, source.CSI.NodePublishSecretRef = attributes, &v1.LocalObjectReference{Name: e.secret("login").Name}
	pod := e.run(addMount(newPod("client"), "keys", source))
	handle := inlineHandle(pod, "keys")

	request := last(e, control.Publish, handle, &csi.NodePublishVolumeRequest{})
	token := e.token(pod, request.GetVolumeContext()[tokensKey])
	delete(request.GetVolumeContext(), tokensKey)
	e.same("NodePublishVolume", &csi.NodePublishVolumeRequest{
		VolumeId: handle, TargetPath: publishDir(pod, "keys") + "/mount", Secrets: secretData("login"), VolumeContext: podInfo(pod, true, attributes),
		VolumeCapability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		},
	}, request)
	e.hasData(publishDir(pod, "keys"), map[string]string{"volumeHandle": handle, "specVolID": "keys", "volumeLifecycleMode": "Ephemeral"})
	e.Exec(pod, "main", "echo kept >/keys/file")

	e.touch(pod, "once")
	e.awaitCalls(2, control.Publish, handle, control.Answered)
	e.token(pod, last(e, control.Publish, handle, &csi.NodePublishVolumeRequest{}).GetVolumeContext()[tokensKey])

	cluster.ResizeletOnly(t, "the kubelet removes the volume's record when republishing fails")
	e.fault(control.Publish, handle, control.Quote)
	e.touch(pod, "twice")
	e.awaitWarning(pod, control.FailMessage)
	e.expect(pod, "cat /keys/file", "kept")
	e.hasData(publishDir(pod, "keys"), map[string]string{"volumeHandle": handle})
	e.check(want(len(e.mounts(string(pod.UID))) == 1 && len(e.calls(control.Unpublish, handle)) == 0, "a failed call to publish again has cost the pod its mount"))
	e.keptSecret(token, digest("login"))

	lift := e.fault(control.Publish, handle, control.Hang)
	e.touch(pod, "thrice")
	e.awaitCalls(1, control.Publish, handle, control.Hanging)
	e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "cpu=20m:700m"}))
	calls := e.calls(control.Publish, handle)
	e.same("the last call, after the resize", control.Hanging, calls[len(calls)-1].State)
	lift()
	e.undisturbed(pod)
}
