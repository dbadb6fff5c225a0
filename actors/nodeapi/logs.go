package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/logs"

	"github.com/resizelet/resizelet/actors/roster"
)

// logRequest is a v1.PodLogOptions, as the apiserver puts it in a query.
type logRequest struct {
	logs.LogOptions
	previous       bool
	stdout, stderr bool
}

func parseLogRequest(q query, now time.Time) (logRequest, error) {
	asked := logRequest{
		LogOptions: logs.LogOptions{
			Follow: q.flag("follow"), Timestamp: q.flag("timestamps"), Since: q.instant("sinceTime"),
			TailLines: q.number("tailLines", 0), LimitBytes: q.number("limitBytes", 1),
		},
		previous: q.flag("previous"),
	}
	if seconds := q.number("sinceSeconds", 1); seconds != nil {
		if q.values.Has("sinceTime") {
			q.reject("sinceSeconds", "either this or sinceTime")
		}
		asked.Since = now.Add(-time.Duration(min(*seconds, math.MaxInt32)) * time.Second)
	}
	switch stream := q.values.Get("stream"); stream {
	case "", v1.LogStreamAll:
		asked.stdout, asked.stderr = true, true
	case v1.LogStreamStdout, v1.LogStreamStderr:
		asked.stdout, asked.stderr = stream == v1.LogStreamStdout, stream == v1.LogStreamStderr
		if asked.TailLines != nil {
			q.reject("stream", "All, since tailLines is set")
		}
	default:
		q.reject("stream", "All, Stdout or Stderr")
	}
	return asked, q.err
}

// runToRead picks the run that the pod's status shows. During a back-off the
// status calls the newest run the last one, so that is also the previous log.
func runToRead(pod *roster.Pod, container string, previous bool) (roster.Run, error) {
	var status v1.ContainerStatus
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if s.Name == container {
			status = s
		}
	}
	subject := fmt.Sprintf("container %q in pod %q", container, pod.Name)
	var id string
	switch last := status.LastTerminationState.Terminated; {
	case !previous && (status.State.Running != nil || status.State.Terminated != nil):
		id = status.ContainerID
	case last != nil:
		id = last.ContainerID
	case previous:
		return roster.Run{}, refuse(http.StatusBadRequest, "previous terminated %s not found", subject)
	case status.State.Waiting != nil:
		return roster.Run{}, refuse(http.StatusBadRequest, "%s is waiting to start: %s", subject, status.State.Waiting.Reason)
	default:
		return roster.Run{}, refuse(http.StatusBadRequest, "%s is not available", subject)
	}
	runs := pod.Containers[container]
	for _, run := range []roster.Run{runs.Current, runs.Previous} {
		if run.ID != "" && strings.HasSuffix(id, "://"+run.ID) {
			return run, nil
		}
	}
	return roster.Run{}, refuse(http.StatusBadRequest, "%s is terminated, and the node no longer has its log", subject)
}

func (s *Server) logs(w http.ResponseWriter, r *http.Request) error {
	asked, err := parseLogRequest(query{values: r.URL.Query()}, time.Now())
	if err != nil {
		return err
	}
	pod, container, err := s.findContainer(r)
	if err != nil {
		return err
	}
	run, err := runToRead(pod, container.Name, asked.previous)
	if err != nil {
		return err
	}
	if err := awaitFile(r.Context(), run); err != nil {
		return refuse(http.StatusBadRequest, "container %q in pod %q has no log: %v", container.Name, pod.Name, err)
	}

	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := &logBody{w: w, follow: asked.Follow}
	var stdout, stderr io.Writer
	if asked.stdout {
		stdout = body
	}
	if asked.stderr {
		stderr = body
	}
	if asked.Follow {
		_, _ = body.Write(nil) // a quiet container's follower still needs the headers
	}
	state := rosterState{pods: s.opts.Pods, uid: pod.UID, container: container.Name}
	err = logs.ReadLogs(r.Context(), run.LogPath, run.ID, &asked.LogOptions, state, stdout, stderr)
	if err == nil || !body.begun {
		return err
	}
	// It is too late for a status, and a clean end would pass for the whole log.
	s.opts.Log.Debug("A log was cut short", "pod", pod.Namespace+"/"+pod.Name, "container", container.Name, "err", err)
	panic(http.ErrAbortHandler)
}

// awaitFile bridges a rotation, in which a running container's log has been
// moved aside and the runtime has yet to open the next.
func awaitFile(ctx context.Context, run roster.Run) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Second, true, func(context.Context) (bool, error) {
		_, err = os.Stat(run.LogPath)
		return !run.Running || !errors.Is(err, fs.ErrNotExist), nil
	})
	return err
}

type logBody struct {
	w      http.ResponseWriter
	follow bool
	begun  bool
}

func (b *logBody) Write(p []byte) (int, error) {
	b.begun = true
	n, err := b.w.Write(p)
	if err == nil && b.follow {
		err = http.NewResponseController(b.w).Flush()
	}
	return n, err
}

// rosterState answers the one question that the log reader has for a runtime.
// It asks after every burst of lines, which the real one should be spared.
type rosterState struct {
	cri.RuntimeService
	pods      *roster.Roster
	uid       types.UID
	container string
}

func (s rosterState) ContainerStatus(_ context.Context, id string, _ bool) (*runtimeapi.ContainerStatusResponse, error) {
	state := runtimeapi.ContainerState_CONTAINER_EXITED
	if pod, ok := s.pods.ByUID(s.uid); ok {
		if run := pod.Containers[s.container].Current; run.ID == id && run.Running {
			state = runtimeapi.ContainerState_CONTAINER_RUNNING
		}
	}
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{Id: id, State: state}}, nil
}
