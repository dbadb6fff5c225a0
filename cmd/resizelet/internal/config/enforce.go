package config

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/node/reserved"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// reservedCgroups lists those that enforceNodeAllocatable names.
func (s *settings) reservedCgroups() (all []reserved.Cgroup) {
	const path = "enforceNodeAllocatable"
	for _, r := range []struct {
		key, setting, name string
		amounts            map[string]string
	}{
		{"kube-reserved", "kubeReservedCgroup", s.KubeReservedCgroup, s.KubeReserved},
		{"system-reserved", "systemReservedCgroup", s.SystemReservedCgroup, s.SystemReserved},
	} {
		whole, onlyCPU := slices.Contains(s.EnforceNodeAllocatable, r.key), slices.Contains(s.EnforceNodeAllocatable, r.key+"-compressible")
		if !whole && !onlyCPU {
			continue
		}
		s.require(whole != onlyCPU, path, fmt.Sprintf("%[1]s cannot go with %[1]s-compressible", r.key))
		s.require(r.name != "", path, fmt.Sprintf("enforcing %s needs %s", r.key, r.setting))
		s.require(s.ReservedSystemCPUs == "", "reservedSystemCPUs", "it cannot go with an enforced "+r.setting)
		amount := func(name string) *resource.Quantity {
			q, _ := resource.ParseQuantity(r.amounts[name]) // addReserved reports a bad one
			return &q
		}
		c := reserved.Cgroup{Setting: r.setting, Name: r.name}
		if cpu := amount("cpu").MilliValue(); cpu > 0 {
			c.Shares = units.Shares(cpu)
		}
		if whole {
			c.Memory, c.PIDs = amount("memory").Value(), amount("pid").Value()
		}
		if s.gate("MemoryQoS") {
			c.MemoryMin = c.Memory
		}
		all = append(all, c)
	}
	return all
}

// reloadedCgroups has next's amounts for the cgroups that are enforced already.
func reloadedCgroups(inForce, next []reserved.Cgroup) []reserved.Cgroup {
	inForce = slices.Clone(inForce)
	for i, c := range inForce {
		if at := slices.IndexFunc(next, func(n reserved.Cgroup) bool { return n.Setting == c.Setting && n.Name == c.Name }); at >= 0 {
			inForce[i] = next[at]
		}
	}
	return inForce
}
