// Package image finds and pulls images, within the node's limits and with the
// credentials that its sources give. It records whose credentials pulled each, so that
// no other pod gets a private image from the node. Whether and when to pull is the
// planner's decision.
package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Runtime keeps the images. *cri.Client is one.
type Runtime interface {
	ImageStatus(context.Context, *runtimeapi.ImageSpec) (*runtimeapi.Image, error)
	PullImage(context.Context, *runtimeapi.ImageSpec, *runtimeapi.AuthConfig, *runtimeapi.PodSandboxConfig) (string, error)
}

// Objects fetches what a pod's credentials come from. *objects.Cache is one.
type Objects interface {
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)
	ServiceAccount(ctx context.Context, namespace, name string) (*v1.ServiceAccount, error)
	Token(ctx context.Context, pod *v1.Pod, p *v1.ServiceAccountTokenProjection, inUse string) (objects.Token, error)
}

// Limits make pulls wait their turn. Zero is no limit.
type Limits struct {
	QPS, Burst int // of pulls begun
	Parallel   int
}

type Options struct {
	Runtime Runtime
	Objects Objects
	Limits  Limits
	// Sources are asked in order, each once the credentials of those before have failed.
	Sources []CredentialSource
	// Records is nil where every pod may run every image on the node.
	Records *Records
}

// Puller serves all of a node's pods at once.
type Puller struct {
	opts    Options
	slots   chan struct{} // has a token for each pull in flight; nil for no bound
	limiter *rate.Limiter
}

func NewPuller(opts Options) *Puller {
	limits := opts.Limits
	p := &Puller{opts: opts, limiter: rate.NewLimiter(cmp.Or(rate.Limit(limits.QPS), rate.Inf), max(limits.Burst, 1))}
	if limits.Parallel > 0 {
		p.slots = make(chan struct{}, limits.Parallel)
	}
	return p
}

// Find returns the ID of an image that the node has. One that the pod has no right to
// counts as absent, so the pod must pull it, and does not learn that it is there.
//
// ran, if set, refers to the image that the container ran last. It keeps the right to
// that one: neither a deleted Secret nor an absent apiserver may keep it from restarting.
// byID, if set, is looked for in place of the name.
func (p *Puller) Find(ctx context.Context, pod *v1.Pod, name, byID, ran string) (id string, err error) {
	spec, repository, err := podspec.Image(pod, name)
	if err != nil {
		return "", err
	}
	if byID != "" {
		spec = &runtimeapi.ImageSpec{Image: byID}
	}
	found, err := p.opts.Runtime.ImageStatus(ctx, spec)
	if err != nil {
		return "", err
	}
	if found == nil || found.Id != ran && !slices.Contains(found.RepoDigests, ran) && !p.mayRun(ctx, pod, name, repository, found) {
		return "", fmt.Errorf("image %q: %w", name, cmp.Or(ctx.Err(), cri.ErrNotFound))
	}
	return found.Id, nil
}

