package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/dump"
)

// The CPU and memory managers' files are written in the format of 1.34, which every later
// release migrates. Those releases keep these keys beside their own, under checksums that
// differ, so none is verified here. A checksum covers the names of the kubelet's Go types
// and fields, and so the types below must keep theirs.
const (
	CPUManagerFile    Name = "cpu_manager_state"
	MemoryManagerFile Name = "memory_manager_state"

	StaticCPUPolicy    = "static"
	StaticMemoryPolicy = "Static"
)

type Checksum uint64

type CPUManagerCheckpoint struct {
	PolicyName    string `json:"policyName"`
	DefaultCPUSet string `json:"defaultCpuSet"`
	// Entries has the CPUs of each container, by pod UID and name.
	Entries  map[string]map[string]string `json:"entries,omitempty"`
	Checksum Checksum                     `json:"checksum"`
}

type MemoryManagerCheckpoint struct {
	PolicyName   string                     `json:"policyName"`
	MachineState NUMANodeMap                `json:"machineState"`
	Entries      ContainerMemoryAssignments `json:"entries,omitempty"`
	Checksum     Checksum                   `json:"checksum"`
}

type NUMANodeMap map[int]*NUMANodeState

type NUMANodeState struct {
	NumberOfAssignments int                              `json:"numberOfAssignments"`
	MemoryMap           map[v1.ResourceName]*MemoryTable `json:"memoryMap"`
	// Cells are the nodes with which this one shares its containers.
	Cells []int `json:"cells"`
}

type MemoryTable struct {
	TotalMemSize   uint64 `json:"total"`
	SystemReserved uint64 `json:"systemReserved"`
	Allocatable    uint64 `json:"allocatable"`
	Reserved       uint64 `json:"reserved"`
	Free           uint64 `json:"free"`
}

// ContainerMemoryAssignments has the blocks of each container, by pod UID and name.
type ContainerMemoryAssignments map[string]map[string][]Block

type Block struct {
	NUMAAffinity []int           `json:"numaAffinity"`
	Type         v1.ResourceName `json:"type"`
	Size         uint64          `json:"size"`
}

var kubeletTypeNames = strings.NewReplacer("checkpoint.Checksum", "checksum.Checksum", "checkpoint.", "state.")

func managerChecksum[T CPUManagerCheckpoint | MemoryManagerCheckpoint](c *T) Checksum {
	h := fnv.New32a()
	_, _ = kubeletTypeNames.WriteString(h, dump.ForHash(c)) // a hash takes everything
	return Checksum(h.Sum32())
}

type managerFile interface {
	CPUManagerCheckpoint | MemoryManagerCheckpoint | deviceManagerFile
}

func readManager[T managerFile](rootDir string, name Name) (c T, err error) {
	path := filepath.Join(rootDir, string(name))
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil && json.Unmarshal(text, &c) != nil {
		return *new(T), fmt.Errorf("%s: %w", path, ErrDamaged)
	}
	return c, err
}

// ReadCPUManager returns the zero value if there is no file.
func ReadCPUManager(rootDir string) (CPUManagerCheckpoint, error) {
	return readManager[CPUManagerCheckpoint](rootDir, CPUManagerFile)
}

// ReadMemoryManager returns the zero value if there is no file.
func ReadMemoryManager(rootDir string) (MemoryManagerCheckpoint, error) {
	return readManager[MemoryManagerCheckpoint](rootDir, MemoryManagerFile)
}

func (c CPUManagerCheckpoint) Write(rootDir string) error {
	if c.Checksum = 0; c.Entries == nil { // the kubelet decodes into an empty map
		c.Entries = map[string]map[string]string{}
	}
	c.Checksum = managerChecksum(&c)
	return writeJSON(filepath.Join(rootDir, string(CPUManagerFile)), c)
}

func (c MemoryManagerCheckpoint) Write(rootDir string) error {
	if c.Checksum = 0; c.Entries == nil {
		c.Entries = ContainerMemoryAssignments{}
	}
	c.Checksum = managerChecksum(&c)
	return writeJSON(filepath.Join(rootDir, string(MemoryManagerFile)), c)
}

func writeJSON[T managerFile](path string, c T) error {
	text, err := json.Marshal(c)
	if old, _ := os.ReadFile(path); err != nil || string(old) == string(text) {
		return err
	}
	return replaceFile(path, text)
}
