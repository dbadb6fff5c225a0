package nodeapi

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cri-client/pkg/logs"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/podcache"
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

// instanceToRead picks the instance that the pod's status shows. During a back-off the
// status calls the newest instance the last one, so that is also the previous log.
func instanceToRead(pod *podcache.Pod, container string, previous bool) (podcache.ContainerInstance, error) {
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
		return podcache.ContainerInstance{}, statusErrorf(http.StatusBadRequest, "previous terminated %s not found", subject)
	case status.State.Waiting != nil:
		return podcache.ContainerInstance{}, statusErrorf(http.StatusBadRequest, "%s is waiting to start: %s", subject, status.State.Waiting.Reason)
	default:
		return podcache.ContainerInstance{}, statusErrorf(http.StatusBadRequest, "%s is not available", subject)
	}
	instances := pod.Containers[container]
	for _, instance := range []podcache.ContainerInstance{instances.Current, instances.Previous} {
		if instance.ID != "" && strings.HasSuffix(id, "://"+instance.ID) {
			return instance, nil
		}
	}
	return podcache.ContainerInstance{}, statusErrorf(http.StatusBadRequest, "%s is terminated, and the node no longer has its log", subject)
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
	instance, err := instanceToRead(pod, container.Name, asked.previous)
	if err != nil {
		return err
	}
	file, err := awaitFile(r.Context(), instance)
	if err != nil {
		return statusErrorf(http.StatusBadRequest, "container %q in pod %q has no log: %v", container.Name, pod.Name, err)
	}

	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := &logBody{w: w, follow: asked.Follow}
	if asked.Follow {
		_, _ = body.Write(nil) // a quiet container's follower still needs the headers
	}
	source := logSource{pods: s.opts.Pods, uid: pod.UID, container: container.Name, instance: instance, opened: file}
	err = source.copyTo(r.Context(), body, asked)
	if err == nil || !body.begun {
		return err
	}
	// It is too late for a status, and a clean end would pass for the whole log.
	s.opts.Log.Debug("A log was cut short", "pod", podutil.Name(pod.Pod), "container", container.Name, "err", err)
	panic(http.ErrAbortHandler)
}

type logBody struct {
	w       http.ResponseWriter
	follow  bool
	begun   bool
	written int64
}

func (b *logBody) Write(p []byte) (int, error) {
	n, err := b.w.Write(p)
	b.begun, b.written = true, b.written+int64(n)
	if err == nil && b.follow {
		err = http.NewResponseController(b.w).Flush()
	}
	return n, err
}
