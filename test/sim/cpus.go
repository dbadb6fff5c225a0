package sim

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// reservedCPU is in the shared set and in no exclusive one, which tells the two apart.
const reservedCPU = 0

// pinCPUs switches the static CPU policy on. The machine has no more CPUs than the
// largest node offers, so they change hands often.
func (w *world) pinCPUs(alsoReserved ...int) {
	machine := topology.Machine{CPUs: []topology.CPU{{ID: 0, Core: 0}, {ID: 1, Core: 1}, {ID: 2, Core: 2, Node: 1}, {ID: 3, Core: 3, Node: 1}}}
	var err error
	if w.assigner, err = topology.New(machine, topology.Options{CPU: &topology.CPUOptions{Reserved: cpuset.New(append(alsoReserved, reservedCPU)...)}}); err != nil {
		panic(err)
	}
}

var pinnedAmounts = parse(resources.CPU, "1", "1", "1", "100m", "100m", "2", "2", "1500m")

// move is the runtime writing a container's cpuset. An empty one changes nothing.
func (w *world) move(p *pod, r *run, cpus cpuset.CPUSet) {
	if !cpus.IsEmpty() {
		w.log(p, "runtime: %s is on CPUs %s", r.ID, cpus)
		r.kernelCPUs = cpus
		w.checkOwners(r)
	}
}

// checkOwners runs after a container has started or moved.
func (w *world) checkOwners(r *run) {
	if w.assigner == nil || w.storeLost {
		return
	}
	if r.kernelCPUs.IsEmpty() {
		w.violate(oneOwner, "%s runs on every CPU", r.ID)
	}
	if why := w.secondOwner(r); why != "" {
		w.violate(oneOwner, "%s", why)
	}
}

func (w *world) secondOwner(r *run) string {
	for _, p := range w.pods {
		for _, other := range p.allRuns() {
			shared := r.kernelCPUs.Contains(reservedCPU) && other.kernelCPUs.Contains(reservedCPU)
			if both := r.kernelCPUs.Intersection(other.kernelCPUs); other != r && other.State == op.Running && !shared && !both.IsEmpty() {
				return fmt.Sprintf("%s on %s and %s on %s share CPUs %s", r.ID, r.kernelCPUs, other.ID, other.kernelCPUs, both)
			}
		}
	}
	return ""
}

func (j *job) setCPUs(s op.SetCPUs) {
	r := j.pod.run(s.ID)
	j.lingers, j.behind = true, r.late
	landNow := j.call(func() *op.Failure {
		if r.removed {
			return gone
		}
		if r.State == op.Running {
			j.move(j.pod, r, s.CPUs)
			r.CPUs = s.CPUs
		}
		return nil
	}, j.succeed)
	if landNow != nil {
		r.late, r.lateFrom = landNow, j.pod.actors
	}
}

// lacksFreeCPUs reports whether a pod has none of its own and too few are free. With the store
// lost, more pods can turn out to be running than the machine has CPUs for.
func (w *world) lacksFreeCPUs(p *pod, allocated resources.Pod) bool {
	whole := 0
	for _, c := range allocated.Containers {
		if c.Role != resources.Init {
			whole += c.Size.WholeCPUs()
		}
	}
	for _, c := range allocated.Containers {
		whole = max(whole, c.Size.WholeCPUs())
	}
	free := w.daemon.allocator.ledger.SharedCPUs().Intersection(w.assigner.AllocatableCPUs())
	return w.storeLost && p.record.Allocation.Assigned.CPUs().IsEmpty() && whole > free.Size()
}

// lacksCPUs demands that a settled container have its whole CPUs to itself, or else all
// that nobody has.
func (w *world) lacksCPUs(p *pod, allocated resources.Pod) string {
	if w.assigner == nil || w.storeLost && condition(&p.api.Status, v1.PodResizePending) != nil { // only a grant assigns anew
		return ""
	}
	for _, r := range p.allRuns() {
		want := 0
		if r.State != op.Running {
			continue
		} else if !r.ephemeral() && p.api.Status.QOSClass == v1.PodQOSGuaranteed {
			want = allocated.Containers[r.index].Size.WholeCPUs()
		}
		shared := w.daemon.allocator.ledger.SharedCPUs()
		if w.lacksFreeCPUs(p, allocated) {
			want = 0
		}
		if want == 0 && !r.kernelCPUs.Equals(shared) || want > 0 && (r.kernelCPUs.Size() != want || !r.kernelCPUs.Intersection(shared).IsEmpty()) {
			return fmt.Sprintf("%s is on CPUs %s; it is allocated %d of its own, and %s are shared", r.ID, r.kernelCPUs, want, shared)
		}
		if why := w.secondOwner(r); why != "" {
			return why
		}
	}
	if held := cpuset.New(p.record.Allocation.HeldCPUs...); !held.Equals(p.record.Allocation.Assigned.CPUs()) {
		return fmt.Sprintf("it holds CPUs %s, and is assigned %s", held, p.record.Allocation.Assigned.CPUs())
	}
	return ""
}
