package probe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// outputLimit bounds how much of a container's answer is read and repeated.
	outputLimit = 10 << 10
	// A try that reaches no result is repeated a few times before its slot is
	// given up: a container may be frozen for a moment, or the runtime restarting.
	attempts     = 3
	attemptPause = 100 * time.Millisecond
)

// answer is what a container said to a probe.
type answer struct {
	healthy bool
	message string // why it failed, or a warning if it is healthy
}

func unhealthy(format string, args ...any) answer {
	return answer{message: fmt.Sprintf(format, args...)}
}

// try asks once, and reports the warning and the figures of that try.
func (p *Prober) try(ctx context.Context, t Target, s *series) Result {
	begun := time.Now()
	said, err := p.ask(ctx, t, s.handler, s.timeout)
	for n := 1; err != nil && n < attempts && backoff.Sleep(ctx, attemptPause); n++ {
		said, err = p.ask(ctx, t, s.handler, s.timeout)
	}
	if ctx.Err() != nil {
		return Unknown // we hung up, which is not the container's fault
	}
	result := Successful
	switch {
	case err != nil:
		result = Unknown
		t.warn(s.kind, "Unhealthy", "%s probe errored and resulted in unknown state: %v", s.kind, err)
	case !said.healthy:
		result = Failed
		t.warn(s.kind, "Unhealthy", "%s probe failed: %s", s.kind, said.message)
	case said.message != "":
		t.warn(s.kind, "ProbeWarning", "%s probe warning: %s", s.kind, said.message)
	}
	if p.opts.Observe != nil {
		p.opts.Observe(t, s.kind, result, time.Since(begun))
	}
	return result
}

// ask returns an error when the question could not be put.
func (p *Prober) ask(ctx context.Context, t Target, h v1.ProbeHandler, timeout time.Duration) (answer, error) {
	if h.Exec != nil {
		return p.askExec(ctx, t, h.Exec, timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case h.HTTPGet != nil:
		return p.askHTTP(ctx, t, h.HTTPGet)
	case h.TCPSocket != nil:
		return askTCP(ctx, t, h.TCPSocket)
	case h.GRPC != nil:
		return p.askGRPC(ctx, t, h.GRPC, timeout)
	}
	return answer{}, errors.New("the probe has no exec, httpGet, tcpSocket or grpc")
}

func (t Target) warn(kind Kind, reason, format string, args ...any) {
	if t.Warn != nil {
		t.Warn(kind, reason, strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"))
	}
}
