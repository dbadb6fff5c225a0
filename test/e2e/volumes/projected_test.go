package volumes

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// checkToken asks the apiserver whether a token stands for the pod.
func (e env) checkToken(pod *v1.Pod, token string, audiences ...string) error {
	review, err := e.Admin.AuthenticationV1().TokenReviews().Create(e.Ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	if user := review.Status.User; user.Username != "system:serviceaccount:"+e.Namespace+":default" ||
		!slices.Contains(user.Extra["authentication.kubernetes.io/pod-uid"], string(pod.UID)) {
		return fmt.Errorf("the token is not the pod's: %+v", review.Status)
	}
	return nil
}

func TestServiceAccount(t *testing.T) {
	e := parallel(t)
	pod := newPod("client", "name: vault, projected: {sources: [{serviceAccountToken: {path: jwt, audience: vault, expirationSeconds: 600}}]}")
	pod.Spec.SecurityContext = &v1.PodSecurityContext{RunAsUser: new(int64(1000))}
	pod = e.Run(pod)

	e.Must(e.checkToken(pod, e.Exec(pod, "main", "cat "+accountDir+"/token")))
	forVault := e.Exec(pod, "main", "cat /vault/jwt")
	e.Must(e.checkToken(pod, forVault, "vault"))
	if e.checkToken(pod, forVault) == nil {
		t.Error("the apiserver takes a token that is meant for another audience")
	}
	e.expect(pod, "cat "+accountDir+"/namespace", e.Namespace)
	e.expectFile(cluster.CAFile, e.Exec(pod, "main", "cat "+accountDir+"/ca.crt"))
	e.expect(pod, "cd "+accountDir+"; stat -Lc '%a %u' token ca.crt; stat -fc %T .", "600 1000 644 0 tmpfs")
	e.expectReadOnly(pod, accountDir)
	e.remove(pod)
}

func TestFilesAndFolders(t *testing.T) {
	e := parallel(t)
	e.configure("app", map[string]string{"a": "one\n", "b": "two\n"})
	e.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: raw}, immutable: true, binaryData: {blob: AP8=}}")
	pod := newPod("files",
		"name: config, configMap: {name: app}",
		"name: secret, secret: {secretName: app, defaultMode: 0400, items: [{key: a, path: deep/er/a}, {key: b, path: b, mode: 0755}]}",
		"name: self, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}",
		"name: all, projected: {sources: [{configMap: {name: raw}}, {secret: {name: app, optional: true, items: [{key: a, path: a}, {key: none, path: none}]}}]}",
		"name: absent, configMap: {name: absent, optional: true}",
	)
	pod.Spec.Volumes = append(pod.Spec.Volumes, parse[v1.Volume]("name: unused, secret: {secretName: absent}"))
	pod.Spec.AutomountServiceAccountToken = new(false)
	mount(pod, "name: secret, mountPath: /config/nested")
	mount(pod, "name: config, mountPath: /etc/b.conf, subPath: b")
	grouped := pod.DeepCopy()
	grouped.Name, grouped.Spec.SecurityContext = "grouped", &v1.PodSecurityContext{FSGroup: new(int64(2000)), RunAsUser: new(int64(1000))}
	grouped, pod = e.Create(grouped), e.Run(pod)

	e.expect(pod, "cat /config/a /secret/deep/er/a /config/nested/b /etc/b.conf /self/name", "one one two two files")
	e.expect(pod, "ls /all /absent; od -An -tx1 /all/blob; readlink /config/a", "/absent: /all: a blob 00 ff ..data/a")
	const modes = "stat -Lc %a:%g /config /config/a /secret /secret/..data /secret/deep/er /secret/deep/er/a /secret/b"
	e.expect(pod, modes, "777:0 644:0 1777:0 755:0 755:0 400:0 755:0")
	e.expect(e.WaitReady(grouped), modes, "2777:2000 644:2000 3777:2000 2755:2000 2755:2000 440:2000 755:2000")
	e.expectReadOnly(pod, "/config", "/secret", "/self", "/all")

	e.expectFile(podDir(pod, "volumes/kubernetes.io~configmap/config/a"), "one")
	e.expectFile(podDir(pod, "volume-subpaths/config/main/6"), "two")
	e.expectFile(podDir(pod, "plugins/kubernetes.io~empty-dir/wrapped_secret/ready"), "")
	want := []string{
		"volumes/kubernetes.io~downward-api/self tmpfs",
		"volumes/kubernetes.io~projected/all tmpfs",
		"volumes/kubernetes.io~secret/secret tmpfs",
	}
	if got := e.mountsOf(pod); len(got) == 0 || !slices.Equal(got[1:], want) { // the first is the subPath
		t.Errorf("the pod's mounts are %q, want a subPath and %q", got, want)
	}
	e.remove(pod)
}

func TestUpdatesAreAtomic(t *testing.T) {
	e := parallel(t)
	e.configure("app", map[string]string{"a": "0\n", "b": "0\n", "dropped": ""})
	pod := newPod("reader",
		"name: config, configMap: {name: app}",
		"name: secret, secret: {secretName: app}",
		"name: late, configMap: {name: late, optional: true}",
		"name: self, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}",
	)
	mount(pod, "name: config, mountPath: /pinned, subPath: a")
	pod = e.Run(pod)

	versions := map[string]bool{}
	for i := 1; i <= 3; i++ {
		n := strconv.Itoa(i)
		e.configure("app", map[string]string{"a": n + "\n", "b": n + "\n", "added": ""})
		e.await(pod, "cat /config/a /secret/a", n+" "+n)
		e.expect(pod, "cat /config/b /secret/b", n+" "+n)
		version, err := os.Readlink(podDir(pod, "volumes/kubernetes.io~configmap/config/..data"))
		e.Must(err)
		versions[version] = true
	}
	if len(versions) != 3 {
		t.Errorf("three updates made ..data point to %v", versions)
	}
	e.await(pod, "ls /config /secret; ls -A /config | wc -l", "/config: a added b /secret: a added b 5")
	e.expect(pod, "cat /pinned", "0")

	e.configure("late", map[string]string{"here": "now"})
	e.await(pod, "cat /late/here", "now")
	e.Kubectl("label", "pod", pod.Name, "tier=gold")
	e.await(pod, "cat /self/labels", `tier="gold"`)

	e.Kubectl("delete", "configmap", "app", "late")
	e.await(pod, "ls /late", "")
	e.WaitEvent(pod, "FailedMount")
	e.expect(pod, "cat /config/a", "3")
}

func TestWaitsForAMissingObject(t *testing.T) {
	e := parallel(t)
	pod := e.Create(newPod("early", "name: secret, secret: {secretName: app, items: [{key: wanted, path: wanted}]}"))
	e.awaitRefusal(pod, `secret "app" not found`)
	e.configure("app", map[string]string{"other": ""})
	e.awaitRefusal(pod, "wanted")
	e.configure("app", map[string]string{"wanted": "yes"})
	e.expect(e.WaitReady(pod), "cat /secret/wanted", "yes")
}
