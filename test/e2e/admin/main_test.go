// Package admin_test is an operator's view of a node: resizectl, Prometheus, and
// settings that change under the running daemon.
package admin_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{BothAgents: true, Commands: []string{"./cmd/resizectl"}, Programs: []string{"prometheus", "promtool"}})
}

type operator struct {
	*cluster.Env
	t *testing.T
}

func newOperator(t *testing.T) operator {
	cluster.ResizeletOnly(t, "the kubelet has no admin socket, and does not reload")
	return operator{cluster.New(t), t}
}

func (o operator) try(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(o.Ctx, "resizectl", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("resizectl %s: %w: %s", args, err, &stderr)
	}
	return string(out), err
}

func (o operator) ctl(args ...string) string {
	o.t.Helper()
	out, err := o.try(args...)
	o.Must(err)
	return out
}

func ask[T any](o operator, args ...string) (value T) {
	o.t.Helper()
	o.Must(json.Unmarshal([]byte(o.ctl(append(args, "-o", "json")...)), &value))
	return value
}

// says waits until a command prints all of the texts, however it aligns them.
func (o operator) says(command string, texts ...string) {
	o.t.Helper()
	o.Eventually("resizectl "+command, func() error {
		out, err := o.try(strings.Fields(command)...)
		for _, text := range texts {
			if err == nil && !strings.Contains(strings.Join(strings.Fields(out), " "), text) {
				err = fmt.Errorf("no %q in:\n%s", text, out)
			}
		}
		return err
	})
}

func (o operator) idle(name, size string) *v1.Pod {
	return o.Run(cluster.Pod(name, cluster.Container("main", cluster.Idle, size)))
}

func (o operator) resize(pod *v1.Pod, size string) *v1.Pod {
	return o.Resize(pod, cluster.Sizes{"main": size})
}

func (o operator) allCPU() int64 { return o.Node().Status.Allocatable.Cpu().MilliValue() }

func cpu(millicores int64) string { return fmt.Sprintf("cpu=%dm:", millicores) }

func nameOf(pod *v1.Pod) string { return pod.Namespace + "/" + pod.Name }

// inMemory is a pod whose /dev/shm files cannot be reclaimed.
func (o operator) inMemory(name string) *v1.Pod {
	pod := o.idle(name, "memory=16Mi:128Mi")
	o.Exec(pod, "main", "dd if=/dev/zero of=/dev/shm/held bs=1M count=48")
	return pod
}
