// Package gceviction_test tests actors/gc and actors/eviction: a node cleans up after
// its pods, and protects itself from them. Each test starts an agent with settings of its own.
package gceviction_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{NoAgent: true, Agent: cluster.Settings{Config: cluster.Config{
		"volumeStatsAggPeriod":             "1s",
		"evictionPressureTransitionPeriod": "1ms",
	}}})
}

// together runs subtests that mostly wait all at once, which t.Parallel does not.
func together(t *testing.T, tests map[string]func(*testing.T, *cluster.Env)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(t, cluster.New(t)) }) })
	}
	all.Wait()
}

// idleVictim is cluster.Idle for a pod that may be evicted. The kubelet reports one
// that then exits with 0 as Succeeded, which a Job would take for work done.
func idleVictim() string {
	if cluster.DefaultAgent() == cluster.Kubelet {
		return strings.Replace(cluster.Idle, "exit 0", "exit 143", 1)
	}
	return cluster.Idle
}

// fill is a script that writes so many KiB to a file, and then idles.
func fill(path string, kib int) string {
	return fmt.Sprintf("dd if=/dev/zero of=%s bs=1024 count=%d 2>/dev/null && echo filled; %s", path, kib, idleVictim())
}

// withScratch mounts an emptyDir at /scratch in each of the pod's containers.
func withScratch(pod *v1.Pod, source v1.EmptyDirVolumeSource) *v1.Pod {
	pod.Spec.Volumes = []v1.Volume{{Name: "scratch", VolumeSource: v1.VolumeSource{EmptyDir: &source}}}
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].VolumeMounts = []v1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
	}
	return pod
}

func logDir(pod *v1.Pod) string {
	return fmt.Sprintf("/var/log/pods/%s_%s_%s", pod.Namespace, pod.Name, pod.UID)
}

func podDir(pod *v1.Pod) string { return cluster.RootDir + "/pods/" + string(pod.UID) }

// mount mounts in the cluster's own namespace, which takes the mount with it.
func mount(e *cluster.Env, source, target, kind string, flags uintptr, options string) {
	e.Must(os.MkdirAll(target, 0o755))
	e.Must(unix.Mount(source, target, kind, flags, options))
}

func waitAbsent(e *cluster.Env, paths ...string) {
	for _, path := range paths {
		e.Eventually(path+" to go", func() error {
			if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
				return errors.Join(errors.New("the path is still there"), err)
			}
			return nil
		})
	}
}

func waitEvicted(t *testing.T, e *cluster.Env, pod *v1.Pod, why string) *v1.Pod {
	t.Helper()
	pod = e.WaitPhase(pod, v1.PodFailed)
	if pod.Status.Reason != "Evicted" || !strings.Contains(pod.Status.Message, why) {
		t.Errorf("%s failed with %q, %q; want Evicted, %q", pod.Name, pod.Status.Reason, pod.Status.Message, why)
	}
	return pod
}

// checkUntouched fails unless each pod's first run of "main" is still going.
func checkUntouched(t *testing.T, e *cluster.Env, pods ...*v1.Pod) {
	t.Helper()
	for _, pod := range pods {
		if now := e.Get(pod); now.Status.Phase != v1.PodRunning || cluster.Status(now, "main").RestartCount != 0 {
			t.Errorf("%s should have been left running, but is %s: %s", pod.Name, now.Status.Phase, now.Status.Message)
		} else {
			e.Exec(now, "main", "true")
		}
	}
}
