package executor

import (
	"context"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// memoryControls are those of a container at a size, or the pod's for the empty name.
func (j *job) memoryControls(container string, size resources.Size) units.MemoryControls {
	if container == "" {
		return j.Node().PodMemoryControls(j.pod, size[resources.Memory].Request.Value(), size[resources.Memory].Limit.Value())
	}
	return j.Node().MemoryControls(j.sized(container, size))
}

// checkRoom refuses a memory size whose swap limit or memory.high the cgroup does not fit.
// It may hold swap from a time when the node gave some.
func (j *job) checkRoom(g cgroup.Cgroup, container string, was, size resources.Size) error {
	if !j.Kernel.Unified || was[resources.Memory].Same(size[resources.Memory]) {
		return nil
	}
	return g.CheckRoom(j.Kernel.Limits(size).Memory, j.memoryControls(container, size))
}

func (j *job) setMemoryControls(ctx context.Context, g cgroup.Cgroup, container string, size resources.Size) error {
	if !j.Kernel.MemoryRequests {
		return nil
	}
	return g.SetMemoryControls(ctx, j.memoryControls(container, size))
}
