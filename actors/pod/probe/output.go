package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri/podspec"
)

const (
	// execStart is the runtime's time to start a command, which its time-out leaves out.
	execStart = 2 * time.Second
	// execReply leaves a command room for chatter on its standard error.
	execReply = 64 << 10
)

var (
	errLate    = errors.New("no answer came in time")
	errTooLong = errors.New("the output is too long")
)

// Output runs a handler once for what it says, which is at most limit bytes: the
// standard output of a command, or the body of a 2xx answer from the pod's own
// address. Its error holds nothing that the container wrote.
func (p *Prober) Output(ctx context.Context, t Target, h v1.ProbeHandler, timeout time.Duration, limit int) (output []byte, err error) {
	switch {
	case h.Exec != nil:
		output, err = p.execOutput(ctx, t, h.Exec, timeout)
	case h.HTTPGet != nil:
		output, err = p.httpOutput(ctx, t, *h.HTTPGet, timeout, limit)
	default:
		err = errors.New("the probe has no exec or httpGet")
	}
	switch {
	case errors.Is(err, errLate):
		return nil, fmt.Errorf("%w: timeoutSeconds is %d", err, timeout/time.Second)
	case errors.Is(err, errTooLong) || len(output) > limit:
		return nil, fmt.Errorf("%w: the limit is %d bytes", errTooLong, limit)
	}
	return output, err
}

func (p *Prober) execOutput(ctx context.Context, t Target, action *v1.ExecAction, timeout time.Duration) ([]byte, error) {
	command, err := podspec.ProbeCommand(t.Container, action.Command)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+execStart)
	defer cancel()
	reply, err := p.opts.Runtime.ExecSync(ctx,
		&runtimeapi.ExecSyncRequest{ContainerId: t.ID, Cmd: command, Timeout: int64(timeout / time.Second)},
		execReply)
	switch {
	case status.Code(err) == codes.DeadlineExceeded || err != nil && ctx.Err() != nil:
		return nil, errLate
	case status.Code(err) == codes.ResourceExhausted:
		return nil, errTooLong
	case err != nil:
		return nil, fmt.Errorf("the runtime cannot run the command: %.512s", status.Convert(err).Message())
	case reply.ExitCode != 0:
		return nil, fmt.Errorf("the command exited with %d", reply.ExitCode)
	}
	return reply.Stdout, nil
}

func (p *Prober) httpOutput(ctx context.Context, t Target, action v1.HTTPGetAction, timeout time.Duration, limit int) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	action.Host = ""
	req, err := newRequest(ctx, t, &action, "kube-probe/"+p.opts.Version)
	if err != nil {
		return nil, err
	}
	// A transport, unlike a client, knows nothing of redirects.
	resp, err := p.transports.client(&action).Transport.RoundTrip(req)
	if err != nil {
		return nil, unquoted(ctx, err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode < http.StatusOK || resp.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("the answer has status %d", resp.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	if err != nil {
		return nil, unquoted(ctx, err)
	}
	return body, nil
}

// unquoted replaces an error of net/http, which repeats what it could not parse.
func unquoted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errLate
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	return errors.New("the answer is cut short, or is not in the probe's scheme")
}
