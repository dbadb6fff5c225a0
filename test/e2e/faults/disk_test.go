package faults_test

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func (r *rig) waitUnstored(pod *v1.Pod, cause error) {
	r.t.Helper()
	r.Wait(pod, "it to say that its size cannot be stored", func(p *v1.Pod) bool {
		c := cluster.Condition(p, v1.PodResizePending)
		return c.Reason == v1.PodReasonDeferred && c.ObservedGeneration >= pod.Generation && strings.Contains(c.Message, cause.Error())
	})
}

// withoutDisk checks what must hold while no commit succeeds. The pods have the size small.
func (r *rig) withoutDisk(cause error, grower, crasher *v1.Pod) (newcomer *v1.Pod) {
	r.t.Helper()
	r.waitUnstored(r.Resize(grower, cluster.Sizes{app: "cpu=50m:900m"}), cause)
	newcomer = r.Create(idlePod("newcomer", small))
	if event := r.WaitEvent(newcomer, "AllocationNotStored"); !strings.Contains(event.Message, cause.Error()) {
		r.t.Errorf("the new pod is told %q", event.Message)
	}
	r.crash(crasher)
	r.linger()
	r.nothingGranted(grower, newcomer)
	return newcomer
}

func (r *rig) nothingGranted(grower, newcomer *v1.Pod) {
	r.t.Helper()
	r.Must(r.hasLimits(grower, 500, 64*mi))
	if allocated := cluster.Status(r.Get(grower), app).AllocatedResources; allocated.Cpu().MilliValue() != 10 || len(r.Sandboxes(newcomer)) > 0 {
		r.t.Errorf("something was granted that is not stored: %s, and %d sandboxes", allocated.Cpu(), len(r.Sandboxes(newcomer)))
	}
}

func TestDiskIsFull(t *testing.T) {
	r := newRig(t)
	r.StopAgent()
	r.Must(unix.Mount("tmpfs", storeDir, "tmpfs", 0, "size=4m,mode=0700"))
	t.Cleanup(func() {
		r.KillAgent()
		r.Must(unix.Unmount(storeDir, unix.MNT_DETACH))
	})
	r.StartAgent(cluster.Settings{})
	grower, crasher := idlePod("grower", small), obedientPod("crasher", small, v1.RestartPolicyAlways)
	r.begin(grower, crasher)

	const filler = storeDir + "/filler"
	if err := os.WriteFile(filler, make([]byte, 4*mi), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	// The store reuses its pages, so it feels a full disk only once it has to grow.
	r.Kubectl("annotate", "pod", grower.Name, "ballast="+strings.Repeat("x", 100_000))
	newcomer := r.withoutDisk(syscall.ENOSPC, grower, crasher)

	r.relaunch(cluster.Settings{})
	r.waitUnstored(r.Resize(grower, cluster.Sizes{app: "cpu=60m:"}), syscall.ENOSPC)
	r.nothingGranted(grower, newcomer)

	r.pause()
	r.Must(os.Remove(filler))
	r.converged()
	r.unharmed(grower, r.WaitReady(newcomer))
	r.waitRestarts(crasher, 1)
}

// A limit on the size of the daemon's files fails every write to the store's pages.
func TestDiskFailsOnWrite(t *testing.T) {
	r := newRig(t)
	grower, crasher, leaver := idlePod("grower", small), obedientPod("crasher", small, v1.RestartPolicyAlways), idlePod("leaver", small)
	r.begin(grower, crasher, leaver)
	var usual unix.Rlimit
	r.Must(unix.Prlimit(r.AgentPID(), unix.RLIMIT_FSIZE, nil, &usual))
	heal := func() { r.Must(unix.Prlimit(r.AgentPID(), unix.RLIMIT_FSIZE, &usual, nil)) }
	t.Cleanup(heal)
	r.Must(unix.Prlimit(r.AgentPID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(2 * os.Getpagesize()), Max: usual.Max}, nil))

	newcomer := r.withoutDisk(syscall.EFBIG, grower, crasher)
	r.Delete(leaver) // which is how an operator makes room
	r.pause()
	heal()
	r.converged()
	r.unharmed(grower, r.WaitReady(newcomer))
	r.waitRestarts(crasher, 1)
}
