package node

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/topology"
)

// ReadTopology reads the machine's cores and NUMA nodes.
func ReadTopology() (topology.Machine, error) { return readTopology(hostFS) }

func readTopology(host fs.FS) (topology.Machine, error) {
	m, nodeOf := topology.Machine{Memory: map[int]topology.Bytes{}}, map[int]int{}
	addNode := func(id int, memory int64, pagesDir string) {
		m.Memory[id] = topology.Bytes{v1.ResourceMemory: memory}
		for name, bytes := range readHugePages(host, pagesDir) {
			m.Memory[id][name] = bytes.Value()
		}
	}
	dirs, _ := fs.Glob(host, "sys/devices/system/node/node[0-9]*") // the pattern is valid
	for _, dir := range dirs {
		id := int(number(strings.TrimPrefix(path.Base(dir), "node")))
		cpus, err := cpuset.Parse(firstText(host, dir+"/cpulist"))
		if err != nil {
			return m, fmt.Errorf("read /%s/cpulist: %w", dir, err)
		}
		for _, cpu := range cpus.UnsortedList() {
			nodeOf[cpu] = id
		}
		addNode(id, kibibytes(firstText(host, dir+"/meminfo"), fmt.Sprintf("Node %d MemTotal:", id)), dir+"/hugepages")
	}
	if len(dirs) == 0 { // a kernel without NUMA
		addNode(0, kibibytes(firstText(host, "proc/meminfo"), "MemTotal:"), hugePagesDir)
	}

	online, err := cpuset.Parse(firstText(host, "sys/devices/system/cpu/online"))
	if err != nil || online.IsEmpty() {
		return m, errors.New("/sys/devices/system/cpu/online lists no CPU")
	}
	for _, id := range online.List() {
		file := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", id)
		threads, err := cpuset.Parse(firstText(host, file))
		if err != nil || threads.IsEmpty() {
			return m, fmt.Errorf("/%s lists no CPU", file)
		}
		m.CPUs = append(m.CPUs, topology.CPU{ID: id, Core: threads.List()[0], Node: nodeOf[id]})
	}
	return m, nil
}
