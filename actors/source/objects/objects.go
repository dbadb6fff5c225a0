// Package objects fetches the API objects that pods refer to, in the only ways
// that a node's identity may: ConfigMaps and Secrets one by one, and only while
// one of its pods names them.
//
// While the apiserver is away, every getter answers from what it last saw or
// fails promptly. Returned objects are shared and must not be changed.
package objects

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
)

// API has the objects that pods refer to. *apiclient.Client is one.
type API interface {
	ConfigMaps(namespace string) apiclient.ConfigMapInterface
	Secrets(namespace string) apiclient.SecretInterface
	Services(namespace string) apiclient.ServiceInterface
	ServiceAccounts(namespace string) apiclient.ServiceAccountInterface
	PersistentVolumeClaims(namespace string) apiclient.PersistentVolumeClaimInterface
	PersistentVolumes() apiclient.PersistentVolumeInterface
	RuntimeClasses() apiclient.RuntimeClassInterface
}

type Options struct {
	API API
	// Certificates, NodeName and NodeUID are for the projections of certificates.
	Certificates *CertificateClient
	NodeName     string
	NodeUID      func() types.UID
	Log          *slog.Logger
}

// Cache holds the objects that the node's pods refer to. It is safe for
// concurrent use, and its lock is never held across a request.
type Cache struct {
	opts     Options
	life     context.Context // of every watch
	end      context.CancelFunc
	services *watchCache

	mu      sync.Mutex
	pods    map[types.UID]*podRefs
	watched map[ref]*watched
	classes map[string]*nodev1.RuntimeClass
}

// podRefs is a pod between Acquire and Release.
type podRefs struct {
	refs      map[ref]use
	changed   func()
	tokens    map[tokenKey]Token
	issuances map[Slot]*issuance
}

// watched is one object and the pods that refer to it.
type watched struct {
	*watchCache
	by map[types.UID]*podRefs
}

