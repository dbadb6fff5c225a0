package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/node"
)

// topology reads the settings of the CPU, memory and topology managers.
func (s *settings) topology(reserved node.Reserved) (o topology.Options) {
	o.Policy = oneOf(s, "topologyManagerPolicy", cmp.Or(topology.Policy(s.TopologyManagerPolicy), topology.None),
		topology.None, topology.BestEffort, topology.Restricted, topology.SingleNUMANode)
	o.Scope = oneOf(s, "topologyManagerScope", cmp.Or(topology.Scope(s.TopologyManagerScope), topology.ContainerScope), topology.ContainerScope, topology.PodScope)
	if o.Aligns() {
		s.policyOptions("topologyManagerPolicyOptions", s.TopologyManagerPolicyOptions, nil)
	}
	if oneOf(s, "cpuManagerPolicy", cmp.Or(s.CPUManagerPolicy, "none"), "none", "static") == "static" {
		o.CPU = &topology.CPUOptions{ReservedCount: int(reserved.Daemons.Cpu().Value())} // rounded up
		o.CPU.Reserved, _ = parseCPUs(s.ReservedSystemCPUs)                              // reported with the other reservations
		s.policyOptions("cpuManagerPolicyOptions", s.CPUManagerPolicyOptions,
			map[string]*bool{"full-pcpus-only": &o.CPU.FullCores, "strict-cpu-reservation": &o.CPU.StrictReservation})
		s.require(o.CPU.ReservedCount > 0, "cpuManagerPolicy", "static needs reservedSystemCPUs, or some cpu in kubeReserved or systemReserved")
	}
	if oneOf(s, "memoryManagerPolicy", cmp.Or(s.MemoryManagerPolicy, "None"), "None", "Static") == "Static" {
		o.Memory = s.reservedMemory(reserved)
	}
	return o
}

// policyOptions refuses an option that is not built, unless it is switched off.
func (s *settings) policyOptions(setting string, values map[string]string, built map[string]*bool) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		on, err := strconv.ParseBool(values[name])
		switch path := setting + "." + name; {
		case built[name] != nil:
			s.require(err == nil, path, fmt.Sprintf("%q is neither true nor false", values[name]))
			*built[name] = on
		case err != nil || on:
			s.check(path, fmt.Errorf("the option %s is not supported, and pods would not get what it asks for: remove it, or run the kubelet here", name))
		}
	}
}

func (s *settings) reservedMemory(reserved node.Reserved) *topology.MemoryOptions {
	const path = "reservedMemory"
	o, sum := &topology.MemoryOptions{Reserved: map[int]topology.Bytes{}}, int64(0)
	for _, r := range s.ReservedMemory {
		id := int(r.NumaNode)
		if o.Reserved[id] == nil {
			o.Reserved[id] = topology.Bytes{}
		}
		for name, amount := range r.Limits {
			s.require(name == v1.ResourceMemory || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix), path, fmt.Sprintf("%q is neither memory nor a size of huge page", name))
			s.require(amount.Sign() > 0 && o.Reserved[id][name] == 0, path, fmt.Sprintf("NUMA node %d must have one amount of %s, above 0", id, name))
			o.Reserved[id][name] = amount.Value()
		}
		sum += r.Limits.Memory().Value()
	}
	// Otherwise the scheduler would count on memory that no NUMA node can give. A percentage has no exact sum.
	margin := reserved.Eviction[v1.ResourceMemory]
	want := reserved.Daemons.Memory().Value() + margin.Amount
	s.require(sum > 0, "memoryManagerPolicy", "Static needs some memory in reservedMemory")
	s.require(sum == 0 || margin.Share > 0 || sum == want, path, fmt.Sprintf("the memory comes to %s, and must equal the %s of kubeReserved, systemReserved and evictionHard",
		resource.NewQuantity(sum, resource.BinarySI), resource.NewQuantity(want, resource.BinarySI)))
	return o
}

// parseReservedMemory reads the flag's form: 0:memory=1Gi,hugepages-1Gi=2Gi;1:memory=1Gi.
func parseReservedMemory(text string) (all []kubeletconfig.MemoryReservation, err error) {
	for part := range strings.SplitSeq(text, ";") {
		id, limits, _ := strings.Cut(part, ":")
		numaNode, err := strconv.ParseInt(strings.TrimSpace(id), 10, 32)
		r := kubeletconfig.MemoryReservation{NumaNode: int32(numaNode), Limits: v1.ResourceList{}}
		for limit := range strings.SplitSeq(limits, ",") {
			name, amount, _ := strings.Cut(strings.TrimSpace(limit), "=")
			q, amountErr := resource.ParseQuantity(amount)
			if err != nil || amountErr != nil {
				return nil, fmt.Errorf("%q is not a NUMA node and its amounts, such as 0:memory=1Gi", part)
			}
			r.Limits[v1.ResourceName(name)] = q
		}
		all = append(all, r)
	}
	return all, nil
}

// Assigner holds the settings against this machine's topology, which it reads only if a policy is on.
func (c *Config) Assigner() (*topology.Assigner, error) {
	var machine topology.Machine
	if o := c.Topology; o.CPU != nil || o.Memory != nil || o.Aligns() {
		var err error
		if machine, err = node.ReadTopology(); err != nil {
			return nil, err
		}
	}
	return topology.New(machine, c.Topology)
}
