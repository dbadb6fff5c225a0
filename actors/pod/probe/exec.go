package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri/podspec"
)

// Runtime runs a command in a container.
type Runtime interface {
	ExecSync(ctx context.Context, req *runtimeapi.ExecSyncRequest, maxReply int) (*runtimeapi.ExecSyncResponse, error)
}

// runtimeSlack is how long past a probe's time-out the runtime may take to
// say that the time is up.
const runtimeSlack = 2 * time.Minute

func (p *Prober) askExec(ctx context.Context, t Target, action *v1.ExecAction, timeout time.Duration) (answer, error) {
	command, err := podspec.ProbeCommand(t.Container, action.Command)
	if err != nil {
		return answer{}, err
	}
	giveUp := time.Now().Add(timeout + runtimeSlack)
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	reply, err := p.opts.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{
		ContainerId: t.ID, Cmd: command, Timeout: int64(timeout / time.Second),
	}, 0)
	switch {
	// A slow command and a silent runtime share one code. Only the first is
	// the container's fault, and it comes well before our own deadline.
	case status.Code(err) == codes.DeadlineExceeded && time.Until(giveUp) > time.Second:
		err = fmt.Errorf("command timed out: %q timed out after %s", strings.Join(command, " "), timeout)
		if p.opts.IgnoreExecTimeouts {
			return answer{}, err
		}
		return unhealthy("%v", err), nil
	case err != nil:
		return answer{}, err
	case reply.ExitCode != 0:
		output := slices.Concat(clip(reply.Stdout), clip(reply.Stderr))
		return answer{message: string(clip(output))}, nil
	}
	return answer{healthy: true}, nil
}

func clip(output []byte) []byte { return output[:min(len(output), outputLimit)] }

// execHook keeps the command's output out of its error, which ends up in events
// and logs: hooks handle credentials, and were not written to be quoted.
func (p *Prober) execHook(ctx context.Context, t Target, action *v1.ExecAction) error {
	reply, err := p.opts.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: t.ID, Cmd: action.Command}, 0)
	if err != nil {
		return fmt.Errorf("run %q: %w", action.Command, err)
	}
	if reply.ExitCode != 0 {
		return fmt.Errorf("command %q exited with %d", action.Command, reply.ExitCode)
	}
	return nil
}
