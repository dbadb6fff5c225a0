package executor

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (j *job) podCgroup() cgroup.Cgroup { return j.Cgroups.Pod(j.pod.UID, j.pod.Status.QOSClass) }

// cgroup finds a container's cgroup, or the pod's for the empty ID. An empty one,
// such as gVisor makes for monitoring tools to find, limits nothing and counts as none.
func (j *job) cgroup(id string) (cgroup.Cgroup, error) {
	if id == "" {
		return j.podCgroup(), nil
	}
	g, ok := j.Cgroups.Container(j.podCgroup(), id)
	if ok {
		if populated, err := g.Populated(); populated || err != nil {
			return g, err
		}
	}
	return g, fmt.Errorf("container %s: %w", id, cgroup.ErrGone)
}

// readCgroup adds a cgroup to the outcome, if it exists.
func (j *job) readCgroup(id string) error {
	g, err := j.cgroup(id)
	if err == nil {
		err = j.read(id, g)
	}
	if err == nil && id != "" {
		j.readOOM(id, g)
	}
	if errors.Is(err, cgroup.ErrGone) {
		return nil
	}
	return err
}

// readOOM adds a container's OOM kills to the outcome. A count that cannot be read
// fails no step: the next reading has those kills too.
func (j *job) readOOM(id string, g cgroup.Cgroup) {
	if kills, err := g.OOMKills(); err == nil && kills > 0 {
		if j.outcome.OOM == nil {
			j.outcome.OOM = map[string]op.OOMCounter{}
		}
		j.outcome.OOM[id] = op.OOMCounter{Kills: kills, Peak: g.MemoryPeak()}
	}
}

func (j *job) read(id string, g cgroup.Cgroup) error {
	reading, err := g.Read()
	if err != nil {
		return err
	}
	if j.outcome.Cgroups == nil {
		j.outcome.Cgroups = map[string]resources.CgroupValues{}
	}
	j.outcome.Cgroups[id] = resources.CgroupValues(reading)
	return nil
}

func (j *job) readCgroups(s op.ReadCgroups) (err error) {
	for _, id := range s.IDs {
		err = errors.Join(err, j.readCgroup(id))
	}
	return err
}

func (j *job) createCgroup(ctx context.Context, s op.CreateCgroup) error {
	spec := cgroup.Spec{Limits: j.Kernel.OfPod().Limits(s.Size), PIDs: j.PIDsLimit, HugePages: map[int64]int64{}}
	for name, amount := range resourcehelper.PodRequests(j.pod, resourcehelper.PodResourcesOptions{}) {
		if size, ok := podspec.HugePageSize(name); ok {
			spec.HugePages[size] = amount.Value()
		}
	}
	if err := j.podCgroup().Ensure(ctx, spec); err != nil {
		return err
	}
	return j.read("", j.podCgroup())
}

// sized returns the pod with one container at exactly the given size, whatever
// limit the pod as a whole has been allocated since.
func (j *job) sized(name string, size resources.Size) (*v1.Pod, *v1.Container) {
	all := resources.Of(j.pod)
	for i, c := range all.Containers {
		if c.Name != name || all.Effective(i) == size {
			continue
		}
		all.Containers[i].Size = size
		for _, r := range resources.All {
			all.PodLevel[r].Limit = resources.Amount{}
		}
		pod := all.Onto(j.pod)
		return pod, podutil.FindContainer(pod, name)
	}
	return j.pod, j.container(name)
}

func (j *job) write(ctx context.Context, s op.Write) error {
	g, err := j.cgroup(s.ID)
	if err != nil {
		return err
	}
	limits := j.Kernel.Limits(s.Size)
	if s.ID == "" {
		limits = j.Kernel.OfPod().Limits(s.Size)
	}
	switch {
	case s.Resource == resources.Memory:
		if err = j.setMemory(ctx, s, g); err == nil && s.ID != "" {
			err = j.rescore(g, s.Container, s.Was, s.Tried, s.Size)
		}
	case s.Record == op.RecordNothing:
		err = g.SetCPUUnrecorded(ctx, limits.Shares, limits.Quota, limits.Period)
	default:
		err = g.SetCPU(ctx, limits.Shares, limits.Quota, limits.Period)
	}
	if err != nil {
		return err
	}
	return j.read(s.ID, g)
}

