package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	v1 "k8s.io/api/core/v1"
	providerconfig "k8s.io/kubelet/config/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	providerapi "k8s.io/kubelet/pkg/apis/credentialprovider/v1"
	"k8s.io/utils/ptr"
)

// ProviderConfig is a checked entry of a CredentialProviderConfig.
type ProviderConfig struct {
	providerconfig.CredentialProvider
	Program string // the absolute path
}

// Provider is the source that asks a credential provider, and caches its answers.
type Provider struct {
	config  ProviderConfig
	objects Objects
	timeout time.Duration
	runs    singleflight.Group

	mu    sync.Mutex
	cache map[cacheKey]cached
}

// cacheKey says for what and for whom an answer holds.
type cacheKey struct {
	kind providerapi.PluginCacheKeyType
	// of is a repository, a registry or nothing, by the kind.
	of string
	// caller is a hash of what the provider was told of the pod; zero if nothing.
	caller [sha256.Size]byte
}

type cached struct {
	logins  keyring
	expires time.Time
}

// providerTimeout is the kubelet's.
const providerTimeout = time.Minute

func NewProvider(config ProviderConfig, objects Objects) *Provider {
	return &Provider{config: config, objects: objects, timeout: providerTimeout, cache: map[cacheKey]cached{}}
}

type providerError struct{ error }

// IsProviderError reports whether a source's error is a Provider's.
func IsProviderError(err error) bool {
	_, is := errors.AsType[providerError](err)
	return is
}

func (p *Provider) Credentials(ctx context.Context, pod *v1.Pod, repository string) ([]Credential, []error) {
	if !slices.ContainsFunc(p.config.MatchImages, func(pattern string) bool { return covers(scope(pattern), repository) }) {
		return nil, nil
	}
	var logins keyring
	c, err := p.callerOf(ctx, pod)
	if c != nil {
		logins, err = p.ask(ctx, c, repository)
	}
	if err != nil {
		return nil, []error{providerError{fmt.Errorf("the credential provider %s: %w", p.config.Name, err)}}
	}
	if c == nil {
		return nil, nil
	}
	return logins.credentials(repository, c.access), nil
}

// caller is on whose behalf a provider is asked: the node, or a pod's service account.
type caller struct {
	token       string
	annotations map[string]string
	key         [sha256.Size]byte
	access      Access
}

// callerOf returns nil for a pod that the provider does not serve.
func (p *Provider) callerOf(ctx context.Context, pod *v1.Pod) (*caller, error) {
	wanted := p.config.TokenAttributes
	if wanted == nil || pod.Spec.ServiceAccountName == "" {
		if wanted != nil && *wanted.RequireServiceAccount {
			return nil, nil
		}
		return &caller{access: allPods}, nil
	}
	account, err := p.objects.ServiceAccount(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	if err != nil {
		return nil, fmt.Errorf("reading the pod's service account: %w", err)
	}
	holder := accountOf(account)
	c := &caller{annotations: map[string]string{}, access: Access{KubernetesServiceAccounts: []kubeletconfig.ImagePullServiceAccount{holder}}}
	for _, key := range slices.Concat(wanted.RequiredServiceAccountAnnotationKeys, wanted.OptionalServiceAccountAnnotationKeys) {
		if value, has := account.Annotations[key]; has {
			c.annotations[key] = value
		} else if slices.Contains(wanted.RequiredServiceAccountAnnotationKeys, key) {
			return nil, nil
		}
	}
	token, err := p.objects.Token(ctx, pod, &v1.ServiceAccountTokenProjection{Audience: wanted.ServiceAccountTokenAudience}, "")
	if err != nil {
		return nil, err
	}
	c.token = token.Value
	identity := fmt.Appendf(nil, "%q %q", holder, c.annotations) // a map is printed in the order of its keys
	if p.cachesByToken() {
		identity = append(identity, c.token...)
	}
	c.key = sha256.Sum256(identity)
	return c, nil
}

func (p *Provider) cachesByToken() bool {
	return p.config.TokenAttributes.CacheType == providerconfig.TokenServiceAccountTokenCacheType
}

// keysFor lists the keys of the answers that would do, the most specific first.
func keysFor(c *caller, repository string) []cacheKey {
	registry, _, _ := strings.Cut(repository, "/")
	return []cacheKey{
		{providerapi.ImagePluginCacheKeyType, repository, c.key},
		{providerapi.RegistryPluginCacheKeyType, registry, c.key},
		{providerapi.GlobalPluginCacheKeyType, "", c.key},
	}
}

// ask shares a run only among those who would send the same request, so a provider
// that hangs on one image holds up no other. The run outlives a pod that stops waiting.
func (p *Provider) ask(ctx context.Context, c *caller, repository string) (keyring, error) {
	answers := p.runs.DoChan(repository+" "+c.token+" "+string(c.key[:]), func() (any, error) {
		if logins, found := p.lookUp(c, repository); found {
			return logins, nil
		}
		return p.refresh(context.WithoutCancel(ctx), c, repository)
	})
	select {
	case answer := <-answers:
		logins, _ := answer.Val.(keyring)
		return logins, answer.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *Provider) lookUp(c *caller, repository string) (keyring, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The wall clock, unlike the monotonic one, runs on while a machine is suspended.
	now := time.Now().Round(0)
	maps.DeleteFunc(p.cache, func(_ cacheKey, entry cached) bool { return !now.Before(entry.expires) })
	for _, key := range keysFor(c, repository) {
		if entry, found := p.cache[key]; found {
			return entry.logins, true
		}
	}
	return nil, false
}

func (p *Provider) refresh(ctx context.Context, c *caller, repository string) (keyring, error) {
	response, err := p.run(ctx, providerapi.CredentialProviderRequest{Image: repository, ServiceAccountToken: c.token, ServiceAccountAnnotations: c.annotations})
	if err != nil {
		return nil, err
	}
	logins := keyring{}
	for pattern, auth := range response.Auth {
		if c.token != "" && auth.Password == c.token && !p.cachesByToken() {
			return nil, errors.New("it answered with the pod's token as the password, which needs tokenAttributes.cacheType: Token")
		}
		logins[pattern] = login{Username: auth.Username, Password: auth.Password}
	}
	keys := keysFor(c, repository)
	i := slices.IndexFunc(keys, func(key cacheKey) bool { return key.kind == response.CacheKeyType })
	if i < 0 {
		return nil, errors.New("the cacheKeyType of its answer is not Image, Registry or Global")
	}
	if life := ptr.Deref(response.CacheDuration, *p.config.DefaultCacheDuration).Duration; life > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.cache[keys[i]] = cached{logins, time.Now().Add(life)}
	}
	return logins, nil
}
