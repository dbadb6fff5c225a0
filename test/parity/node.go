package parity

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/deviceplugin"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

const (
	// sideBySide is how many scenarios run at once.
	sideBySide = 70
	// startingAtOnce is how many may be at their first step, which paces them to what the machine can do.
	startingAtOnce = 7
	evictionBatch  = 10
	// outageLength is for how long containerd stays away once every scenario has taken its step.
	outageLength = 4 * time.Second

	// A plain file stands in for the kernel's limit, in the cluster's mount namespace only.
	threadsMax            = "/proc/sys/kernel/threads-max"
	manyPIDs, tooFewPIDs  = "4000000\n", "2000\n"
	pidsEvictionThreshold = "2000"
)

// login is that of the private registry.
var login = cluster.Login{User: "parity", Password: "test"}

// node is the cluster's node, on which the agents take turns.
type node struct {
	t               *testing.T
	env             *cluster.Env
	agent           cluster.Agent
	objects         *objects
	registry        *cluster.Registry
	privateRegistry *cluster.Registry
	sharedDriver    *loopcsi.Driver
	plugin          *deviceplugin.Plugin
	dra             *draDriver
	manifests       string
	pidLimit        string
	starting        chan struct{}
	runs            atomic.Int32
}

func newNode(t *testing.T) *node {
	e := cluster.New(t)
	n := &node{
		t: t, env: e, objects: watchObjects(e), registry: e.StartRegistry(cluster.Login{}),
		privateRegistry: e.StartRegistry(login), plugin: startDevicePlugin(e), dra: startDRADriver(e),
		starting:  make(chan struct{}, startingAtOnce),
		manifests: e.TempDir(), pidLimit: e.WriteFile("threads-max", []byte(manyPIDs)),
	}
	n.privateRegistry.Push(cluster.Image{Name: privateImage})
	n.sharedDriver = n.launchDriver()
	n.sharedDriver.Register()
	e.Must(syscall.Mount(n.pidLimit, threadsMax, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { e.Must(syscall.Unmount(threadsMax, syscall.MNT_DETACH)) })
	_, err := e.Admin.CoreV1().ConfigMaps(e.Namespace).Create(e.Ctx, &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: sharedConfigMap}, Data: map[string]string{"colour": "blue"},
	}, metav1.CreateOptions{})
	e.Must(err)
	return n
}

// startAgent returns once the agent has run a pod, and so has looked at the others.
func (n *node) startAgent() {
	n.env.StartAgent(cluster.Settings{Agent: n.agent, Config: cluster.Config{
		"staticPodPath": n.manifests,
		// What the kubelet would show after a minute, it shows after seconds.
		"syncFrequency":             "2s",
		"fileCheckFrequency":        "2s",
		"nodeStatusUpdateFrequency": "1s",
		"volumeStatsAggPeriod":      "3s",
		"featureGates":              cluster.FeatureGates("KubeletCrashLoopBackOffMax", "ImageVolume", "KubeletEnsureSecretPulledImages", "ResourceHealthStatus"),
		"crashLoopBackOff":          cluster.Config{"maxContainerRestartPeriod": "10s"},
		// No scenario waits for another.
		"kubeAPIQPS": 500, "kubeAPIBurst": 500, "eventRecordQPS": 500, "eventBurst": 500,
		"registryPullQPS": 0, "serializeImagePulls": false,

		"evictionSoft":              cluster.Config{"pid.available": pidsEvictionThreshold},
		"evictionSoftGracePeriod":   cluster.Config{"pid.available": "1s"},
		"evictionMaxPodGracePeriod": longGrace,
	}})
	n.runCanary()
}

func (n *node) runCanary() {
	pod := cluster.Pod(fmt.Sprintf("canary-%d", n.runs.Add(1)), cluster.Container("main", cluster.Idle, ""))
	pod.Spec.HostNetwork = true
	n.env.Must(n.env.Pods.Delete(n.env.Ctx, n.env.Run(pod).Name, metav1.DeleteOptions{}))
}

// task is a scenario to run.
type task struct {
	scenario  scenario
	steps     []step      // nil to draw them
	reference *transcript // what the run is expected to agree with, if anything
}

