package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// ResizeHook runs a resize hook's handler, and ends it at its time-out. Its error
// quotes neither the handler nor what the container wrote.
func (p *Prober) ResizeHook(ctx context.Context, t Target, h v1.ProbeHandler, timeout time.Duration) error {
	began := time.Now()
	var err error
	if h.Exec != nil {
		err = p.execResizeHook(ctx, t, h.Exec, timeout)
	} else {
		err = p.httpResizeHook(ctx, t, h.HTTPGet, timeout)
	}
	if err != nil && time.Since(began) >= timeout {
		return fmt.Errorf("it timed out after %s", timeout)
	}
	return err
}

// execResizeHook leaves the time-out to the runtime, which answers once the command is
// dead. The next run then cannot overlap with it.
func (p *Prober) execResizeHook(ctx context.Context, t Target, action *v1.ExecAction, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout+runtimeSlack)
	defer cancel()
	reply, err := p.opts.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: t.ID, Cmd: action.Command, Timeout: int64(timeout / time.Second)}, 0)
	if err == nil && reply.ExitCode != 0 {
		return fmt.Errorf("the command exited with %d", reply.ExitCode)
	}
	return err
}

func (p *Prober) httpResizeHook(ctx context.Context, t Target, action *v1.HTTPGetAction, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := newRequest(ctx, t, action, "kube-lifecycle/"+p.opts.Version)
	if err != nil {
		return err
	}
	client := p.transports.client(action)
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	code, _, err := fetch(client, req)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		return quoting.Err
	}
	// A redirect, as to a login page, is no sign that the program has heard.
	if err == nil && code >= http.StatusMultipleChoices {
		return fmt.Errorf("the response has the status %d", code)
	}
	return err
}
