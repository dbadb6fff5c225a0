// Command demo starts a throwaway cluster, resizes a busy pod on it, and has an Autosizer save
// another. With the argument "shell" it opens a shell on such a cluster instead.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/bench/stopwatch"
	"github.com/resizelet/resizelet/test/cluster"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 0:
		cluster.Run(cluster.Options{Webhook: true, Images: []cluster.Image{hog.Image}}, func(e *cluster.Env) {
			resizes(e)
			autosizer(e)
		})
	case slices.Equal(args, []string{"shell"}):
		cluster.Run(cluster.Options{Webhook: true}, shell)
	default:
		log.SetFlags(0)
		log.Fatal("usage: demo [shell]")
	}
}

const (
	busyLoop = "trap 'exit 0' TERM; while :; do :; done"
	// usageWindow is twenty periods of the kernel's CPU quota.
	usageWindow = 2 * time.Second
	rowFormat   = "%-26s %9s %12s %10s %10s %9s %8s\n"
)

func resizes(e *cluster.Env) {
	node := e.Node()
	room := node.Status.Allocatable.Cpu().MilliValue()
	fmt.Printf("The node runs %s on %s and has %dm of CPU.\n", node.Status.NodeInfo.KubeletVersion, node.Status.NodeInfo.ContainerRuntimeVersion, room)
	fmt.Print("A pod spins in a loop, so it takes all the CPU that its limit allows.\n\n")
	fmt.Printf(rowFormat, "", "cpu limit", "memory limit", "to kernel", "to status", "cpu used", "restarts")

	busy := stopwatch.Run(e, "busy", busyLoop, "cpu=200m memory=64Mi")
	row("start", busy, stopwatch.Times{})
	row("up", busy, busy.Resize("cpu=600m memory=256Mi"))
	row("down", busy, busy.Resize("cpu=100m memory=128Mi"))

	neighbour := stopwatch.Run(e, "neighbour", cluster.Idle, fmt.Sprintf("cpu=%dm memory=64Mi", room-200))
	row("up, on a full node", busy, stopwatch.Times{Status: busy.Defer("cpu=500m memory=128Mi")})
	pending := cluster.Condition(busy.Pod, v1.PodResizePending)
	fmt.Printf("  %s: %s\n", pending.Reason, pending.Message)
	row("after a neighbour shrinks", busy, busy.Release(neighbour, "cpu=100m memory=64Mi"))

	fmt.Print("\nTimes count from the patch. Limits and use are read from the container's cgroup.\n")
	busy.Delete()
	neighbour.Delete()
}

func row(step string, pod *stopwatch.Pod, times stopwatch.Times) {
	before, start := pod.Cgroup.CPUTime(), time.Now()
	time.Sleep(usageWindow)
	used := 1000 * (pod.Cgroup.CPUTime() - before).Seconds() / time.Since(start).Seconds()
	limits := pod.Cgroup.Limits()
	fmt.Printf(rowFormat, step, fmt.Sprintf("%dm", limits.MilliCPU), fmt.Sprintf("%dMi", limits.Memory>>20),
		milliseconds(times.Kernel), milliseconds(times.Status), fmt.Sprintf("%.0fm", used),
		fmt.Sprint(cluster.Status(pod.Pod, "main").RestartCount))
}

func milliseconds(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
