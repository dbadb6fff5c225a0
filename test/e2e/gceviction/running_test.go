package gceviction_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestRunningNode(t *testing.T) {
	cluster.New(t).StartAgent(cluster.Settings{Config: cluster.Config{
		"containerLogMaxSize": "16Ki", "containerLogMaxFiles": 3, "containerLogMonitorInterval": "3s",
		"podPidsLimit": 24,
	}})
	together(t, map[string]func(*testing.T, *cluster.Env){
		"log rotation":    logsRotate,
		"dead containers": deadContainersGo,
		"dead sandboxes":  deadSandboxesGo,
		"pids limit":      processesAreLimited,
		"storage limits":  storageIsLimited,
		"summary":         summaryShowsUsage,
	})
}

func logsRotate(t *testing.T, e *cluster.Env) {
	pod := e.Run(cluster.Pod("chatty", cluster.Container("main", cluster.Idle, "")))
	log := e.Container(pod, "main").GetLogPath()
	// One write each, so that no rotation falls inside a burst.
	for burst := range 4 {
		e.Exec(pod, "main", fmt.Sprintf("(head -c 20000 /dev/zero | tr '\\0' x; echo ' burst %d') >/tmp/line; cat /tmp/line >/proc/1/fd/1", burst))
		e.Eventually("the log to rotate", func() error {
			if old := rotations(log); len(old) == 0 || !strings.Contains(contents(old[len(old)-1]), "xxxx") {
				return errors.New("there is no old file")
			} else if info, err := os.Stat(log); err != nil || info.Size() >= 16<<10 || !strings.Contains(contents(old[len(old)-1])+contents(log), fmt.Sprint("burst ", burst)) {
				return fmt.Errorf("the old files are %v", old)
			}
			return nil
		})
	}
	e.Eventually("two old files, the older one compressed", func() error {
		old := rotations(log)
		if len(old) != 2 || !strings.HasSuffix(old[0], ".gz") || strings.HasSuffix(old[1], ".gz") {
			return fmt.Errorf("there are %v", old)
		}
		if kept := contents(old[0]) + contents(old[1]) + contents(log); !strings.Contains(kept, "burst 2") || strings.Contains(kept, "burst 0") {
			return errors.New("they are not the newest")
		}
		return nil
	})
	e.Exec(pod, "main", "echo afterwards >/proc/1/fd/1")
	e.WaitLog(pod, "main", "afterwards")
	if got := e.Kubectl("logs", pod.Name); !strings.HasSuffix(got, "afterwards\n") {
		t.Errorf("kubectl logs printed %q", got)
	}
}

func rotations(log string) []string {
	old, _ := filepath.Glob(log + ".*")
	return old
}

// contents is empty for a file that is gone or damaged.
func contents(path string) string {
	data, _ := os.ReadFile(path)
	if !strings.HasSuffix(path, ".gz") {
		return string(data)
	}
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(reader)
	}
	if err != nil {
		return ""
	}
	return string(data)
}

func deadContainersGo(t *testing.T, e *cluster.Env) {
	// The first two runs fail.
	script := "echo >>/scratch/runs; n=$(wc -l </scratch/runs); echo run $n; [ $n -ge 3 ] || exit 1; " + cluster.Idle
	pod := e.Create(withScratch(cluster.Pod("flaky", cluster.Container("main", script, "")), v1.EmptyDirVolumeSource{}))
	pod = e.Wait(pod, "its third run", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		return status.RestartCount == 2 && status.State.Running != nil
	})
	e.Eventually("only the last two runs to be left", func() error {
		var attempts []uint32
		for _, c := range e.Containers(pod) {
			attempts = append(attempts, c.GetMetadata().GetAttempt())
		}
		if slices.Sort(attempts); !slices.Equal(attempts, []uint32{1, 2}) {
			return fmt.Errorf("the runtime has %v", attempts)
		}
		return nil
	})
	waitAbsent(e, logDir(pod)+"/main/0.log")
	if got := e.Kubectl("logs", "--previous", pod.Name); got != "run 2\n" {
		t.Errorf("the previous run printed %q", got)
	}

	e.Delete(pod)
	waitAbsent(e, podDir(pod), logDir(pod))
	e.Eventually("nothing to be left of the pod", func() error {
		links, _ := filepath.Glob("/var/log/containers/flaky_*")
		if sandboxes, cgroup := e.Sandboxes(pod), e.PodCgroup(pod).Exists(); len(links)+len(sandboxes) > 0 || cgroup {
			return fmt.Errorf("links %v, %d sandboxes, cgroup %t", links, len(sandboxes), cgroup)
		}
		return nil
	})
}

