// Package plugin_test runs the real kubectl with the resize plugin on its PATH.
package plugin_test

import (
	"context"
	"encoding/json"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) {
	options := cluster.Options{Webhook: true, Commands: []string{"./cmd/kubectl-resize", "./cmd/resizectl"}}
	options.Programs = append(cluster.IfLong("krew"), "bash_completion")
	if cluster.DefaultAgent() == cluster.Resizelet {
		options.Agent.Flags = []string{"--shrink-watch=200ms"}
	}
	cluster.Main(m, options)
}

// The exit statuses, as the manual gives them.
const (
	ok          = 0
	refused     = 1
	deferred    = 3
	infeasible  = 4
	failed      = 5
	timedOut    = 6
	interrupted = 130
)

const small = "cpu=10m:500m memory=16Mi:64Mi"

type rig struct {
	*cluster.Env
	t *testing.T
}

func newRig(t *testing.T) rig {
	t.Parallel()
	return rig{cluster.New(t), t}
}

func idle(name, size string) v1.Container { return cluster.Container(name, cluster.Idle, size) }

// command is a run of kubectl resize.
type command struct {
	*exec.Cmd
	t   *testing.T
	out strings.Builder
}

func (r rig) start(args string) *command {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.Ctx, cluster.Patience())
	r.t.Cleanup(cancel)
	// kubectl takes no flag before a plugin's name.
	line := append([]string{"resize", "-n", r.Namespace, "--timeout=0"}, strings.Fields(args)...)
	c := &command{Cmd: exec.CommandContext(ctx, "kubectl", line...), t: r.t}
	c.Stdout, c.Stderr = &c.out, &c.out
	r.Must(c.Start())
	return c
}

// ends waits for an exit status, with output that matches every pattern.
func (c *command) ends(status int, patterns ...string) {
	c.t.Helper()
	_ = c.Wait() // the status says it all
	c.t.Logf("%s\n%s", strings.Join(c.Args, " "), &c.out)
	if got := c.ProcessState.ExitCode(); got != status {
		c.t.Fatalf("the command exited with %d, want %d", got, status)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(c.out.String()) {
			c.t.Errorf("the output does not match %s", pattern)
		}
	}
}

func (r rig) resize(args string, status int, patterns ...string) {
	r.t.Helper()
	r.start(args).ends(status, patterns...)
}

// decode runs a command that succeeds and prints JSON.
func (r rig) decode(args string, into any) {
	r.t.Helper()
	c := r.start(args)
	c.ends(ok)
	r.Must(json.Unmarshal([]byte(c.out.String()), into))
}

// wantLimits does not wait: Done promises that the kernel has the size.
func (r rig) wantLimits(pod *v1.Pod, container string, milliCPU, mebibytes int64) {
	r.t.Helper()
	if got := r.ContainerCgroup(pod, container).Limits(); got.MilliCPU != milliCPU || got.Memory != mebibytes<<20 {
		r.t.Errorf("%s/%s has %+v, want %dm and %dMi", pod.Name, container, got, milliCPU, mebibytes)
	}
}

func (r rig) wantUntouched(pod *v1.Pod) {
	r.t.Helper()
	if now := r.Get(pod); now.Generation != pod.Generation {
		r.t.Errorf("%s was patched: %+v", pod.Name, now.Spec.Containers[0].Resources)
	}
}
