package executor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri/podspec"
)

// The API's bounds on termination messages.
const (
	maxMessage     = 4 << 10
	maxPodMessages = 12 << 10 // shared evenly by a pod's containers
	maxLogMessage  = 2 << 10
	maxLogLines    = 80
)

// makeMessageFile names the file by the attempt, so that a start which fails
// again and again leaves one file and not thousands.
func (e *Executor) makeMessageFile(pod *v1.Pod, container string, attempt uint32) (string, error) {
	file := filepath.Join(e.messageDir(pod), container, fmt.Sprintf("%08x", attempt))
	return file, write(file, "", 0o666)
}

func (e *Executor) messageDir(pod *v1.Pod) string {
	return filepath.Join(e.Layout.Pod(pod.UID), "containers")
}

// messageFile finds the file through the container's mounts, so that it works
// for the kubelet's containers too. A volume at the same path is not it.
func (e *Executor) messageFile(pod *v1.Pod, status *runtimeapi.ContainerStatus) string {
	inside := podspec.Annotations(status.GetAnnotations()).TerminationMessagePath()
	for _, m := range status.GetMounts() {
		if m.GetContainerPath() == inside && beneath(e.messageDir(pod), m.GetHostPath()) {
			return m.GetHostPath()
		}
	}
	return ""
}

// terminationMessage is the whole message of an exited container's status: the
// runtime's own, then what the container left in its file or its log.
func (e *Executor) terminationMessage(pod *v1.Pod, status *runtimeapi.ContainerStatus) string {
	message, _ := tail(e.messageFile(pod, status), maxMessage)
	policy := podspec.Annotations(status.GetAnnotations()).TerminationMessagePolicy()
	if message == "" && status.GetExitCode() != 0 && policy == v1.TerminationMessageFallbackToLogsOnError {
		message = logTail(status.GetLogPath())
	}
	if own := status.GetMessage(); own != "" && message != "" {
		message = own + ": " + message
	} else if own != "" {
		message = own
	}
	containers := len(pod.Spec.InitContainers) + len(pod.Spec.Containers) + len(pod.Spec.EphemeralContainers)
	message = message[:min(len(message), maxPodMessages/max(containers, 1))]
	// The API would store other bytes than it was sent, and the status never settle.
	return strings.ToValidUTF8(message, "?")
}

// logTail is the end of what a container printed. A line of its log file reads
// "TIME STREAM TAGS TEXT", where the tag P marks a line that the next continues.
func logTail(file string) string {
	const window = 64 << 10 // more than the runtime's longest line, and than maxLogLines short ones
	text, whole := tail(file, window)
	lines := slices.Collect(strings.Lines(text))
	if !whole && len(lines) > 0 {
		lines = lines[1:]
	}
	var out strings.Builder
	for _, line := range lines[max(len(lines)-maxLogLines, 0):] {
		switch fields := strings.SplitN(line, " ", 4); {
		case len(fields) < 4:
		case strings.HasPrefix(fields[2], "P"):
			out.WriteString(strings.TrimSuffix(fields[3], "\n"))
		default:
			out.WriteString(fields[3])
		}
	}
	return out.String()[max(out.Len()-maxLogMessage, 0):]
}
