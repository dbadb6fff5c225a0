package nodeapi

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/logs"

	"github.com/resizelet/resizelet/actors/podcache"
)

// awaitFile bridges a rotation, in which a running container's log has been
// moved aside and the runtime has yet to open the next.
func awaitFile(ctx context.Context, instance podcache.ContainerInstance) (file fs.FileInfo, err error) {
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Second, true, func(context.Context) (bool, error) {
		file, err = os.Stat(instance.LogPath)
		return !instance.Running || !errors.Is(err, fs.ErrNotExist), nil
	})
	return file, err
}

// logSource is the log of one container instance. It also stands in for the runtime, which the
// log reader would otherwise trouble after every burst of lines.
type logSource struct {
	cri.RuntimeService
	pods      *podcache.Cache
	uid       types.UID
	container string
	instance  podcache.ContainerInstance

	// The reader watches for rotations only once it has caught up, and would
	// follow a file that was moved aside before that for ever. So opened is the
	// file that it began with, until it has caught up, and successor is the one
	// that had taken its place by then.
	opened, successor fs.FileInfo
}

func (s *logSource) copyTo(ctx context.Context, body *logBody, asked logRequest) error {
	var stdout, stderr io.Writer
	if asked.stdout {
		stdout = body
	}
	if asked.stderr {
		stderr = body
	}
	for options := asked.LogOptions; ; {
		if err := logs.ReadLogs(ctx, s.instance.LogPath, s.instance.ID, &options, s, stdout, stderr); err != nil || s.successor == nil {
			return err
		}
		s.opened, s.successor, options.TailLines = s.successor, nil, nil
		if asked.LimitBytes != nil {
			options.LimitBytes = new(*asked.LimitBytes - body.written)
		}
	}
}

// ContainerStatus tells a reader at the end of its file whether to wait for more.
func (s *logSource) ContainerStatus(_ context.Context, id string, _ bool) (*runtimeapi.ContainerStatusResponse, error) {
	if s.opened != nil {
		if now, err := os.Stat(s.instance.LogPath); err == nil && !os.SameFile(s.opened, now) {
			s.successor = now
		}
		s.opened = nil
	}
	state := runtimeapi.ContainerState_CONTAINER_EXITED
	if pod, ok := s.pods.ByUID(s.uid); ok && s.successor == nil {
		if instance := pod.Containers[s.container].Current; instance.ID == id && instance.Running {
			state = runtimeapi.ContainerState_CONTAINER_RUNNING
		}
	}
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{Id: id, State: state}}, nil
}
