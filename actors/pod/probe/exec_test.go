package probe

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestExecTimeoutsCanBeIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProber(func(context.Context, *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
			return nil, status.Error(codes.DeadlineExceeded, "timeout exceeded")
		})
		slow := &series{handler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"slow"}}}}
		for ignore, want := range map[bool]Result{false: Failed, true: Unknown} {
			p.opts.IgnoreExecTimeouts = ignore
			if got := p.try(t.Context(), target(v1.Container{}), slow); got != want {
				t.Errorf("with IgnoreExecTimeouts %t the result is %s, want %s", ignore, got, want)
			}
		}
	})
}
