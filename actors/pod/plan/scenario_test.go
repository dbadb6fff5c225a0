package plan_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

// TestScenarios plays each file in testdata against the planner alone. A line that
// starts with > is a command, one with # is a comment, and an indented one is what
// the planner must do. Steps succeed at once, unless a command says otherwise:
//
//	systemd                   manages the cgroups; it goes before create
//	create SPEC, patch SPEC   the pod's spec as YAML; a patch is a strategic merge
//	delete, remove            a graceful delete, and the pod's removal from the API
//	evict                     for node pressure, with 1 s of grace
//	suspend, resume           as for a shutdown, with 5 s of grace
//	exit NAME CODE            a container ends by itself
//	sandbox dies
//	use BYTES                 the memory that every cgroup uses
//	hang STEP, finish STEP    steps whose line starts so stay in flight, and then end
//	fail STEP, mend STEP      such steps fail, and then succeed again
//	oom ID                    a child process is killed, which is counted only after the event
//	runtime down, runtime up
//	api down, api up          statuses do not reach the API, and then the last one does
//	node full, node free      the allocator defers, or grants
//	restart                   the daemon, with what it has stored
//	wait DURATION
//	quiet COMMAND             leaves all but the last status out of the transcript
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios were found: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			var got strings.Builder
			n := newNode(t)
			for line := range strings.Lines(string(want)) {
				if !strings.HasPrefix(line, " ") {
					got.WriteString(line)
				}
				if command, ok := strings.CutPrefix(strings.TrimSpace(line), "> "); ok && line[0] == '>' {
					for _, done := range n.play(command) {
						fmt.Fprintf(&got, "    %s\n", done)
					}
				}
			}
			if *update {
				n.must(os.WriteFile(file, []byte(got.String()), 0o644))
			} else if diff := cmp.Diff(string(want), got.String()); diff != "" {
				t.Errorf("the transcript differs (-want +got); -update rewrites it:\n%s", diff)
			}
		})
	}
}

// play carries out one command, and returns what the planner did until it was idle.
func (n *node) play(command string) []string {
	n.transcript = nil
	verb, rest, _ := strings.Cut(command, " ")
	switch verb {
	case "quiet":
		n.play(rest)
		return []string{n.status}
	case "systemd":
		n.systemd = true
		return nil
	case "create":
		n.pod = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod", Generation: 1}}
		n.must(yaml.UnmarshalStrict([]byte(rest), &n.pod.Spec))
		n.start(plan.Origin{Fresh: true})
	case "patch":
		patch, err := yaml.YAMLToJSON([]byte("spec: " + rest))
		n.must(err)
		n.patch(patch)
	case "delete":
		n.patch([]byte(`{"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}`))
	case "remove":
		n.plan.Want(plan.Desired{Pod: n.pod, Source: plan.Removed})
	case "evict":
		n.plan.Evict(record.Termination{Reason: "Evicted", Disruption: "pressure"}, time.Second, n.now)
	case "suspend":
		n.plan.Suspend(5*time.Second, n.now)
	case "resume":
		n.plan.Resume()
	case "exit":
		name, code, _ := strings.Cut(rest, " ")
		n.plan.Hint(n.exit(name, int32(n.number(code))))
	case "use":
		n.usage = n.number(rest)
	case "hang":
		n.hanging[rest] = true
	case "finish":
		delete(n.hanging, rest)
	case "fail":
		n.failing[rest] = true
	case "mend":
		delete(n.failing, rest)
	case "oom":
		n.plan.Hint(rest)
		n.settle()
		n.kills++
	case "api":
		if n.apiDown = rest == "down"; !n.apiDown {
			n.echo()
		}
	case "runtime":
		n.runtimeDown = rest == "down"
	case "node":
		if n.full = rest == "full"; !n.full {
			n.decide()
		}
	case "sandbox":
		s := &n.sandboxes[len(n.sandboxes)-1]
		s.Ready = false
		n.plan.Hint(s.ID)
	case "restart":
		n.inFlight = nil
		n.start(plan.Origin{Progress: &n.saved, Request: ledger.Request{Grant: &ledger.Grant{Generation: n.grant.Generation, Sizes: n.grant.Sizes}, Actuated: n.request.Actuated}})
	case "wait":
		length, err := time.ParseDuration(rest)
		n.must(err)
		n.wait(length)
	default:
		n.t.Fatalf("there is no command %q", command)
	}
	n.settle()
	return n.transcript
}

func (n *node) number(text string) int64 {
	number, err := strconv.ParseInt(text, 10, 64)
	n.must(err)
	return number
}

func (n *node) patch(patch []byte) {
	before, err := yaml.Marshal(n.pod)
	n.must(err)
	before, err = yaml.YAMLToJSON(before)
	n.must(err)
	after, err := strategicpatch.StrategicMergePatch(before, patch, v1.Pod{})
	n.must(err)
	n.pod = &v1.Pod{}
	n.must(yaml.UnmarshalStrict(after, n.pod))
	n.pod.Generation++
	n.plan.Want(plan.Desired{Pod: n.pod, Source: plan.Live, Reported: &n.pod.Status})
}

func describeStep(step op.Step) string {
	text := strings.TrimPrefix(fmt.Sprintf("%T", step), "op.")
	if of := step.Key().Of; of != "" && of != op.Volumes {
		text += " " + of
	}
	switch s := step.(type) {
	case op.CreateCgroup:
		text += fmt.Sprintf(": %s", s.Size)
	case op.Start:
		text += fmt.Sprintf(": attempt %d, %s", s.Attempt, s.Size)
	case op.Write:
		if s.ID == "" {
			text += " pod"
		}
		text += fmt.Sprintf(": %s limit %s", s.Resource, new(s.Resource.Quantity(s.Size[s.Resource].Limit)))
	case op.Update:
		text += fmt.Sprintf(": %s", s.Size)
	case op.ResizeHook:
		text += fmt.Sprintf(": %s", s.Size)
	case op.SampleMemory:
		text += fmt.Sprintf(": for %s", s.For)
	case op.PreStop:
		text += fmt.Sprintf(": within %s", s.Grace)
	case op.Stop:
		text += fmt.Sprintf(": within %s", s.Grace)
	}
	return text
}

func describeRequest(r *ledger.Request) string {
	return fmt.Sprintf("to the allocator: %s, with %dm and %dMi in force",
		[...]string{"staying", "leaving", "finished", "gone"}[r.Stage], r.Actuated[resources.CPU], r.Actuated[resources.Memory]>>20)
}

func describeStatus(s *v1.PodStatus) string {
	parts := []string{strings.TrimSpace(fmt.Sprintf("status: %s %s", s.Phase, s.Reason))}
	for _, c := range append(append([]v1.ContainerStatus{}, s.InitContainerStatuses...), s.ContainerStatuses...) {
		state := "running"
		switch {
		case c.State.Waiting != nil:
			state = c.State.Waiting.Reason
		case c.State.Terminated != nil:
			state = fmt.Sprint("exited ", c.State.Terminated.ExitCode)
		}
		if c.RestartCount > 0 {
			state += fmt.Sprintf(" (%d restarts)", c.RestartCount)
		}
		parts = append(parts, c.Name+" "+state)
	}
	for _, c := range s.Conditions {
		shown := c.Type == v1.PodReady || c.Type == v1.DisruptionTarget || c.Type == v1.AllContainersRestarting || strings.HasPrefix(string(c.Type), "PodResize")
		if shown && c.Status == v1.ConditionTrue {
			parts = append(parts, strings.TrimSpace(string(c.Type)+" "+c.Reason))
		}
	}
	return strings.Join(parts, "; ")
}