// playAll runs the tasks under one agent, and hands each transcript to done as it is complete.
func (n *node) playAll(name string, agent cluster.Agent, tasks []task, done func(transcript)) {
	if len(tasks) == 0 {
		return
	}
	n.agent = agent
	n.startAgent()
	n.offerDevices()
	var mu sync.Mutex
	slots := make(chan struct{}, sideBySide)
	// A batch starts as slots come free, and its outage waits until all before it have finished.
	var earlier []*batch
	for _, b := range batches(tasks) {
		for _, next := range b.tasks {
			slots <- struct{}{}
			barrier := b.newBarrier()
			b.finished.Go(func() {
				n.t.Run(fmt.Sprintf("%s/%d", name, next.scenario.Seed), func(t *testing.T) {
					result := n.play(n.env.With(t), next, barrier)
					mu.Lock()
					defer mu.Unlock()
					done(result)
				})
				barrier.arrived() // in case it has ended before the outage
				barrier.acted()
				<-slots
			})
		}
		if b.outage != noOutage {
			for _, other := range earlier {
				other.finished.Wait()
			}
			n.disturb(b)
		}
		earlier = append(earlier, b)
	}
	for _, b := range earlier {
		b.finished.Wait()
	}
	n.env.StopAgent()
	n.removeSandboxes()
}

// batch is the tasks that share an outage.
type batch struct {
	outage                   outage
	tasks                    []task
	arrived, acted, finished sync.WaitGroup
	begun, ended             chan struct{}
}

func batches(tasks []task) (all []*batch) {
	for _, kind := range []outage{noOutage, containerdAway, agentAway, nodePressure} {
		size := sideBySide
		if kind == nodePressure {
			size = evictionBatch
		}
		sharing := slices.DeleteFunc(slices.Clone(tasks), func(next task) bool { return next.scenario.Outage != kind })
		for chunk := range slices.Chunk(sharing, size) {
			all = append(all, &batch{outage: kind, tasks: chunk, begun: make(chan struct{}), ended: make(chan struct{})})
		}
	}
	return all
}

// barrier lets one scenario take a step during its batch's outage.
type barrier struct {
	arrived, acted func()
	begun, ended   <-chan struct{}
}

func (b *batch) newBarrier() *barrier {
	b.arrived.Add(1)
	b.acted.Add(1)
	return &barrier{sync.OnceFunc(b.arrived.Done), sync.OnceFunc(b.acted.Done), b.begun, b.ended}
}

// enter returns once the outage has begun, and leave once it has ended.
func (b *barrier) enter() (leave func()) {
	b.arrived()
	<-b.begun
	return func() {
		b.acted()
		<-b.ended
	}
}

// disturb causes a batch's outage, once all its scenarios are ready for it.
func (n *node) disturb(b *batch) {
	begin, end := sync.OnceFunc(func() { close(b.begun) }), sync.OnceFunc(func() { close(b.ended) })
	defer end()
	defer begin() // also if the node fails the test
	during := func() {
		begin()
		b.acted.Wait()
	}
	b.arrived.Wait()
	switch e := n.env; b.outage {
	case containerdAway:
		e.StopContainerd(syscall.SIGKILL)
		during()
		time.Sleep(outageLength)
		e.StartContainerd()
		n.runCanary()
	case agentAway:
		e.KillAgent()
		during()
		n.startAgent()
	case nodePressure:
		e.Must(os.WriteFile(n.pidLimit, []byte(tooFewPIDs), 0o644))
		during()
		end()
		b.finished.Wait()
		e.Must(os.WriteFile(n.pidLimit, []byte(manyPIDs), 0o644))
		e.StopAgent() // which forgets the pressure
		n.startAgent()
	case noOutage:
	}
}

// removeSandboxes leaves the next agent nothing to take over.
func (n *node) removeSandboxes() {
	e := n.env
	list, err := e.CRI.ListPodSandbox(e.Ctx, &runtimeapi.ListPodSandboxRequest{})
	e.Must(err)
	for _, sandbox := range list.GetItems() {
		e.Eventually("containerd to remove a sandbox", func() error {
			_, err := e.CRI.RemovePodSandbox(e.Ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()})
			return err
		})
	}
	e.Must(e.Pods.DeleteCollection(e.Ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
}