// A dead sandbox stays for as long as it holds a container's previous run.
func deadSandboxesGo(_ *testing.T, e *cluster.Env) {
	pod := e.Run(cluster.Pod("unlucky", cluster.Container("main", cluster.Idle, "")))
	first := e.Sandboxes(pod)[0].GetId()
	for restarts := range int32(2) {
		_, err := e.CRI.StopPodSandbox(e.Ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: readySandbox(e, pod)})
		e.Must(err)
		e.Wait(pod, "a run in a new sandbox", func(p *v1.Pod) bool {
			status := cluster.Status(p, "main")
			return status.RestartCount > restarts && status.State.Running != nil
		})
	}
	e.Eventually("the first sandbox to go", func() error {
		if slices.ContainsFunc(e.Sandboxes(pod), func(s *runtimeapi.PodSandbox) bool { return s.GetId() == first }) {
			return errors.New("the sandbox is still there")
		}
		return nil
	})
}

func readySandbox(e *cluster.Env, pod *v1.Pod) string {
	for _, s := range e.Sandboxes(pod) {
		if s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
			return s.GetId()
		}
	}
	return ""
}

func processesAreLimited(t *testing.T, e *cluster.Env) {
	script := "sh -c 'for i in $(seq 40); do sleep 600 & done; echo all started' 2>&1; echo over; exec sleep 600"
	pod := e.Run(cluster.Pod("forker", cluster.Container("main", script, "")))
	if got := e.PodCgroup(pod).Read("pids.max"); got != "24" {
		t.Errorf("pids.max is %s, want 24", got)
	}
	if got := e.WaitLog(pod, "main", "over"); !strings.Contains(got, "can't fork") || strings.Contains(got, "all started") {
		t.Errorf("starting 40 processes printed %q", got)
	}
}

func storageIsLimited(t *testing.T, e *cluster.Env) {
	const limit = "ephemeral-storage=1Mi"
	capped := v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}
	modest := e.Run(withScratch(cluster.Pod("modest", cluster.Container("main", fill("/scratch/f", 512), limit)), capped))
	greedy := map[string]*v1.Pod{
		`Usage of EmptyDir volume "scratch" exceeds the limit "1Mi"`: withScratch(
			cluster.Pod("volume", cluster.Container("main", fill("/scratch/f", 2048), "")), capped),
		"Pod ephemeral local storage usage exceeds the total limit of containers 1Mi": withScratch(
			cluster.Pod("total", cluster.Container("main", fill("/scratch/f", 2048), limit)), v1.EmptyDirVolumeSource{}),
		`Container main exceeded its local ephemeral storage limit "1Mi"`: cluster.Pod("layer",
			cluster.Container("main", fill("/tmp/f", 2048), limit), cluster.Container("roomy", cluster.Idle, "ephemeral-storage=8Mi")),
	}
	for why, pod := range greedy {
		greedy[why] = e.Create(pod)
	}
	for why, pod := range greedy {
		if got := cluster.Condition(waitEvicted(t, e, pod, why), v1.DisruptionTarget); got.Status == v1.ConditionTrue {
			t.Errorf("%s passed its own limit, and has the condition %+v", pod.Name, got)
		}
		e.WaitEvent(pod, "Evicted")
		waitAbsent(e, podDir(pod)+"/volumes/kubernetes.io~empty-dir/scratch")
	}
	checkUntouched(t, e, modest)
	series := e.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/metrics")
	for _, limit := range []string{"emptydirfs", "ephemeralpodfs", "ephemeralcontainerfs"} {
		if want := `kubelet_evictions{eviction_signal="` + limit + `.limit"} 1`; !strings.Contains(series, want) {
			t.Errorf("/metrics lacks %s", want)
		}
	}
}

