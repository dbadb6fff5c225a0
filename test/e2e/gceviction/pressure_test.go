package gceviction_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/test/cluster"
)

const critical = "system-node-critical"

// Reserving nearly all memory makes the pods' cgroup the small space that fills.
func TestMemoryPressure(t *testing.T) {
	e := cluster.New(t)
	e.StartAgent(cluster.Settings{})
	capacity := e.Node().Status.Capacity.Memory().Value()
	e.RestartAgent(cluster.Settings{Config: cluster.Config{
		"systemReserved": cluster.Config{"memory": fmt.Sprint(capacity - 500<<20)},
		"kubeReserved":   cluster.Config{"memory": "100Mi"},
		"evictionHard":   cluster.Config{"memory.available": "240Mi"},
	}})
	e.WaitNode("160Mi to be allocatable", func(n *v1.Node) bool { return n.Status.Allocatable.Memory().Value() == 160<<20 })
	overfill(t, e, v1.ResourceMemory, v1.NodeMemoryPressure, v1.StorageMediumMemory, 1024)
}

func TestDiskPressure(t *testing.T) {
	e := cluster.New(t)
	root := e.TempDir()
	mount(e, "tmpfs", root, "tmpfs", 0, "size=100m")
	e.StartAgent(cluster.Settings{Flags: []string{"--root-dir", root}, Config: cluster.Config{"evictionHard": cluster.Config{"nodefs.available": "60%"}}})
	overfill(t, e, v1.ResourceEphemeralStorage, v1.NodeDiskPressure, v1.StorageMediumDefault, 256)
}

// overfill has pods use 240 units of a resource of which 160 may be used, so that
// exactly three must go. A unit is so many KiB.
func overfill(t *testing.T, e *cluster.Env, resource v1.ResourceName, condition v1.NodeConditionType, medium v1.StorageMedium, unit int) {
	wanted := map[string]uint64{}
	create := func(name, class string, request, use int) *v1.Pod {
		wanted[name] = uint64(use*unit) << 10
		pod := cluster.Pod(name, cluster.Container("main", fill("/scratch/f", use*unit), fmt.Sprintf("%s=%dKi:", resource, request*unit)))
		pod.Spec.PriorityClassName = class
		return e.Create(withScratch(pod, v1.EmptyDirVolumeSource{Medium: medium}))
	}
	within := create("within-request", "", 60, 35)
	victims := []*v1.Pod{create("far-over", "", 5, 35), create("little-over", "", 5, 20), create("important", priorityClass(e), 5, 45)}
	for _, pod := range append([]*v1.Pod{within}, victims...) {
		// The kubelet ranks pods by figures that can be many seconds old.
		waitSummary(e, pod, func(_ statsapi.NodeStats, s statsapi.PodStats) error {
			used := ptr.Deref(s.EphemeralStorage, statsapi.FsStats{}).UsedBytes
			if resource == v1.ResourceMemory {
				used = ptr.Deref(s.Memory, statsapi.MemoryStats{}).WorkingSetBytes
			}
			if got := ptr.Deref(used, 0); got < wanted[pod.Name] {
				return fmt.Errorf("the summary shows %d of %d bytes", got, wanted[pod.Name])
			}
			return nil
		})
	}
	if got := cluster.NodeCondition(e.Node(), condition); got.Status != v1.ConditionFalse {
		t.Fatalf("before the threshold is met the node has %+v", got)
	}

	hog := create("critical", critical, 5, 105)
	waitCondition(e, condition, v1.ConditionTrue)
	checkEvictions(t, e, string(resource), victims)
	waitCondition(e, condition, v1.ConditionFalse)
	checkUntouched(t, e, within, hog)
}

// Process IDs are the whole machine's, so none are used up. A plain file stands in
// for their limit, in the cluster's mount namespace only.
func TestPIDPressure(t *testing.T) {
	const threadsMax, plenty = "/proc/sys/kernel/threads-max", "4000000\n"
	e := cluster.New(t)
	limit := e.WriteFile("threads-max", []byte(plenty))
	e.Must(unix.Mount(limit, threadsMax, "", unix.MS_BIND, ""))
	defer func() { e.Must(unix.Unmount(threadsMax, unix.MNT_DETACH)) }()
	settings := cluster.Settings{Config: cluster.Config{"evictionHard": cluster.Config{"pid.available": "2000"}}}
	e.StartAgent(settings)
	wanted := map[string]uint64{}
	create := func(name, class string, processes uint64) *v1.Pod {
		wanted[name] = processes
		pod := cluster.Pod(name, cluster.Container("main", fmt.Sprintf("for i in $(seq %d); do sleep 600 & done; echo started; %s", processes, idleVictim()), ""))
		pod.Spec.PriorityClassName = class
		return e.Create(pod)
	}
	spared := create("critical", critical, 30)
	victims := []*v1.Pod{create("many", "", 10), create("few", "", 1), create("important", priorityClass(e), 20)}
	for _, pod := range append([]*v1.Pod{spared}, victims...) {
		e.WaitLog(e.WaitReady(pod), "main", "started")
		waitSummary(e, pod, func(_ statsapi.NodeStats, s statsapi.PodStats) error {
			if got := ptr.Deref(ptr.Deref(s.ProcessStats, statsapi.ProcessStats{}).ProcessCount, 0); got < wanted[pod.Name] {
				return fmt.Errorf("the summary shows %d of %d processes", got, wanted[pod.Name])
			}
			return nil
		})
	}

	e.Must(os.WriteFile(limit, []byte("2000\n"), 0o644))
	if cluster.DefaultAgent() == cluster.Resizelet { // a kubelet that starts under pressure refuses the running pods
		e.RestartAgent(settings)
	}
	waitCondition(e, v1.NodePIDPressure, v1.ConditionTrue)
	checkEvictions(t, e, "pids", victims)
	waitEvicted(t, e, create("late", "", 1), "The node had condition: [PIDPressure]")
	checkUntouched(t, e, spared, e.WaitReady(create("late-critical", critical, 1)))
}

// priorityClass makes a class above the default one.
func priorityClass(e *cluster.Env) string { return e.PriorityClass(e.Namespace, 1000, false) }

func waitCondition(e *cluster.Env, kind v1.NodeConditionType, status v1.ConditionStatus) {
	e.WaitNode(fmt.Sprintf("%s=%s", kind, status), func(n *v1.Node) bool { return cluster.NodeCondition(n, kind).Status == status })
}

// checkEvictions waits until the pods have been evicted, and checks their order.
func checkEvictions(t *testing.T, e *cluster.Env, resource string, want []*v1.Pod) {
	t.Helper()
	var events []*v1.Event
	for _, pod := range want {
		pod = waitEvicted(t, e, pod, "The node was low on resource: "+resource)
		if got := cluster.Condition(pod, v1.DisruptionTarget); got.Status != v1.ConditionTrue || got.Reason != v1.PodReasonTerminationByKubelet {
			t.Errorf("%s has the disruption condition %+v", pod.Name, got)
		}
		events = append(events, e.WaitEvent(pod, "Evicted"))
	}
	// An event's name ends in its time in nanoseconds; its timestamps have only seconds.
	stamp := func(event *v1.Event) string { return event.Name[len(event.InvolvedObject.Name):] }
	slices.SortFunc(events, func(a, b *v1.Event) int { return cmp.Compare(stamp(a), stamp(b)) })
	for i, event := range events {
		if got := event.InvolvedObject.Name; got != want[i].Name {
			t.Errorf("eviction %d was of %s, want %s", i+1, got, want[i].Name)
		}
	}
}
