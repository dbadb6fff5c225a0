package faults_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
	"github.com/resizelet/resizelet/test/cluster"
)

const (
	storeDir  = cluster.RootDir + "/resizelet"
	storeFile = storeDir + "/store.db"
)

func (r *rig) removeStore() { r.t.Helper(); r.Must(os.Remove(storeFile)) }

func (r *rig) readStore() []byte {
	r.t.Helper()
	file, err := os.ReadFile(storeFile)
	r.Must(err)
	return file
}

// takeKept removes the copies that the daemon has kept aside, and counts them.
func (r *rig) takeKept() int {
	kept, err := filepath.Glob(storeFile + ".damaged-*")
	r.Must(err)
	for _, path := range kept {
		r.Must(os.Remove(path))
	}
	return len(kept)
}

// The waiter's spec asks for more than it was granted, so it must not be believed.
func TestStoreIsLost(t *testing.T) {
	r := newRig(t)
	t.Cleanup(func() { r.takeKept() }) // after a failure, so that the next test starts with none
	big := r.cpuShare(60)
	holder, waiter := idlePod("holder", small), idlePod("waiter", small)
	job := obedientPod("job", small, v1.RestartPolicyOnFailure)
	touchy := idlePod("touchy", "cpu=1m:500m memory=17000001:64Mi")
	touchy.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{
		{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}, {ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer},
	}
	r.begin(holder, waiter, job, touchy)
	r.WaitSettled(r.Resize(holder, cluster.Sizes{app: cpu(big)}))
	r.WaitResizePending(r.Resize(waiter, cluster.Sizes{app: cpu(big)}), v1.PodReasonDeferred)
	r.exit(job, true)
	r.WaitPhase(job, v1.PodSucceeded)

	page := os.Getpagesize()
	for i, c := range []struct {
		name, logs string
		kept       int
		damage     func([]byte) []byte // nil deletes the file
	}{
		{"truncated", "The store is damaged", 1, func(b []byte) []byte { return b[:2*page+100] }},
		{"garbled pages", "The store is damaged", 1, func(b []byte) []byte {
			_, _ = rand.NewChaCha8([32]byte{}).Read(b[2*page:])
			return b
		}},
		{"garbled records", "Part of a pod's record is lost", 1, func(b []byte) []byte {
			return bytes.ReplaceAll(b, []byte(cluster.Busybox), []byte(strings.ToUpper(cluster.Busybox)))
		}},
		{"emptied", "no stored allocation", 0, func([]byte) []byte { return nil }},
		{"deleted", "no stored allocation", 0, nil},
	} {
		t.Log(c.name)
		r.stream()
		r.flowing()
		r.KillAgent()
		if c.damage == nil {
			r.removeStore()
		} else {
			r.Must(os.WriteFile(storeFile, c.damage(r.readStore()), 0o600))
		}
		asked := r.Resize(waiter, cluster.Sizes{app: cpu(big + int64(i+1)*10)})
		r.LaunchAgent(cluster.Settings{})
		r.waitAgentLog(c.logs)
		r.converged()
		allocated := cluster.Status(r.WaitResizePending(asked, v1.PodReasonDeferred), app).AllocatedResources
		if allocated.Cpu().MilliValue() != 10 {
			t.Errorf("the waiter has been allocated %s", allocated.Cpu())
		}
		r.Must(r.hasLimits(waiter, 500, 64*mi))
		r.unharmed(holder, touchy)
		if kept := r.takeKept(); kept != c.kept {
			t.Errorf("%d files were kept aside, want %d", kept, c.kept)
		}
	}
	r.Resize(holder, cluster.Sizes{app: small})
	r.unharmed(holder, waiter)
	if runs := r.Containers(job); len(runs) != 1 || runs[0].GetId() != runID(job) {
		t.Errorf("the job has the runs %v", runs)
	}
}

// The test restarts the daemon, as its unit would.
func TestStoreIsLostWhileInUse(t *testing.T) {
	r := newRig(t)
	r.begin()
	for _, damage := range []func(){r.removeStore, func() { r.Must(os.Truncate(storeFile, 0)) }} {
		r.stream()
		r.flowing()
		damage()
		if status := r.WaitAgentExit(); status == 0 {
			t.Error("the daemon exited as if all were well")
		}
		r.LaunchAgent(cluster.Settings{})
		r.converged()
	}
}

// The store is left as by a daemon that died after it had granted a resize, and before it had saved the container's start.
func TestStoreMissedAStart(t *testing.T) {
	r := newRig(t)
	pod := idlePod("touchy", small)
	pod.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	r.begin(pod)
	r.StopAgent()
	asked := r.Resize(pod, cluster.Sizes{app: "cpu=10m:500m memory=32Mi:64Mi"})

	db, err := store.Open(storeFile)
	r.Must(err)
	records, bad := db.Load()
	stored := records[asked.UID]
	stored.Spec, stored.Allocation.Generation, stored.Allocation.Sizes = asked, asked.Generation, resources.Of(asked).Record()
	stored.Progress = &record.Progress{Containers: map[string]record.Container{app: {ID: "an earlier instance"}}}
	r.Must(errors.Join(append(bad, db.Commit(record.Change{UID: asked.UID, Pod: stored}), db.Close())...))

	r.LaunchAgent(cluster.Settings{})
	if restarts := cluster.Status(r.WaitSettled(asked), app).RestartCount; restarts != 1 {
		t.Errorf("the resize is done after %d restarts, want 1", restarts)
	}
}

func TestStoreIsFromANewerVersion(t *testing.T) {
	r := newRig(t)
	r.begin()
	r.KillAgent()
	own := r.readStore()
	db, err := bolt.Open(storeFile, 0o600, nil)
	r.Must(err)
	r.Must(db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("999")) }))
	r.Must(db.Close())
	newer := r.readStore()

	r.LaunchAgent(cluster.Settings{})
	if status := r.WaitAgentExit(); status == 0 || !strings.Contains(r.AgentLog(), "newer resizelet") {
		t.Errorf("the daemon exited with %d, and said %s", status, r.AgentLog())
	}
	if !bytes.Equal(r.readStore(), newer) || r.takeKept() > 0 {
		t.Error("the store was touched")
	}
	r.Must(os.WriteFile(storeFile, own, 0o600))
	r.LaunchAgent(cluster.Settings{})
	r.converged()
}

// With the apiserver down, only the store can restart a container.
func TestCheckpointIsDamaged(t *testing.T) {
	const file = cluster.RootDir + "/allocated_pods_state"
	r := newRig(t)
	g := r.throughGate()
	crasher := r.Run(obedientPod("crasher", small, v1.RestartPolicyAlways))
	r.StopAgent()
	r.Must(os.Truncate(file, 20))
	g.set(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
	r.LaunchAgent(g.settings)
	r.crash(crasher)
	r.Eventually("the file to be written again", func() error {
		text, err := os.ReadFile(file)
		return unless(bytes.Contains(text, []byte(crasher.UID)), "it has %q (%v)", text, err)
	})
	if kept, _ := filepath.Glob(file + ".damaged-*"); len(kept) == 0 {
		t.Error("the damaged file was not kept")
	}
}
