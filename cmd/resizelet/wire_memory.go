package main

import (
	"github.com/resizelet/resizelet/actors/pod/executor"
	"github.com/resizelet/resizelet/cri/podspec"
)

// memoryPolicy is the configured one. Like the kubelet's, it does nothing on cgroup v1.
func (d *daemon) memoryPolicy() podspec.MemoryPolicy {
	if !d.cgroups.Unified() {
		return podspec.MemoryPolicy{}
	}
	return d.cfg.Pods.Memory
}

// podNode completes what pods' configurations depend on. Allocatable can change with a reload.
func (d *daemon) podNode(settings podspec.Node) func() podspec.Node {
	settings.MemoryPolicy = d.memoryPolicy()
	fixed := executor.WithMachine(settings)
	return func() podspec.Node {
		node := fixed()
		node.AllocatableMemory = d.node.Current().Allocatable.Memory().Value()
		return node
	}
}
