package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/node"
)

// lastCPU is the highest number that Linux can give a CPU.
const lastCPU = 8191

func (s *settings) reserved(ignoreEviction bool) node.Reserved {
	r := node.Reserved{Daemons: v1.ResourceList{}, Unenforced: !s.enforcesPods()}
	s.addReserved(r.Daemons, "kubeReserved", s.KubeReserved)
	s.addReserved(r.Daemons, "systemReserved", s.SystemReserved)
	if s.ReservedSystemCPUs != "" {
		r.Daemons[v1.ResourceCPU] = *resource.NewQuantity(int64(s.countReservedCPUs()), resource.DecimalSI)
	}
	if !ignoreEviction {
		r.Eviction = map[v1.ResourceName]node.Margin{
			v1.ResourceMemory:           margin(s.EvictionHard["memory.available"]),
			v1.ResourceEphemeralStorage: margin(s.EvictionHard["nodefs.available"]),
		}
	}
	return r
}

func (s *settings) addReserved(sum v1.ResourceList, setting string, amounts map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(amounts)) {
		path := setting + "." + key
		name := oneOf(s, path, v1.ResourceName(key), v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage, node.PIDs)
		amount, err := resource.ParseQuantity(amounts[key])
		s.require(err == nil && amount.Sign() >= 0, path, fmt.Sprintf("%q is not a quantity such as 500m or 1Gi", amounts[key]))
		amount.Add(sum[name])
		sum[name] = amount
	}
}

func (s *settings) countReservedCPUs() int {
	cpus, err := parseCPUs(s.ReservedSystemCPUs)
	s.check("reservedSystemCPUs", err)
	return cpus.Size()
}

func parseCPUs(list string) (cpuset.CPUSet, error) {
	// The parser would build every member of a mistyped range.
	tooHigh := slices.ContainsFunc(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '-' }),
		func(text string) bool { n, _ := strconv.Atoi(text); return n > lastCPU })
	if !tooHigh {
		if cpus, err := cpuset.Parse(list); err == nil {
			return cpus, nil
		}
	}
	return cpuset.New(), fmt.Errorf("%q is not a list of CPUs such as 0-1,4", list)
}

func (s *settings) enforcesPods() bool {
	const path = "enforceNodeAllocatable"
	for _, what := range s.EnforceNodeAllocatable {
		switch what {
		case "pods":
		case "none":
			s.require(len(s.EnforceNodeAllocatable) == 1, path, "none cannot go with anything else")
		case "system-reserved", "kube-reserved", "system-reserved-compressible", "kube-reserved-compressible":
		default:
			s.check(path, fmt.Errorf("%q is not pods, none, system-reserved or kube-reserved", what))
		}
	}
	return slices.Contains(s.EnforceNodeAllocatable, "pods")
}

// margin reads a hard eviction threshold. A bad one is reported with the rest
// of the eviction settings.
func margin(threshold string) node.Margin {
	number, isShare := strings.CutSuffix(threshold, "%")
	if !isShare {
		amount, _ := resource.ParseQuantity(threshold)
		return node.Margin{Amount: amount.Value()}
	}
	percent, _ := strconv.ParseFloat(number, 32)
	if percent == 100 {
		return node.Margin{} // like 0%, this turns the threshold off
	}
	return node.Margin{Share: float32(percent) / 100}
}
