package topology

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

const (
	gpu = v1.ResourceName("example.com/gpu")
	gi  = 1 << 30
)

// Two NUMA nodes of four cores and 8Gi. The threads of core 0 are 0 and 8, as Linux numbers them.
func testAssigner(t *testing.T, o Options) *Assigner {
	t.Helper()
	m := Machine{Memory: map[int]Bytes{0: {v1.ResourceMemory: 8 * gi}, 1: {v1.ResourceMemory: 8 * gi}}}
	for id := range 16 {
		m.CPUs = append(m.CPUs, CPU{ID: id, Core: id % 8, Node: id % 8 / 4})
	}
	a, err := New(m, o)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

var gpus = map[v1.ResourceName][]Device{gpu: {{"a", []int{0}, true}, {"b", []int{1}, true}, {"c", []int{1}, true}, {"sick", []int{0}, false}}}

// podOf reads containers as "init:2/1Gi side:1/1Gi app:3/2Gi/1", each with its CPUs, memory and GPUs.
func podOf(text string) *v1.Pod {
	pod := &v1.Pod{}
	for field := range strings.FieldsSeq(text) {
		name, amounts, _ := strings.Cut(field, ":")
		list := v1.ResourceList{}
		for i, amount := range strings.Split(amounts, "/") {
			list[[]v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, gpu}[i]] = resource.MustParse(amount)
		}
		c := v1.Container{Name: name, Resources: v1.ResourceRequirements{Requests: list, Limits: list}}
		if strings.HasPrefix(name, "side") {
			c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		if c.RestartPolicy != nil || strings.HasPrefix(name, "init") {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

// node keeps what the ledger would.
type node struct {
	*Assigner
	pods map[string]record.Assignments
}

func (n node) assign(name, containers string) *Refusal {
	pod := podOf(containers)
	r := Request{Spec: pod, Sizes: resources.Of(pod), Has: n.pods[name], Held: n.pods[name].CPUs(), Devices: gpus}
	for other, assigned := range n.pods {
		if other != name {
			r.Taken = slices.AppendSeq(r.Taken, maps.Values(assigned))
		}
	}
	assigned, refusal := n.Assign(r)
	if refusal == nil {
		n.pods[name] = assigned
	}
	return refusal
}

func show(all record.Assignments) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		a, text := all[name], name+fmt.Sprint(all[name].CPUs)
		if a.MemoryNodes != nil {
			text += fmt.Sprintf("%dGi@%v", a.Memory[v1.ResourceMemory]/gi, a.MemoryNodes)
		}
		parts = append(parts, text+strings.Join(a.Devices[gpu], ""))
	}
	return strings.Join(parts, " ")
}

func TestAssign(t *testing.T) {
	cpus, cores := &CPUOptions{ReservedCount: 1}, &CPUOptions{ReservedCount: 1, FullCores: true}
	memory := &MemoryOptions{Reserved: map[int]Bytes{0: {v1.ResourceMemory: gi}}}
	for name, c := range map[string]struct {
		Options
		steps []string // each is POD CONTAINERS => what it gets
	}{
		"a resize keeps the first CPUs": {Options{CPU: cpus}, []string{
			"p a:1/1Gi => a[8]", "p a:3/1Gi => a[8 1 9]", "q a:1/1Gi => a[2]", "p a:4/1Gi => a[8 1 9 10]", "p a:1/1Gi => a[8]", "p a:1500m/1Gi => ",
			"p a:15/1Gi => UnexpectedAdmissionError",
		}},
		"a container that fits one node gets one": {Options{CPU: cpus}, []string{"p a:8/1Gi => a[4 12 5 13 6 14 7 15]"}},
		"whole cores": {Options{CPU: cores}, []string{
			"p a:2/1Gi => a[1 9]", "p a:3/1Gi => SMTAlignmentError", "p a:4/1Gi => a[1 9 2 10]", "q a:12/1Gi => SMTAlignmentError",
		}},
		"init containers reuse": {Options{CPU: cpus, Memory: memory}, []string{
			"p side:1/1Gi init:3/3Gi/1 a:2/2Gi/1 => a[1 9]2Gi@[0]a init[1 9 2]1Gi@[0]a side[8]1Gi@[0]",
			"p side:1/1Gi init:3/3Gi/1 a:3/4Gi/1 => a[1 9 2]4Gi@[0]a init[1 9 2]0Gi@[0]a side[8]1Gi@[0]",
		}},
		"one node, with its device": {Options{CPU: cpus, Memory: memory, Policy: SingleNUMANode}, []string{
			"p a:2/1Gi/2 => a[4 12]1Gi@[1]bc", "q a:6/1Gi => a[1 9 2 10 3 11]1Gi@[0]", "q a:8/1Gi => TopologyAffinityError", "q a:6/8Gi => TopologyAffinityError",
			"r a:2/1Gi/1 => TopologyAffinityError", "q a:4/7Gi => a[1 9 2 10]7Gi@[0]", "r a:2/1Gi/1 => TopologyAffinityError",
			"q a:4/6Gi => a[1 9 2 10]6Gi@[0]", "r a:2/1Gi/1 => a[3 11]1Gi@[0]a",
		}},
		"restricted spans nodes only where one could never do": {Options{CPU: cpus, Policy: Restricted}, []string{
			"p a:6/1Gi => a[1 9 2 10 3 11]", "p a:8/1Gi => TopologyAffinityError", "p a:9/1Gi => a[1 9 2 10 3 11 8 4 12]",
		}},
		"best effort goes on":      {Options{CPU: cpus, Policy: BestEffort}, []string{"p a:6/1Gi => a[1 9 2 10 3 11]", "p a:8/1Gi => a[1 9 2 10 3 11 8 4]"}},
		"each container by itself": {Options{CPU: cpus, Policy: SingleNUMANode}, []string{"p a:4/1Gi b:4/1Gi => a[1 9 2 10] b[4 12 5 13]"}},
		"the pod as a whole": {Options{CPU: cpus, Policy: SingleNUMANode, Scope: PodScope}, []string{
			"p a:4/1Gi b:4/1Gi => a[4 12 5 13] b[6 14 7 15]", "p a:5/1Gi b:4/1Gi => TopologyAffinityError", "p a:5/1Gi b:3/1Gi => a[4 12 5 13 15] b[6 14 7]",
		}},
		"a node's memory is in one set only": {Options{Memory: memory}, []string{
			"p a:1/9Gi => a[]9Gi@[0 1]", "q a:1/1Gi => a[]1Gi@[0 1]", "q a:1/7Gi => UnexpectedAdmissionError",
		}},
		"devices alone": {Options{}, []string{"p a:1/1Gi/2 => a[]ab", "q a:1/1Gi/2 => UnexpectedAdmissionError", "q a:1/1Gi/1 => a[]c"}},
	} {
		n := node{testAssigner(t, c.Options), map[string]record.Assignments{}}
		for _, step := range c.steps {
			asked, want, _ := strings.Cut(step, " => ")
			pod, containers, _ := strings.Cut(asked, " ")
			refusal := n.assign(pod, containers)
			got := show(n.pods[pod])
			if refusal != nil {
				got = refusal.Reason
			}
			if got != want {
				t.Errorf("%s: %s gives %s, want %s", name, asked, got, want)
				break
			}
		}
	}
}

func TestAPluginChoosesOnlyAmongWhatIsOffered(t *testing.T) {
	pod := podOf("a:1/1Gi/2")
	assigned, _ := testAssigner(t, Options{}).Assign(Request{Spec: pod, Sizes: resources.Of(pod), Devices: gpus, Prefer: func(Choice) []string { return []string{"sick", "c", "c"} }})
	if got := show(assigned); got != "a[]ca" {
		t.Errorf("got %s", got)
	}
}

func TestSettingsThatTheMachineCannotMeet(t *testing.T) {
	machine := testAssigner(t, Options{}).Machine
	for want, o := range map[string]Options{
		"16 are not among the online CPUs": {CPU: &CPUOptions{Reserved: cpuset.New(0, 16)}},
		"17 CPUs are reserved":             {CPU: &CPUOptions{ReservedCount: 17}},
		"no NUMA node 2":                   {Memory: &MemoryOptions{Reserved: map[int]Bytes{2: {v1.ResourceMemory: 1}}}},
		"less memory than is reserved":     {Memory: &MemoryOptions{Reserved: map[int]Bytes{1: {v1.ResourceMemory: 9 * gi}}}},
	} {
		if _, err := New(machine, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRandomPodsNeverShare(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		o := Options{
			CPU: &CPUOptions{ReservedCount: 1 + r.IntN(3), FullCores: r.IntN(3) == 0}, Memory: &MemoryOptions{},
			Policy: []Policy{None, BestEffort, Restricted, SingleNUMANode}[r.IntN(4)], Scope: []Scope{ContainerScope, PodScope}[r.IntN(2)],
		}
		n, shapes := node{testAssigner(t, o), map[string]record.Assignments{}}, map[string]string{}
		for range 20 {
			name := fmt.Sprint(r.IntN(4))
			if r.IntN(6) == 0 {
				delete(n.pods, name)
				continue
			}
			if n.pods[name] == nil {
				shapes[name] = fmt.Sprintf("side:%%d/%%dGi init:%%d/%%dGi/%d a:%%d/%%dGi/%d", r.IntN(2), r.IntN(2))
			}
			cpus := func() int { return []int{1, 2, 2, 4}[r.IntN(4)] }
			before, text := n.pods[name], fmt.Sprintf(shapes[name], cpus(), 1+r.IntN(2), cpus(), 1+r.IntN(4), cpus(), 1+r.IntN(4))
			if n.assign(name, text) == nil {
				if err := n.check(podOf(text), before, n.pods[name]); err != nil {
					t.Fatalf("seed %d, %s %s: %s, after %s: %v", seed, o.Policy, text, show(n.pods[name]), show(before), err)
				}
			}
		}
	}
}

func (n node) check(pod *v1.Pod, before, after record.Assignments) error {
	for _, c := range resources.Of(pod).Containers {
		was, is := before[c.Name], after[c.Name]
		kept := min(len(was.CPUs), len(is.CPUs))
		switch nodes := n.nodesOf(is.CPUs).Union(cpuset.New(is.MemoryNodes...)); {
		case len(is.CPUs) != c.Size.WholeCPUs() || !cpuset.New(is.CPUs...).IsSubsetOf(n.allocatable):
			return fmt.Errorf("%s has the wrong CPUs", c.Name)
		case c.Role != resources.Init && !slices.Equal(was.CPUs[:kept], is.CPUs[:kept]),
			before != nil && (!slices.Equal(was.MemoryNodes, is.MemoryNodes) || !slices.Equal(was.Devices[gpu], is.Devices[gpu])):
			return fmt.Errorf("%s has moved", c.Name)
		case n.Policy == SingleNUMANode && nodes.Size() != 1, n.CPU.FullCores && n.fullCores(cpuset.New(is.CPUs...)).Size() != len(is.CPUs):
			return fmt.Errorf("%s is not aligned", c.Name)
		}
	}
	if side := cpuset.New(after["side"].CPUs...); slices.ContainsFunc(slices.Concat(after["a"].CPUs, after["init"].CPUs), side.Contains) {
		return fmt.Errorf("the sidecar shares a CPU")
	}
	owners, memory := map[string]string{}, map[string]int64{}
	for name, assigned := range n.pods {
		for _, a := range assigned {
			nodes := cpuset.New(a.MemoryNodes...)
			if memory[nodes.String()] += a.Memory[v1.ResourceMemory]; memory[nodes.String()] > n.memoryOf(nodes, v1.ResourceMemory) {
				return fmt.Errorf("nodes %s are overcommitted", nodes)
			}
			for _, thing := range append(strings.Fields(strings.Trim(fmt.Sprint(a.CPUs), "[]")), a.Devices[gpu]...) {
				if owner, taken := owners[thing]; taken && owner != name {
					return fmt.Errorf("%s belongs to %s and %s", thing, owner, name)
				}
				owners[thing] = name
			}
		}
	}
	return nil
}