func (j *job) setMemory(ctx context.Context, s op.Write, g cgroup.Cgroup) error {
	if err := j.checkRoom(g, s.Container, s.Was, s.Size); err != nil {
		return err
	}
	limit := j.Kernel.Limits(s.Size).Memory
	lowered, err := j.lowerMemory(ctx, s.ID, g, limit, s.Verified)
	switch {
	case err != nil || lowered:
	case s.Record == op.RecordMemoryLimit:
		err = g.RaiseMemoryAlone(ctx, limit)
	default:
		err = g.RaiseMemory(ctx, limit)
	}
	if err != nil {
		return err
	}
	return j.setMemoryControls(ctx, g, s.Container, s.Size)
}

// update has the runtime write a container's size. It would kill to meet a lower
// memory limit, so that one is written first, even where no other is.
func (j *job) update(ctx context.Context, s op.Update) error {
	g, err := j.cgroup(s.ID)
	if errors.Is(err, cgroup.ErrGone) {
		if err := j.checkByRuntime(ctx, s); err != nil {
			return err
		}
		return j.callUpdate(ctx, s.ID, j.updateRequest(s))
	}
	if err == nil {
		err = j.checkRoom(g, s.Container, s.Was, s.Size)
	}
	if err == nil {
		_, err = j.lowerMemory(ctx, s.ID, g, j.Kernel.Limits(s.Size).Memory, s.Verified)
	}
	if err == nil && (len(s.Tried) > 0 || !s.Was[resources.Memory].Same(s.Size[resources.Memory])) {
		err = j.setMemoryControls(ctx, g, s.Container, s.Size) // the runtime knows nothing of a fence
	}
	if err != nil {
		return err
	}
	if err := j.updateCgroup(ctx, s, g); err != nil {
		return err
	}
	if err := j.rescore(g, s.Container, s.Was, s.Tried, s.Size); err != nil {
		return err
	}
	return j.read(s.ID, g)
}

// updateCgroup makes the call for a container on the host, and undoes what else the runtime does to its cgroup.
func (j *job) updateCgroup(ctx context.Context, s op.Update, g cgroup.Cgroup) error {
	linux := j.updateRequest(s)
	noQuota := linux.GetCpuQuota() == units.None
	if s.Size[resources.CPU].Limit.Value() == 0 && j.outcome.Cgroups[s.ID].Quota == units.None && g.HasSubgroup() {
		linux.CpuQuota = 0 // there is none to remove, and -1 could throttle it until LiftStrayQuota
	}
	err := g.KeepThawed(func() (over bool, err error) {
		err = g.KeepBraked(ctx, func() error { return j.callUpdate(ctx, s.ID, linux) })
		return !errors.Is(err, cri.ErrUnknownOutcome), err
	})
	if err != nil || !noQuota {
		return err
	}
	return g.LiftStrayQuota(ctx)
}

func (j *job) updateRequest(s op.Update) *runtimeapi.LinuxContainerResources {
	linux := j.Node().Resources(j.sized(s.Container, s.Size))
	j.pin(linux, s.Size, s.CPUs)
	return linux
}

func (j *job) callUpdate(ctx context.Context, id string, linux *runtimeapi.LinuxContainerResources) error {
	ctx, cancel := lingering(ctx)
	defer cancel()
	return j.Runtime.UpdateContainerResources(ctx, id, linux)
}

// pin adds a container's cpuset. A quota could only throttle one that has its CPUs to itself.
func (j *job) pin(linux *runtimeapi.LinuxContainerResources, size resources.Size, cpus cpuset.CPUSet) {
	if linux.CpusetCpus = cpus.String(); j.Kernel.ExclusiveCPUs && !j.Kernel.HasQuota(size) {
		linux.CpuQuota = units.None
	}
}

// rescore makes the OOM score of a container's processes follow its memory request.
func (j *job) rescore(g cgroup.Cgroup, name string, was resources.Size, tried op.Tried, to resources.Size) error {
	for _, from := range append(op.Tried{was[resources.Memory]}, tried...) {
		if from.Request.Value() == to[resources.Memory].Request.Value() {
			continue
		}
		if err := g.Rescore(j.Node().OOMScore(j.sized(name, was.With(resources.Memory, from))), j.Node().OOMScore(j.sized(name, to))); err != nil {
			return err
		}
	}
	return nil
}
