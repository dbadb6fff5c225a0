package volumes

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// Each agent finds the other's volumes in place, keeps them current, and removes them.
func TestAgentsTakeOverEachOthersVolumes(t *testing.T) {
	cluster.ResizeletOnly(t, "it needs both agents")
	e := newEnv(t)
	kubelet := cluster.Settings{Agent: cluster.Kubelet, Config: quickKubelet}
	e.configure("app", map[string]string{"turn": "first\n"})
	data := e.persistent("data", "local: {path: %s}")
	run := func(name string) (*v1.Pod, []string) {
		pod := newPod(name,
			"name: config, configMap: {name: app}", "name: secret, secret: {secretName: app}",
			"name: disk, emptyDir: {}", "name: ram, emptyDir: {medium: Memory, sizeLimit: 8Mi}",
			"name: data, persistentVolumeClaim: {claimName: data}",
		)
		mount(pod, "name: data, mountPath: /sub, subPath: "+name)
		pod = e.Run(pod)
		e.Exec(pod, "main", "echo kept | tee /disk/file /ram/file /sub/file")
		return pod, e.mountsOf(pod)
	}
	check := func(turn string, pod *v1.Pod, mounts []string) {
		t.Helper()
		e.configure("app", map[string]string{"turn": turn + "\n"})
		e.await(pod, "cat /config/turn /secret/turn", turn+" "+turn)
		e.expect(pod, "cat /disk/file /ram/file /sub/file", "kept kept kept")
		e.Must(e.checkToken(pod, e.Exec(pod, "main", "cat "+accountDir+"/token")))
		if now := e.mountsOf(pod); !slices.Equal(now, mounts) {
			t.Errorf("%s: the mounts of %s were %q, and are %q", turn, pod.Name, mounts, now)
		}
		if was, is := cluster.Status(pod, "main").ContainerID, cluster.Status(e.Get(pod), "main").ContainerID; was != is {
			t.Errorf("%s: the container of %s was %s, and is %s", turn, pod.Name, was, is)
		}
	}

	ours, ourMounts := run("ours")
	e.RestartAgent(kubelet)
	theirs, theirMounts := run("theirs")
	check("kubelet", ours, ourMounts)
	e.remove(ours)

	e.Kubectl("delete", "--wait=false", "pvc/data") // it stays for as long as a pod uses it
	e.RestartAgent(cluster.Settings{})
	check("resizelet", theirs, theirMounts)
	for _, event := range e.Events(theirs) {
		if event.Reason == "FailedMount" {
			t.Errorf("FailedMount: %s", event.Message)
		}
	}
	e.remove(theirs)
	e.expectFile(data+"/ours/file", "kept")
	e.expectFile(data+"/theirs/file", "kept")
}

func TestCatchesUpAfterAKill(t *testing.T) {
	e := newEnv(t)
	e.configure("app", map[string]string{"key": "before"})
	data := e.persistent("data", "local: {path: %s}")
	stays := e.Create(newPod("stays",
		"name: config, configMap: {name: app}",
		"name: token, projected: {sources: [{serviceAccountToken: {path: jwt, expirationSeconds: 600}}]}",
	))
	goes := e.Run(newPod("goes", "name: data, persistentVolumeClaim: {claimName: data}", "name: secret, secret: {secretName: app}"))
	e.Exec(goes, "main", "echo kept >/data/file")
	stays = e.WaitReady(stays)

	e.KillAgent()
	e.configure("app", map[string]string{"key": "after"})
	e.Must(e.Pods.Delete(e.Ctx, goes.Name, *metav1.NewDeleteOptions(0)))
	// The shortest life that the apiserver grants is too long to wait out, so the
	// pod is given a token that falls due in a few seconds.
	issued := time.Now().Add(5*time.Second - 8*time.Minute).Unix()
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"iat":%d,"exp":%d}`, issued, issued+600))
	e.Must(os.WriteFile(podDir(stays, "volumes/kubernetes.io~projected/token/jwt"), []byte("e30."+claims+".e30"), 0o644))
	e.StartAgent(cluster.Settings{})

	e.await(stays, "cat /config/key", "after")
	e.Eventually("a new token", func() error { return e.checkToken(stays, e.Exec(stays, "main", "cat /token/jwt")) })
	e.awaitNoTrace(goes)
	e.expectFile(data+"/file", "kept")
}
