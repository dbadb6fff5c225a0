package topology_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/testing/protocmp"
	v1 "k8s.io/api/core/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/test/cluster"
)

// podResources is all that an agent says of the test's pods.
type podResources struct {
	Listed, Got map[string]*podresources.PodResources
	Older       map[string]string // the last container that v1alpha1 lists, since the kubelet has no sidecars there
	Allocatable *podresources.AllocatableResourcesResponse
}

func (r rig) podResources(pods ...*v1.Pod) (podResources, error) {
	all := podResources{Listed: map[string]*podresources.PodResources{}, Got: map[string]*podresources.PodResources{}, Older: map[string]string{}}
	conn, err := grpc.NewClient("unix://"+cluster.RootDir+"/pod-resources/kubelet.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.Must(err)
	defer func() { _ = conn.Close() }()
	client, older := podresources.NewPodResourcesListerClient(conn), &podresources.ListPodResourcesResponse{}
	list, listErr := client.List(r.Ctx, &podresources.ListPodResourcesRequest{})
	olderErr := conn.Invoke(r.Ctx, "/v1alpha1.PodResourcesLister/List", &podresources.ListPodResourcesRequest{}, older)
	all.Allocatable, err = client.GetAllocatableResources(r.Ctx, &podresources.AllocatableResourcesRequest{})
	err = errors.Join(err, listErr, olderErr)
	for _, p := range list.GetPodResources() {
		if p.GetNamespace() == r.Namespace && !strings.HasPrefix(p.GetName(), "witness") {
			all.Listed[p.GetName()] = p
		}
	}
	for _, p := range older.GetPodResources() {
		if all.Listed[p.GetName()] != nil {
			all.Older[p.GetName()] = p.GetContainers()[len(p.GetContainers())-1].GetName()
		}
	}
	for _, p := range pods {
		got, getErr := client.Get(r.Ctx, &podresources.GetPodResourcesRequest{PodNamespace: p.Namespace, PodName: p.Name})
		all.Got[p.Name], err = got.GetPodResources(), errors.Join(err, getErr)
	}
	if _, getErr := client.Get(r.Ctx, &podresources.GetPodResourcesRequest{PodNamespace: r.Namespace, PodName: "absent"}); getErr == nil {
		err = errors.Join(err, errors.New("a pod that does not exist was found"))
	}
	return all, err
}

// swapAndCompare demands of the next agent the answers of the one before, in any order.
func (r rig) swapAndCompare(agent cluster.Agent, pods ...*v1.Pod) podResources {
	r.t.Helper()
	before, err := r.podResources(pods...)
	r.Must(err)
	r.swap(agent)
	r.undisturbed(pods...)
	anyOrder := cmp.Options{
		protocmp.Transform(),
		protocmp.SortRepeatedFields(&podresources.ContainerResources{}, "cpu_ids", "memory", "devices"),
		protocmp.SortRepeatedFields(&podresources.AllocatableResourcesResponse{}, "cpu_ids", "memory", "devices"),
	}
	r.Eventually("the same answers from "+string(agent), func() error { // the device plugin must register again
		after, err := r.podResources(pods...)
		if diff := cmp.Diff(before, after, anyOrder); err == nil && diff != "" {
			return fmt.Errorf("-before +after:\n%s", diff)
		}
		return err
	})
	return before
}

func TestClaimsAndPodResourcesPassBetweenAgents(t *testing.T) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	online, parseErr := cpuset.Parse(strings.TrimSpace(string(text)))
	if err != nil || parseErr != nil || online.Size() < 2 {
		t.Fatalf("the test needs two CPUs, and has %q: %v", text, err)
	}
	r := newRig(t, cpuset.New(online.List()[0]), nil)
	r.newDevicePlugin(gpu, "a", "b")
	r.start(cluster.Kubelet)
	r.waitOffered(gpu, 2, 2)
	driver := r.newDRADriver("handed")
	shared, own := r.claim("shared", driver.request("a")), r.claimTemplate("own", driver.request("b"))
	spec := cluster.Pod("sidecars", withDevices(cluster.Container(app, cluster.Idle, "memory=16Mi:64Mi"), gpu, 1)) // db may need all allocatable CPU
	sidecar := cluster.Container("sidecar", cluster.Idle, "")
	sidecar.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	spec.Spec.InitContainers = []v1.Container{cluster.Container("init", "true", ""), sidecar}
	done := cluster.Pod("done", cluster.Container(app, "true", ""))
	done.Spec.RestartPolicy = v1.RestartPolicyNever
	sidecars, done := r.Create(spec), r.Create(done)
	db, other := r.Create(claimingPod("db", "cpu=1 memory=64Mi", shared, own)), r.Create(claimingPod("other", "", own))
	sidecars, db, other = r.WaitReady(sidecars), r.WaitReady(db), r.WaitReady(other)
	r.WaitPhase(done, v1.PodSucceeded)

	t.Log("resizelet takes the kubelet's claims over")
	answers := r.swapAndCompare(cluster.Resizelet, sidecars, db, other)
	c := answers.Got["db"].GetContainers()[0]
	if len(answers.Listed) != 3 || len(answers.Older) != 3 || len(c.GetCpuIds()) != 1 || len(c.GetMemory()) != 1 || len(c.GetDynamicResources()) != 2 ||
		len(answers.Allocatable.GetCpuIds()) != online.Size()-1 || len(answers.Allocatable.GetMemory()) == 0 ||
		len(answers.Got["sidecars"].GetContainers()[1].GetDevices()) != 1 || len(answers.Allocatable.GetDevices()) != 2 {
		t.Errorf("the answers lack something: %+v", answers)
	}
	out, _ := exec.CommandContext(r.Ctx, cluster.Resizelet.Path(), "--check").CombinedOutput()
	if !strings.Contains(string(out), "no kubelet is running") {
		t.Errorf("--check takes resizelet for a kubelet:\n%s", out)
	}
	next := r.Run(claimingPod("next", "", shared, own))
	r.deleteAll(other, db)
	driver.wantPrepared("next-own", "shared")
	db = r.Run(claimingPod("db", "cpu=1 memory=64Mi", shared))

	t.Log("the kubelet takes resizelet's claims back")
	r.swapAndCompare(cluster.Kubelet, sidecars, db, next)
	r.exit(next)
	r.wantClaimed(r.waitRestarted(next), app, "a", "b")
	r.deleteAll(next)
	driver.wantPrepared("shared")
	r.deleteAll(db)
	driver.wantPrepared()
}
