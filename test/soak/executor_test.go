package soak

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
)

var kernel = resources.Kernel{Period: 100_000, PageSize: 4096}

// executor is a runtime and a kernel that answer at once, for pods of one container.
type executor struct {
	store         *store.Store
	starts, stops atomic.Int64

	mu   sync.Mutex
	pods map[types.UID]*runtimePod
}

type runtimePod struct {
	sandboxes []op.Sandbox
	runs      []op.ContainerInstance
	groups    map[string]resources.Size
}

func (e *executor) Do(_ context.Context, pod *v1.Pod, step op.Step, _ func(op.ProbeReport)) op.Outcome {
	o := op.Outcome{Step: step, Prepared: op.Prepared{Ready: true}, Image: op.Image{Ref: "image"}}
	if save, ok := step.(op.Save); ok {
		if err := e.store.Commit(record.Change{UID: pod.UID, Pod: record.Pod{Progress: &save.Progress}}); err != nil {
			o.Failure = &op.Failure{Message: err.Error()}
		}
		return o
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.pods[pod.UID]
	if p == nil {
		p = &runtimePod{groups: map[string]resources.Size{}}
	}
	switch s := step.(type) {
	case op.CreateCgroup:
		e.pods[pod.UID], p.groups[""] = p, s.Size
	case op.RunSandbox:
		p.sandboxes = []op.Sandbox{{ID: "sandbox-" + pod.Name, Ready: true, Created: time.Now(), IPs: []string{"10.0.0.2"}}}
	case op.Start:
		id := fmt.Sprint("run-", e.starts.Add(1))
		p.runs = []op.ContainerInstance{{ID: id, Container: s.Container, SandboxID: s.Sandbox.ID, State: op.Running, Started: time.Now(), Limits: new(kernel.Limits(s.Size))}}
		p.groups[id] = s.Size
	case op.Write:
		p.groups[s.ID] = p.groups[s.ID].With(s.Resource, s.Size[s.Resource])
	case op.Update:
		p.groups[s.ID], p.runs[0].Limits = s.Size, new(kernel.Limits(s.Size))
	case op.Stop:
		e.stops.Add(1)
		p.runs[0].State, p.runs[0].Finished = op.Exited, time.Now()
	case op.Purge:
		delete(e.pods, pod.UID)
	}
	o.Sandboxes, o.Containers, o.Cgroups = append(o.Sandboxes, p.sandboxes...), append(o.Containers, p.runs...), map[string]resources.CgroupValues{}
	for id, size := range p.groups {
		l := kernel.Limits(size)
		o.Cgroups[id] = resources.CgroupValues{Weight: l.Shares, Quota: l.Quota, Period: l.Period, Memory: l.Memory}
	}
	return o
}