// mayRun runs no credential provider: an image that needs no pull must not wait for one.
func (p *Puller) mayRun(ctx context.Context, pod *v1.Pod, name, repository string, image *runtimeapi.Image) bool {
	records := p.opts.Records
	if records == nil {
		return true
	}
	recorded := records.access(name, image)
	if recorded.NodePodsAccessible {
		return true
	}
	if len(recorded.KubernetesSecrets) > 0 {
		own, _ := PullSecrets{Secret: p.opts.Objects.Secret}.Credentials(ctx, pod, repository) // the pull reports what is missing
		for _, credential := range own {
			if secret := credential.Access.KubernetesSecrets[0]; admitsSecret(recorded, secret) {
				// A copy of the Secret, or a new password in it, is then known too.
				if !slices.Contains(recorded.KubernetesSecrets, secret) {
					records.grant(name, image, credential.Access)
				}
				return true
			}
		}
	}
	if !namesAccount(recorded, pod) {
		return false
	}
	account, err := p.opts.Objects.ServiceAccount(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	return err == nil && slices.Contains(recorded.KubernetesServiceAccounts, accountOf(account))
}

// Result is what came of a pull. Skipped is valid beside an error too.
type Result struct {
	Ref     string
	Size    uint64
	Took    time.Duration // not counting the wait for its turn and for credentials
	Skipped []error       // from the sources
}

// Pull tries each credential in turn, or none if there is none. A source that fails is
// passed over, since the image may be public.
func (p *Puller) Pull(ctx context.Context, pod *v1.Pod, name string, sandbox *runtimeapi.PodSandboxConfig) (Result, error) {
	spec, repository, err := podspec.Image(pod, name)
	if err != nil {
		return Result{}, err
	}
	var (
		r        Result
		failures []error
	)
	ends := func(credential Credential) bool {
		if err = p.attempt(ctx, spec, credential, sandbox, &r); err != nil {
			failures = append(failures, err)
		}
		return err == nil || ctx.Err() != nil
	}
	for _, source := range p.opts.Sources {
		found, skipped := source.Credentials(ctx, pod, repository)
		if ctx.Err() != nil {
			return r, ctx.Err()
		}
		if r.Skipped = append(r.Skipped, skipped...); slices.ContainsFunc(found, ends) {
			return r, err
		}
	}
	if len(failures) == 0 && ends(Credential{Access: allPods}) {
		return r, err
	}
	// A provider's failure is the likelier cause of the registry's refusal.
	providers := slices.DeleteFunc(slices.Clone(r.Skipped), func(err error) bool { return !IsProviderError(err) })
	return r, errors.Join(append(providers, failures...)...)
}

// attempt makes one pull when its turn has come, and fills in r if it succeeds.
func (p *Puller) attempt(ctx context.Context, spec *runtimeapi.ImageSpec, credential Credential, sandbox *runtimeapi.PodSandboxConfig, r *Result) error {
	if p.slots != nil {
		select {
		case p.slots <- struct{}{}:
			defer func() { <-p.slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := p.limiter.Wait(ctx); err != nil {
		return err
	}
	runtime, records, name := p.opts.Runtime, p.opts.Records, spec.UserSpecifiedImage
	settled := false
	// An image that all pods may run comes to no harm if its record is never written.
	if records != nil && !credential.Access.NodePodsAccessible {
		before, err := runtime.ImageStatus(ctx, spec)
		if err != nil {
			return err
		}
		if err := records.begin(name, before); err != nil {
			return fmt.Errorf("record the pull, which keeps the image from other pods: %w", err)
		}
		defer func() { records.end(name, settled) }()
	}

	var auth *runtimeapi.AuthConfig
	if credential.Username != "" || credential.Password != "" {
		auth = &runtimeapi.AuthConfig{Username: credential.Username, Password: credential.Password}
	}
	began := time.Now()
	ref, err := runtime.PullImage(ctx, spec, auth, sandbox)
	if err != nil {
		// A pull that failed may have left the image, and one that was cut off may yet.
		if records != nil && ctx.Err() == nil && !errors.Is(err, cri.ErrUnknownOutcome) {
			left, err := runtime.ImageStatus(ctx, spec)
			settled = err == nil && records.claim(left) == nil
		}
		return err
	}
	r.Ref, r.Took = ref, time.Since(began)
	pulled, _ := runtime.ImageStatus(ctx, &runtimeapi.ImageSpec{Image: ref})
	if pulled == nil {
		pulled = &runtimeapi.Image{Id: ref}
	}
	r.Size = pulled.Size
	settled = records != nil && records.grant(name, pulled, credential.Access)
	return nil
}

// Prune takes all of the runtime's images, as listed at a time, and drops what is kept of others.
func (p *Puller) Prune(images []*runtimeapi.Image, listed time.Time) error {
	if p.opts.Records == nil {
		return nil
	}
	return p.opts.Records.prune(images, listed)
}
