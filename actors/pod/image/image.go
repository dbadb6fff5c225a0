// Package image pulls images, within the node's limits and with the credentials
// that its sources give. Whether and when to pull is the planner's decision.
package image

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

// CredentialSource finds the credentials to try for a repository, such as
// docker.io/library/busybox, the most specific first. Each error names something
// that the pull must do without, and is shown to the pod's owner.
type CredentialSource interface {
	Credentials(ctx context.Context, pod *v1.Pod, repository string) (found []*runtimeapi.AuthConfig, skipped []error)
}

// Limits make pulls wait their turn. Zero is no limit.
type Limits struct {
	QPS, Burst int // of pulls begun
	Parallel   int
}

// Puller serves all of a node's pods at once.
type Puller struct {
	runtime *cri.Client
	sources []CredentialSource
	slots   chan struct{} // has a token for each pull in flight; nil for no bound
	limiter *rate.Limiter
}

// NewPuller returns a Puller that tries its sources' credentials in order.
func NewPuller(runtime *cri.Client, limits Limits, sources ...CredentialSource) *Puller {
	p := &Puller{runtime: runtime, sources: sources, limiter: rate.NewLimiter(cmp.Or(rate.Limit(limits.QPS), rate.Inf), max(limits.Burst, 1))}
	if limits.Parallel > 0 {
		p.slots = make(chan struct{}, limits.Parallel)
	}
	return p
}

// Result is what came of a pull. Skipped is valid beside an error too.
type Result struct {
	Ref     string
	Took    time.Duration // not counting the wait for its turn
	Skipped []error       // from the sources
}

// Pull tries each credential in turn, or none if there is none.
func (p *Puller) Pull(ctx context.Context, pod *v1.Pod, image string, sandbox *runtimeapi.PodSandboxConfig) (r Result, err error) {
	spec, repository, err := podspec.Image(pod, image)
	if err != nil {
		return r, err
	}
	var credentials []*runtimeapi.AuthConfig
	for _, source := range p.sources {
		found, skipped := source.Credentials(ctx, pod, repository)
		credentials, r.Skipped = append(credentials, found...), append(r.Skipped, skipped...)
	}
	if len(credentials) == 0 {
		credentials = append(credentials, nil)
	}
	if p.slots != nil {
		select {
		case p.slots <- struct{}{}:
			defer func() { <-p.slots }()
		case <-ctx.Done():
			return r, ctx.Err()
		}
	}
	if err := p.limiter.Wait(ctx); err != nil {
		return r, err
	}
	began := time.Now()
	var errs []error
	for _, credential := range credentials {
		if r.Ref, err = p.runtime.PullImage(ctx, spec, credential, sandbox); err == nil {
			r.Took = time.Since(began)
			return r, nil
		}
		if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return r, errors.Join(errs...)
}
