package lifecycle_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// furnished is a pod with something of each kind that a deletion must remove.
func (s *scene) furnished(name string, main v1.Container) *v1.Pod {
	main.Resources = cluster.Resources("cpu=10m: memory=16Mi:64Mi")
	main.VolumeMounts = append(main.VolumeMounts,
		v1.VolumeMount{Name: "memory", MountPath: "/memory"}, v1.VolumeMount{Name: "disk", MountPath: "/part", SubPath: "part"})
	pod := s.pod(name, v1.RestartPolicyAlways, main)
	pod.Spec.Volumes = append(pod.Spec.Volumes,
		v1.Volume{Name: "memory", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}},
		v1.Volume{Name: "disk", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}})
	return pod
}

func (s *scene) cgroupGone(pod *v1.Pod) error {
	if group := s.PodCgroup(pod); group.Exists() {
		return errors.New("the cgroup " + group.Path)
	}
	return nil
}

// traces names what the node has of a pod, by kind.
func (s *scene) traces(pod *v1.Pod) map[string]bool {
	s.t.Helper()
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	s.Must(err)
	exists := func(pattern string) bool {
		found, err := filepath.Glob(pattern)
		s.Must(err)
		return len(found) > 0
	}
	return map[string]bool{
		"sandbox":    len(s.Sandboxes(pod)) > 0,
		"container":  len(s.Containers(pod)) > 0,
		"cgroup":     s.PodCgroup(pod).Exists(),
		"mount":      strings.Contains(string(mounts), string(pod.UID)),
		"folder":     exists(filepath.Join(cluster.RootDir, "pods", string(pod.UID))),
		"log folder": exists("/var/log/pods/*_" + string(pod.UID)),
		"log link":   exists("/var/log/containers/" + pod.Name + "_" + pod.Namespace + "_*"),
		"address":    exists("/var/lib/cni/networks/*/" + pod.Status.PodIP),
	}
}

// runFurnished also proves that traces can see each kind.
func (s *scene) runFurnished(name string, main v1.Container) *v1.Pod {
	s.t.Helper()
	pod := s.Run(s.furnished(name, main))
	for kind, present := range s.traces(pod) {
		if !present {
			s.t.Errorf("the running pod %s has no %s", name, kind)
		}
	}
	return pod
}

func (s *scene) wantNoTrace(pod *v1.Pod) {
	s.t.Helper()
	s.Eventually("the node to forget pod "+pod.Name, func() error {
		var left []error
		for kind, present := range s.traces(pod) {
			if present {
				left = append(left, fmt.Errorf("the pod's %s is left", kind))
			}
		}
		return errors.Join(left...)
	})
}

func TestGracefulDeletion(t *testing.T) {
	s := parallelScene(t)
	main := container("main", "trap 'note draining; await drained; exit 0' TERM; note up; sleep 2147483647 & wait")
	main.ReadinessProbe = execProbe("! grep draining /journal/lines")
	main.LivenessProbe = execProbe("! grep draining /journal/lines") // which must not cut the grace period short
	main.LivenessProbe.TerminationGracePeriodSeconds = new(int64(1))
	pod := s.runFurnished("leaving", main)
	s.awaitLine("up", 1)
	history := s.Record(pod)

	s.deleteWithin(pod, longGrace)
	s.awaitLine("draining", 1)
	s.Wait(pod, "not Ready", func(p *v1.Pod) bool { return !ready(p) })
	s.raise("drained")
	last := history.Wait("a final phase", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodSucceeded })
	s.wantExit(cluster.Status(last.Pod, "main").State, 0, "Completed")
	s.WaitGone(pod)
	s.wantNoTrace(pod)
	s.wantJournal("up", "draining") // and the journal, a hostPath, is still there
}

const deaf = "trap 'note ignored' TERM; note up; while :; do sleep 2147483647 & wait; done"

