package gceviction_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

const mi = 1 << 20

// inMemory is a pod that uses so many MiB.
func inMemory(name, size string, use int) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", fill("/scratch/f", use<<10), size))
	return withScratch(pod, v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory})
}

// reserveAllBut are the settings that leave so many MiB allocatable, beside the 100 of the eviction threshold.
func reserveAllBut(e *cluster.Env, allocatable int64) cluster.Config {
	return cluster.Config{"systemReserved": cluster.Config{"memory": fmt.Sprint(e.Node().Status.Capacity.Memory().Value() - (allocatable+100)*mi)}}
}

// reload changes the agent's configuration file, which it watches.
func reload(e *cluster.Env, changes cluster.Config) {
	var config cluster.Config
	text, err := os.ReadFile(cluster.AgentConfigFile)
	e.Must(errors.Join(err, yaml.Unmarshal(text, &config)))
	maps.Copy(config, changes)
	text, err = yaml.Marshal(config)
	e.Must(errors.Join(err, os.WriteFile(cluster.AgentConfigFile, text, 0o644)))
}

// waitThresholdsChecked has a pod evicted for its own limit, which is checked after the node's memory.
func waitThresholdsChecked(t *testing.T, e *cluster.Env, name string) {
	t.Helper()
	pod := cluster.Pod(name, cluster.Container("main", fill("/scratch/f", 64), ""))
	waitEvicted(t, e, e.Create(withScratch(pod, v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Ki"))})), "exceeds the limit")
}

func TestALargerReservationEvictsNobody(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet reloads nothing, and fails the pods that no longer fit")
	e := cluster.New(t)
	e.StartAgent(cluster.Settings{})
	guaranteed, bestEffort := e.Create(inMemory("guaranteed", "cpu=500m memory=160Mi", 140)), e.Create(inMemory("besteffort", "", 60))
	e.WaitLog(e.WaitReady(guaranteed), "main", "filled")
	e.WaitLog(e.WaitReady(bestEffort), "main", "filled")
	pods := e.TierCgroup(v1.PodQOSGuaranteed)
	waitLimit := func(want int64) {
		t.Helper()
		e.Eventually("the memory limit of all pods", func() error {
			if got := pods.Limits().Memory; got != want*mi {
				return fmt.Errorf("the limit is %d MiB, want %d", got/mi, want)
			}
			return nil
		})
	}
	reload(e, reserveAllBut(e, 400))
	waitLimit(500)

	// The pods would fit in 260Mi, with less than the threshold left.
	larger := reserveAllBut(e, 130)
	reload(e, larger)
	e.WaitNode("130Mi to be allocatable", func(n *v1.Node) bool { return n.Status.Allocatable.Memory().Value() == 130*mi })
	waitThresholdsChecked(t, e, "sentinel-1")
	checkUntouched(t, e, guaranteed, bestEffort)
	waitLimit(500)

	// The limit covers the request that was granted, also after a restart.
	e.Delete(bestEffort)
	waitLimit(260)
	e.RestartAgent(cluster.Settings{Config: larger})
	waitThresholdsChecked(t, e, "sentinel-2")
	waitLimit(260)
	checkUntouched(t, e, guaranteed)

	e.Delete(guaranteed)
	waitLimit(230)
}

func TestTheOperatorsCPUQuotaStays(t *testing.T) {
	e := cluster.New(t)
	e.StartAgent(cluster.Settings{})
	tier := e.TierCgroup(v1.PodQOSBestEffort)
	setQuota := func(v1Text, v2Text string) {
		if err := os.WriteFile(tier.File("cpu.max"), []byte(v2Text), 0); err != nil {
			e.Must(os.WriteFile(tier.File("cpu.cfs_quota_us"), []byte(v1Text), 0))
		}
	}
	setQuota("50000", "50000 100000")
	defer setQuota("-1", "max")
	e.RestartAgent(cluster.Settings{})
	e.Run(cluster.Pod("idle", cluster.Container("main", cluster.Idle, "")))
	if got := tier.Limits().MilliCPU; got != 500 {
		t.Errorf("BestEffort pods may use %dm, want 500m", got)
	}
}
