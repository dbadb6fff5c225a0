package probe

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// Hook runs a postStart or preStop handler to its end, or until ctx ends. Its
// error holds nothing that the container wrote.
func (p *Prober) Hook(ctx context.Context, t Target, h *v1.LifecycleHandler) error {
	switch {
	case h.Exec != nil:
		return p.execHook(ctx, t, h.Exec)
	case h.HTTPGet != nil:
		return p.httpHook(ctx, t, h.HTTPGet)
	case h.Sleep != nil:
		if !backoff.Sleep(ctx, seconds(int32(min(h.Sleep.Seconds, math.MaxInt32)))) {
			return fmt.Errorf("the sleep of %d s was cut short: %w", h.Sleep.Seconds, ctx.Err())
		}
		return nil
	}
	return errors.New("a hook needs exec, httpGet or sleep")
}

// httpHook succeeds on any response, whatever its status, as on a kubelet.
func (p *Prober) httpHook(ctx context.Context, t Target, action *v1.HTTPGetAction) error {
	req, err := newRequest(ctx, t, action, "kube-lifecycle/"+p.opts.Version)
	if err != nil {
		return err
	}
	client := p.transports.client(action)
	code, _, err := fetch(client, req)
	if errors.Is(err, http.ErrSchemeMismatch) {
		// Kubelets long ignored a hook's scheme, and manifests came to rely on it.
		plain := req.Clone(ctx)
		plain.URL.Scheme = "http"
		plain.Header.Del("Authorization")
		if code, _, _ = fetch(client, plain); code != 0 {
			t.warn("", "LifecycleHTTPFallback", "the hook asks for HTTPS but %s speaks HTTP, so it was sent in the clear", req.URL.Host)
		}
	}
	if code != 0 {
		return nil
	}
	return err
}