func TestDeafContainerIsKilledAfterItsGracePeriod(t *testing.T) {
	s := parallelScene(t)
	const grace = 4
	pod := s.Run(s.pod("deaf", v1.RestartPolicyAlways, container("main", deaf)))
	s.awaitLine("up", 1)
	history := s.Record(pod)
	asked := time.Now()
	s.deleteWithin(pod, grace)
	last := history.Wait("a final phase", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodFailed })
	s.wantExit(cluster.Status(last.Pod, "main").State, 137, "Error")
	// The API keeps the deadline in whole seconds.
	if took := last.Seen.Sub(asked); took < (grace-1)*time.Second {
		t.Errorf("the container was dead after %s of its %d s", took, grace)
	}
	s.WaitGone(pod)
}

func TestSecondDeletionShortensTheGracePeriod(t *testing.T) {
	cluster.ResizeletOnly(t, "after a forced deletion the kubelet sits out the first grace period")
	s := parallelScene(t)
	for name, grace := range map[string]int64{"shortened": 1, "forced": 0} {
		pod := s.runFurnished(name, container("main", strings.ReplaceAll(deaf, "note ", "note "+name+" ")))
		s.awaitLine(name+" up", 1)
		s.deleteWithin(pod, longGrace)
		s.awaitLine(name+" ignored", 1)
		s.deleteWithin(pod, grace)
		defer s.wantNoTrace(pod)
	}
}

func TestForcedDeletionAndANamesake(t *testing.T) {
	s := parallelScene(t)
	old := s.runFurnished("db-0", container("main", cluster.Idle))
	s.deleteWithin(old, 0)
	fresh := s.Run(s.pod("db-0", v1.RestartPolicyAlways, container("other", cluster.Idle)))
	old.Name = "db-0-old" // the links in /var/log/containers that bear the name are now the namesake's
	s.wantNoTrace(old)
	if now := s.Get(fresh); !ready(now) || cluster.Status(now, "other").RestartCount != 0 {
		t.Errorf("the namesake has the status %s", &now.Status)
	}
}

func TestDeletionDuringInit(t *testing.T) {
	s := parallelScene(t)
	pod := s.furnished("early", container("main", "note main"))
	pod.Spec.InitContainers = []v1.Container{container("wait", "serve wait"), container("next", "note next")}
	pod = s.Create(pod)
	s.awaitLine("wait up", 1)
	pod = s.Wait(pod, "an address", func(p *v1.Pod) bool { return p.Status.PodIP != "" })
	history := s.Record(pod)
	s.Delete(pod)
	s.wantNoTrace(pod)
	s.wantJournal("wait up", "wait down") // its exit with 0 starts nothing

	// A Job's failure policy would take an exit code of theirs for the program's.
	last := history.Wait("a final phase", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodFailed })
	for _, name := range []string{"next", "main"} {
		if got := cluster.Status(last.Pod, name); waitingFor(got) != "PodInitializing" {
			t.Errorf("a container whose turn never came has the status %s", &got)
		}
	}
}

func TestPodWithTheLongestName(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet cannot make the pod's log folder")
	s := parallelScene(t)
	pod := s.Run(s.furnished(strings.Repeat("n", 253), container("main", "echo hello; "+cluster.Idle)))
	s.WaitLog(pod, "main", "hello")
	s.Delete(pod)
	pod.Name = "gone" // no file could have the whole name
	s.wantNoTrace(pod)
}

func TestDeletionDuringPostStartHook(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet waits for the hook to end")
	s := parallelScene(t)
	main := container("main", "serve main")
	main.Lifecycle = &v1.Lifecycle{PostStart: hook("note hook; sleep 2147483647")}
	pod := s.Create(s.pod("early", v1.RestartPolicyAlways, main))
	s.awaitLine("hook", 1)
	s.awaitLine("main up", 1)
	s.Delete(pod)
	if s.count("main down") != 1 {
		t.Errorf("the container got no SIGTERM: %q", s.journal())
	}
}
