package gceviction_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestLeftoversGo(t *testing.T) {
	e := cluster.New(t)
	e.StartAgent(cluster.Settings{})
	create := func(name string) *v1.Pod {
		return e.Create(withScratch(cluster.Pod(name, cluster.Container("main", fill("/scratch/f", 1), "")), v1.EmptyDirVolumeSource{}))
	}
	living, wiped, abandoned := create("living"), create("wiped"), create("abandoned")
	living, wiped, abandoned = e.WaitReady(living), e.WaitReady(wiped), e.WaitReady(abandoned)
	links, _ := filepath.Glob("/var/log/containers/wiped_*")
	if len(links) != 1 {
		t.Fatalf("the pod's log links are %v", links)
	}

	// While no agent runs, two pods leave the API, and one of them the runtime too.
	e.KillAgent()
	for _, pod := range []*v1.Pod{wiped, abandoned} {
		e.Must(e.Pods.Delete(e.Ctx, pod.Name, *metav1.NewDeleteOptions(0)))
	}
	sandbox := e.Sandboxes(wiped)[0].GetId()
	_, errStop := e.CRI.StopPodSandbox(e.Ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
	_, errRemove := e.CRI.RemovePodSandbox(e.Ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox})
	e.Must(errors.Join(errStop, errRemove))

	// Other pods have left a user's data mounted and linked in their directories.
	precious := e.WriteFile("precious", []byte("data"))
	data := filepath.Dir(precious)
	for _, place := range []string{"volumes/kubernetes.io~csi/disk/mount", "volumes/kubernetes.io~local-volume/disk", "containers/stray"} {
		mount(e, data, filepath.Join(cluster.RootDir, "pods", string(uuid.NewUUID()), place), "", unix.MS_BIND, "")
	}
	e.Must(os.Symlink(data, podDir(wiped)+"/link"))
	e.Must(os.Symlink(data, logDir(wiped)+"/link"))
	if cluster.DefaultAgent() == cluster.Resizelet { // the kubelet empties a mount among the logs
		mount(e, data, "/var/log/pods/a_b_"+string(uuid.NewUUID())+"/main", "", unix.MS_BIND, "")
	}

	e.StartAgent(cluster.Settings{})
	for _, pod := range []*v1.Pod{wiped, abandoned} {
		waitAbsent(e, podDir(pod), logDir(pod))
		e.Eventually("the sandbox and cgroup of "+pod.Name+" to go", func() error {
			if len(e.Sandboxes(pod)) > 0 || e.PodCgroup(pod).Exists() {
				return errors.New("one is still there")
			}
			return nil
		})
	}
	waitAbsent(e, links...) // the last step of a sweep

	if got := contents(precious); got != "data" {
		t.Errorf("the user's file holds %q", got)
	}
	checkUntouched(t, e, living)
	e.Exec(living, "main", "test -s /scratch/f")
	if links, _ := filepath.Glob("/var/log/containers/living_*"); len(links) != 1 || contents(links[0]) == "" {
		t.Errorf("the running pod's log cannot be read through %v", links)
	}
}

func TestUnusedImagesGo(t *testing.T) {
	if cluster.DefaultAgent() == cluster.Kubelet && cluster.Patience() < 6*time.Minute {
		t.Skip("the kubelet's first round of removals fails, and its second comes after five minutes: set RESIZELET_PATIENCE=6m")
	}
	const unused, pinned, finished = "resizelet.test/unused:1", "resizelet.test/pinned:1", "resizelet.test/finished:1"
	const mounted = "resizelet.test/mounted:1"
	e := cluster.New(t)
	for _, name := range []string{unused, pinned, finished, mounted} {
		e.ImportImage(cluster.Image{Name: name})
	}
	image := func(name string) *runtimeapi.Image {
		status, err := e.CRIImages.ImageStatus(e.Ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
		e.Must(err)
		return status.GetImage()
	}
	e.Ctr("images", "label", pinned, "io.cri-containerd.pinned=pinned")
	e.Eventually("the image to be pinned", func() error {
		if !image(pinned).GetPinned() {
			return errors.New("the image is not pinned")
		}
		return nil
	})

	e.StartAgent(cluster.Settings{})
	pod := cluster.Pod("user", cluster.Container("main", cluster.Idle, ""))
	pod.Spec.InitContainers = []v1.Container{{Name: "init", Image: finished, Command: []string{"true"}}}
	mountedID := image(mounted).GetId()
	mounts := cluster.DefaultAgent() == cluster.Resizelet && !strings.HasPrefix(e.Node().Status.NodeInfo.ContainerRuntimeVersion, "containerd://1.")
	if mounts {
		pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{Image: &v1.ImageVolumeSource{Reference: mounted}}}}
		pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	}
	pod = e.Run(pod)
	if image(unused) == nil {
		t.Fatal("an image was removed below the threshold")
	}
	e.ImportImage(cluster.Image{Name: mounted, Files: map[string][]byte{"/newer": nil}}) // the tag moves on

	// Any disk is over this threshold, and no removal brings it under the low one.
	e.RestartAgent(cluster.Settings{Config: cluster.Config{"imageGCHighThresholdPercent": 1, "imageGCLowThresholdPercent": 0, "imageMinimumGCAge": "1ms"}})
	e.Eventually("the agent to run out of images to remove", func() error {
		events, err := e.Admin.CoreV1().Events("").List(e.Ctx, metav1.ListOptions{FieldSelector: "reason=FreeDiskSpaceFailed"})
		if err == nil && len(events.Items) == 0 {
			err = errors.New("the agent has not said so")
		}
		return err
	})
	for name, want := range map[string]bool{unused: false, pinned: true, finished: true, mountedID: mounts, cluster.Busybox: true, cluster.Pause: true} {
		if kept := image(name) != nil; kept != want {
			t.Errorf("%s: kept is %t, want %t", name, kept, want)
		}
	}
	checkUntouched(t, e, pod)
}