func summaryShowsUsage(_ *testing.T, e *cluster.Env) {
	script := "dd if=/dev/zero of=/dev/shm/f bs=1M count=8; dd if=/dev/zero of=/tmp/f bs=1M count=2; " + fill("/scratch/f", 3072)
	pod := e.Run(withScratch(cluster.Pod("busy", cluster.Container("main", script, "memory=64Mi")), v1.EmptyDirVolumeSource{}))
	e.WaitLog(pod, "main", "filled")
	capacity := e.Node().Status.Capacity.Memory().Value()
	waitSummary(e, pod, func(node statsapi.NodeStats, pod statsapi.PodStats) error { return checkUsage(node, pod, capacity) })
}

// waitSummary waits until /stats/summary has the pod and its one container, and passes check.
func waitSummary(e *cluster.Env, pod *v1.Pod, check func(statsapi.NodeStats, statsapi.PodStats) error) {
	e.Eventually("the summary to show the usage of "+pod.Name, func() error {
		text, err := e.Admin.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", cluster.NodeName, "proxy/stats/summary").DoRaw(e.Ctx)
		var summary statsapi.Summary
		if err := errors.Join(err, json.Unmarshal(text, &summary)); err != nil {
			return err
		}
		i := slices.IndexFunc(summary.Pods, func(s statsapi.PodStats) bool { return s.PodRef.UID == string(pod.UID) })
		if i < 0 || len(summary.Pods[i].Containers) != 1 {
			return errors.New("the summary lacks the pod or its container")
		}
		return check(summary.Node, summary.Pods[i])
	})
}

func checkUsage(node statsapi.NodeStats, pod statsapi.PodStats, capacity int64) error {
	const mi = 1 << 20
	main := pod.Containers[0]
	scratch := slices.IndexFunc(pod.VolumeStats, func(v statsapi.VolumeStats) bool { return v.Name == "scratch" })
	if scratch < 0 || main.CPU == nil || main.Memory == nil || main.Rootfs == nil || main.Logs == nil || main.StartTime.IsZero() ||
		pod.Memory == nil || pod.EphemeralStorage == nil || pod.Network == nil || pod.Network.Name != "eth0" || pod.ProcessStats == nil ||
		node.Memory == nil || node.Fs == nil || node.Runtime == nil || node.Runtime.ImageFs == nil || node.Rlimit == nil {
		return fmt.Errorf("parts are missing: %+v, %+v", node, pod)
	}
	var errs []error
	between := func(what string, low, high uint64, parts ...*uint64) {
		var got uint64
		for _, part := range parts {
			got += ptr.Deref(part, 0)
		}
		if got < low || got > high {
			errs = append(errs, fmt.Errorf("%s is %d, want %d to %d", what, got, low, high))
		}
	}
	between("the container's CPU time", 1e5, 60e9, main.CPU.UsageCoreNanoSeconds)
	between("the container's working set", 8*mi, 20*mi, main.Memory.WorkingSetBytes)
	between("the container's used and available memory", 64*mi, 64*mi, main.Memory.WorkingSetBytes, main.Memory.AvailableBytes)
	between("the pod's working set", 8*mi, 32*mi, pod.Memory.WorkingSetBytes)
	between("the pod's processes", 2, 4, pod.ProcessStats.ProcessCount)
	between("the writable layer", 2*mi, 3*mi, main.Rootfs.UsedBytes)
	between("the logs", 1, mi, main.Logs.UsedBytes)
	between("the volume", 3*mi, 4*mi, pod.VolumeStats[scratch].UsedBytes)
	between("the pod's ephemeral storage", 5*mi, 6*mi, pod.EphemeralStorage.UsedBytes)
	between("the node's used and available memory", uint64(capacity), uint64(capacity), node.Memory.WorkingSetBytes, node.Memory.AvailableBytes)
	between("the images", mi, 256*mi, node.Runtime.ImageFs.UsedBytes)
	return errors.Join(errs...)
}
