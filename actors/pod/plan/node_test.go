package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/oom"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

var kernel = resources.Kernel{Period: 100_000, PageSize: 4096}

// node answers one planner's steps in order, with no faults and no delays of its own.
type node struct {
	t          *testing.T
	plan       *plan.Pod
	pod        *v1.Pod
	now, wake  time.Time
	transcript []string
	published  *v1.PodStatus
	status     string // the last line about one

	inFlight    []op.Step
	hanging     map[string]bool
	failing     map[string]bool
	runtimeDown bool
	apiDown     bool
	systemd     bool
	kills       uint64 // in each cgroup
	full        bool
	usage       int64

	sandboxes  []op.Sandbox
	containers []op.ContainerInstance
	cgroups    map[string]resources.Size
	saved      record.Progress
	request    ledger.Request
	grant      *ledger.Grant
}

func newNode(t *testing.T) *node {
	return &node{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), hanging: map[string]bool{}, failing: map[string]bool{}, cgroups: map[string]resources.Size{}}
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) log(format string, args ...any) {
	n.transcript = append(n.transcript, fmt.Sprintf(format, args...))
}

func (n *node) start(origin plan.Origin) {
	origin.Desired, n.request = plan.Desired{Pod: n.pod, Source: plan.Live, Reported: &n.pod.Status}, ledger.Request{}
	n.plan = plan.New(plan.Config{Kernel: kernel, DirectWrites: true, Systemd: n.systemd, MaxBackOff: 5 * time.Minute},
		plan.Node{Runtime: "test", NetworkReady: true, ShrinkWatch: 5 * time.Second, ShrinkPatience: time.Minute}, origin, n.now)
}

// settle takes turns until no step can end.
func (n *node) settle() {
	for range 1000 {
		if n.turn() {
			continue
		}
		i := slices.IndexFunc(n.inFlight, n.canEnd)
		if i < 0 {
			return
		}
		step := n.inFlight[i]
		n.inFlight = slices.Delete(n.inFlight, i, i+1)
		n.plan.Done(n.do(step), n.now)
	}
	n.t.Fatalf("the planner does not come to rest:\n%s", strings.Join(n.transcript, "\n"))
}

// describe is describeStep, with what a write tells systemd.
func (n *node) describe(step op.Step) string {
	if s, ok := step.(op.Write); ok && n.systemd {
		return fmt.Sprintf("%s, %s to systemd", describeStep(s), [...]string{op.RecordAll: "all", op.RecordNothing: "nothing", op.RecordMemoryLimit: "only that"}[s.Record])
	}
	return describeStep(step)
}

func (n *node) canEnd(step op.Step) bool {
	for prefix := range n.hanging {
		if strings.HasPrefix(n.describe(step), prefix) {
			return false
		}
	}
	_, endless := step.(op.Probe)
	return !endless
}

// turn reports whether it has left the planner with new input.
func (n *node) turn() (again bool) {
	work := n.plan.Next(n.now)
	for _, step := range work.Steps {
		n.log("%s", n.describe(step))
	}
	n.inFlight = append(n.inFlight, work.Steps...)
	for _, e := range work.Events {
		if e.Reason == oom.Reason {
			e.Container = e.Message
		}
		n.log("event: %s", strings.TrimSpace(e.Reason+" "+e.Container))
	}
	report := n.plan.Report()
	if n.wake = backoff.Earlier(work.Wake, report.Wake); report.Status != nil {
		if n.published = report.Status; !n.apiDown {
			n.echo()
			again = true
		}
		if line := describeStatus(report.Status); line != n.status {
			n.status = line
			n.log("%s", line)
		}
		if report.Removable {
			n.log("the pod may leave the API")
		}
	}
	for _, key := range work.Cancel {
		i := slices.IndexFunc(n.inFlight, func(step op.Step) bool { return step.Key() == key })
		n.log("cancel %s", describeStep(n.inFlight[i]))
		n.plan.Done(op.Outcome{Step: n.inFlight[i], Failure: &op.Failure{Message: "cancelled"}}, n.now)
		n.inFlight, again = slices.Delete(n.inFlight, i, i+1), true
	}
	if r := work.Request; r != nil {
		if line := describeRequest(r); line != describeRequest(&n.request) {
			n.log("%s", line)
		}
		asks := r.ID != n.request.ID
		if n.request = *r; asks {
			n.decide()
			again = true
		}
	}
	if work.Retire {
		n.log("the actor retires")
	}
	return again
}

// echo shows the planner its last status, as the API's watch would.
func (n *node) echo() {
	n.pod = new(*n.pod)
	n.pod.Status = *n.published
	n.plan.Want(plan.Desired{Pod: n.pod, Source: plan.Live, Reported: &n.pod.Status})
}