// New returns a Cache. Pods may be acquired before it runs.
func New(opts Options) *Cache {
	c := &Cache{
		opts:    opts,
		pods:    map[types.UID]*podRefs{},
		watched: map[ref]*watched{},
		classes: map[string]*nodev1.RuntimeClass{},
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.services = newWatchCache(newSource("services", opts.API.Services(metav1.NamespaceAll), fields.Everything()), opts.Log, func(change) {})
	return c
}

// Run watches Services until ctx ends, and then stops every watch.
func (c *Cache) Run(ctx context.Context) error {
	c.services.ensureWatching(c.life)
	<-ctx.Done()
	c.end()
	return nil
}

// Acquire keeps the objects that pod refers to current until
// Release. It calls changed, which must not block, when one that the pod mounts
// changes, and when any that was missing or out of reach turns up. Acquire does not
// wait. Call it again when the pod's spec gains a container.
func (c *Cache) Acquire(pod *v1.Pod, changed func()) {
	refs := refsOf(pod)
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.pods[pod.UID]
	if h == nil {
		h = &podRefs{tokens: map[tokenKey]Token{}, issuances: map[Slot]*issuance{}}
		c.pods[pod.UID] = h
	}
	for r := range h.refs {
		if _, still := refs[r]; !still {
			c.drop(r, pod.UID)
		}
	}
	h.refs, h.changed = refs, changed
	for r := range refs {
		object := c.watched[r]
		if object == nil {
			notify := func(ch change) { c.notify(r, ch) }
			object = &watched{newWatchCache(r.source(c.opts), c.opts.Log, notify), map[types.UID]*podRefs{}}
			c.watched[r] = object
		}
		if object.by[pod.UID] == nil {
			object.by[pod.UID] = h
			// A new pod may bring the right to read the object, and may mean a
			// namesake of the immutable one that was seen before.
			object.ensureWatching(c.life)
		}
	}
}

// Release forgets a pod, its tokens and keys, and the objects that no other pod refers to.
func (c *Cache) Release(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.pods[uid]; h != nil {
		for r := range h.refs {
			c.drop(r, uid)
		}
		delete(c.pods, uid)
	}
}

// Changed passes on to an acquired pod that something else has changed from which its
// volumes are made.
func (c *Cache) Changed(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.pods[uid]; h != nil {
		h.changed()
	}
}

func (c *Cache) drop(r ref, uid types.UID) {
	object := c.watched[r]
	delete(object.by, uid)
	if len(object.by) == 0 {
		object.stop()
		delete(c.watched, r)
	}
}

func (c *Cache) notify(r ref, ch change) {
	var calls []func()
	c.mu.Lock()
	if object := c.watched[r]; object != nil {
		for _, h := range object.by {
			if ch == appeared || h.refs[r] == mounted {
				calls = append(calls, h.changed)
			}
		}
	}
	c.mu.Unlock()
	for _, call := range calls {
		call()
	}
}

// ConfigMap returns a ConfigMap's name and data. One that does not exist gives
// an error for which apierrors.IsNotFound holds.
func (c *Cache) ConfigMap(ctx context.Context, namespace, name string) (*v1.ConfigMap, error) {
	return lookUp(ctx, c, ref{configMaps, namespace, name}, c.opts.API.ConfigMaps(namespace).Get)
}

// Secret returns a Secret's name, UID, type and data. One that does not exist gives
// an error for which apierrors.IsNotFound holds.
func (c *Cache) Secret(ctx context.Context, namespace, name string) (*v1.Secret, error) {
	return lookUp(ctx, c, ref{secrets, namespace, name}, c.opts.API.Secrets(namespace).Get)
}

// lookUp answers from the object's watch, or asks the apiserver if no pod refers to it.
func lookUp[T metav1.Object](ctx context.Context, c *Cache, r ref, get Getter[T]) (T, error) {
	c.mu.Lock()
	object := c.watched[r]
	c.mu.Unlock()
	if object == nil {
		return Get(ctx, get, r.name)
	}
	found, err := read[T](ctx, object.watchCache)
	var none T
	switch {
	case err != nil:
		return none, fmt.Errorf("reading %s: %w", r, err)
	case len(found) == 0:
		return none, apierrors.NewNotFound(v1.Resource(string(r.kind)), r.name)
	}
	return found[0], nil
}

// Services returns the names, cluster IPs, ports and selectors of the Services of all
// namespaces, in no particular order.
func (c *Cache) Services(ctx context.Context) ([]*v1.Service, error) {
	found, err := read[*v1.Service](ctx, c.services)
	if err != nil {
		return nil, fmt.Errorf("listing services: %w", err)
	}
	return found, nil
}

// RuntimeClass asks for a RuntimeClass, and falls back on the last answer.
func (c *Cache) RuntimeClass(ctx context.Context, name string) (*nodev1.RuntimeClass, error) {
	class, err := Get(ctx, c.opts.API.RuntimeClasses().Get, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		c.classes[name] = class
		return class, nil
	case apierrors.IsNotFound(err):
		delete(c.classes, name)
	case c.classes[name] != nil:
		return c.classes[name], nil
	}
	return nil, err
}

// ServiceAccount asks for the account of one of the node's pods.
func (c *Cache) ServiceAccount(ctx context.Context, namespace, name string) (*v1.ServiceAccount, error) {
	return Get(ctx, c.opts.API.ServiceAccounts(namespace).Get, name)
}

// PersistentVolumeClaim asks for a PersistentVolumeClaim that one of the node's pods names.
func (c *Cache) PersistentVolumeClaim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, error) {
	return Get(ctx, c.opts.API.PersistentVolumeClaims(namespace).Get, name)
}

// PersistentVolume asks for the volume that such a claim is bound to.
func (c *Cache) PersistentVolume(ctx context.Context, name string) (*v1.PersistentVolume, error) {
	return Get(ctx, c.opts.API.PersistentVolumes().Get, name)
}
