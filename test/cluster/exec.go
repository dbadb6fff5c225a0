package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// output returns a command's standard output. The error has its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// KubectlCommand is kubectl, as the admin and in the test's namespace, not yet started.
func (e *Env) KubectlCommand(args ...string) *exec.Cmd {
	return exec.CommandContext(e.waitContext(), "kubectl", append([]string{"--namespace=" + e.Namespace}, args...)...)
}

// TryKubectl returns kubectl's standard output, and an error with its standard error.
func (e *Env) TryKubectl(args ...string) (string, error) { return output(e.KubectlCommand(args...)) }

// Kubectl is TryKubectl for a command that must succeed.
func (e *Env) Kubectl(args ...string) string {
	e.t.Helper()
	out, err := e.TryKubectl(args...)
	e.Must(err)
	return out
}

// Apply creates or updates the objects in a YAML text.
func (e *Env) Apply(manifest string) {
	e.t.Helper()
	cmd := e.KubectlCommand("apply", "--validate=strict", "--filename=-")
	cmd.Stdin = strings.NewReader(manifest)
	_, err := output(cmd)
	e.Must(err)
}

// TryExec runs a shell script in a container, through the runtime and not the
// agent. It returns the trimmed standard output, and an error unless the script exits with 0.
func (e *Env) TryExec(pod *v1.Pod, container, script string) (string, error) {
	e.t.Helper()
	result, err := e.CRI.ExecSync(e.waitContext(), &runtimeapi.ExecSyncRequest{
		ContainerId: e.Container(pod, container).GetId(), Cmd: []string{"/bin/sh", "-c", script},
	})
	if err == nil && result.GetExitCode() != 0 {
		err = fmt.Errorf("exit status %d: %s", result.GetExitCode(), bytes.TrimSpace(result.GetStderr()))
	}
	if err != nil {
		err = fmt.Errorf("run %q in %s/%s: %w", script, pod.Name, container, err)
	}
	return strings.TrimSpace(string(result.GetStdout())), err
}

// Exec is TryExec for a script that must succeed.
func (e *Env) Exec(pod *v1.Pod, container, script string) string {
	e.t.Helper()
	out, err := e.TryExec(pod, container, script)
	e.Must(err)
	return out
}

// Logs is what the newest run of a container has printed, read from its log
// file and not through the agent.
func (e *Env) Logs(pod *v1.Pod, container string) string {
	e.t.Helper()
	file, err := os.ReadFile(e.Container(pod, container).GetLogPath())
	if !errors.Is(err, fs.ErrNotExist) {
		e.Must(err)
	}
	var text strings.Builder
	for line := range strings.Lines(string(file)) {
		// A line is: time, stream, F(ull) or P(artial), text.
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			if fields[2] == "P" {
				fields[3] = strings.TrimSuffix(fields[3], "\n")
			}
			text.WriteString(fields[3])
		}
	}
	return text.String()
}

// WaitLog waits until Logs contains the text, and returns it all.
func (e *Env) WaitLog(pod *v1.Pod, container, text string) (logs string) {
	e.t.Helper()
	e.Eventually(fmt.Sprintf("%s/%s to print %q", pod.Name, container, text), func() error {
		if logs = e.Logs(pod, container); !strings.Contains(logs, text) {
			return fmt.Errorf("the container printed %q", logs)
		}
		return nil
	})
	return logs
}