func (n *node) decide() {
	r := n.request
	d := ledger.Decision{RequestID: r.ID, Generation: r.Spec.Generation, Result: ledger.Deferred}
	if !n.full {
		d.Result, n.grant = ledger.Granted, &ledger.Grant{RequestID: r.ID, Generation: r.Spec.Generation, Sizes: r.Desired}
	}
	d.Grant = n.grant
	n.plan.Decided(d, n.now)
}

// wait lets time pass, with a turn only when the planner has asked for one.
func (n *node) wait(length time.Duration) {
	began := n.now
	for end := began.Add(length); !n.wake.IsZero() && !n.wake.After(end); {
		n.now = n.wake
		from := len(n.transcript)
		if n.settle(); len(n.transcript) > from {
			n.transcript = slices.Insert(n.transcript, from, fmt.Sprintf("after %s:", n.now.Sub(began)))
		}
	}
	n.now = began.Add(length)
}

// exit ends the running instance with this container name or ID, and returns its ID.
func (n *node) exit(name string, code int32) string {
	for i := range n.containers {
		if c := &n.containers[i]; c.State == op.Running && (c.Container == name || c.ID == name) {
			c.State, c.ExitCode, c.Finished = op.Exited, code, n.now
			delete(n.cgroups, c.ID)
			return c.ID
		}
	}
	return ""
}

func (n *node) do(step op.Step) op.Outcome {
	o := op.Outcome{Step: step}
	switch step.(type) {
	case op.Inspect, op.PreStop, op.Stop, op.Update:
		if n.runtimeDown {
			o.Failure = &op.Failure{Class: op.Unreachable, Message: "connection refused"}
			return o
		}
	}
	for prefix := range n.failing {
		if strings.HasPrefix(n.describe(step), prefix) {
			o.Failure = &op.Failure{Message: "it has failed"}
			return o
		}
	}
	id := step.Key().Of
	switch s := step.(type) {
	case op.CheckStart:
		o.InService = true
	case op.Save:
		n.saved = s.Progress
	case op.Prepare:
		o.Prepared.Ready = true
	case op.FindImage:
		o.Image.Ref = s.Image
	case op.CreateCgroup:
		n.cgroups[""] = s.Size
	case op.RunSandbox:
		id = fmt.Sprint("sandbox", s.Attempt)
		n.sandboxes = append(n.sandboxes, op.Sandbox{ID: id, Attempt: s.Attempt, Ready: true, Created: n.now, IPs: []string{"10.0.0.2"}})
	case op.Start:
		id, o.Reached = fmt.Sprint(s.Container, "#", s.Attempt), op.ContainerStarted
		n.cgroups[id] = s.Size
		n.containers = append(n.containers, op.ContainerInstance{ID: id, Container: s.Container, SandboxID: s.Sandbox.ID, Attempt: s.Attempt, State: op.Running, Started: n.now})
	case op.Stop:
		n.exit(id, 0)
	case op.Write:
		if o.Failure = n.checkShrink(s); o.Failure == nil {
			n.cgroups[id] = n.cgroups[id].With(s.Resource, s.Size[s.Resource])
		}
	case op.SampleMemory:
		if n.usage > s.Limit {
			o.Failure = &op.Failure{Class: op.InUse, Usage: n.usage}
		}
	}
	_, all := step.(op.Relist)
	for _, s := range n.sandboxes {
		if all || s.ID == id {
			o.Sandboxes = append(o.Sandboxes, s)
		}
	}
	for _, c := range n.containers {
		if all || c.ID == id {
			o.Containers = append(o.Containers, c)
		}
	}
	o.Cgroups, o.OOM = map[string]resources.CgroupValues{}, map[string]op.OOMCounter{}
	for id, size := range n.cgroups {
		o.OOM[id] = op.OOMCounter{Kills: n.kills}
		l := kernel.Limits(size)
		o.Cgroups[id] = resources.CgroupValues{Weight: l.Shares, Quota: l.Quota, Period: l.Period, Memory: l.Memory}
	}
	return o
}

// checkShrink takes every cgroup's peak to have been at its limit.
func (n *node) checkShrink(s op.Write) *op.Failure {
	switch limit := s.Size[resources.Memory].Bound(); {
	case s.Resource != resources.Memory || limit >= n.cgroups[s.ID][resources.Memory].Bound():
	case n.usage > limit:
		return &op.Failure{Class: op.InUse, Usage: n.usage}
	case !s.Verified:
		return &op.Failure{Class: op.Unverified}
	}
	return nil
}
