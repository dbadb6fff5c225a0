package objects

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/resizelet/resizelet/actors/apiclient"
)

var (
	errAway      = errors.New("the apiserver is away")
	errHangs     = errors.New("no answer comes")
	errForbidden = apierrors.NewForbidden(v1.Resource("objects"), "", errors.New("no relationship found"))
)

// apiserver lives in a synctest bubble, where hours pass at once.
type apiserver struct {
	API

	mu         sync.Mutex
	fault      error
	configMaps map[string]*v1.ConfigMap
	watches    map[string]*watch.RaceFreeFakeWatcher
	asked      []authenticationv1.TokenRequestSpec
	longest    int64 // the life of a token, in seconds; 0 for any
}

func bubble(t *testing.T, test func(*testing.T, *Cache, *apiserver)) {
	synctest.Test(t, func(t *testing.T) {
		api := &apiserver{configMaps: map[string]*v1.ConfigMap{}, watches: map[string]*watch.RaceFreeFakeWatcher{}}
		c := New(Options{API: api, Log: slog.New(slog.DiscardHandler)})
		go func() { _ = c.Run(t.Context()) }()
		synctest.Wait()
		test(t, c, api)
	})
}

func answer[T any](ctx context.Context, a *apiserver, give func() T) (none T, _ error) {
	a.mu.Lock()
	fault := a.fault
	if fault == nil {
		defer a.mu.Unlock()
		return give(), nil
	}
	a.mu.Unlock()
	if errors.Is(fault, errHangs) {
		<-ctx.Done()
		return none, ctx.Err()
	}
	return none, fault
}

// fail cuts the watches and fails every request, until it is called with nil.
func (a *apiserver) fail(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fault = err
	for _, w := range a.watches {
		w.Stop()
	}
}

// put creates or updates a ConfigMap, and waits until the Cache has seen it.
func (a *apiserver) put(name, value string, edits ...func(*v1.ConfigMap)) {
	object := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: "1"}, Data: map[string]string{"key": value}}
	for _, edit := range edits {
		edit(object)
	}
	defer synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.configMaps[name] = object
	if w := a.watches[name]; w != nil {
		w.Modify(object)
	}
}

func (a *apiserver) watched() (names []string) {
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, w := range a.watches {
		if !w.IsStopped() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

type configMapClient struct {
	apiclient.ConfigMapInterface
	api *apiserver
}

func (a *apiserver) ConfigMaps(string) apiclient.ConfigMapInterface { return configMapClient{api: a} }

func selected(o metav1.ListOptions) string {
	return strings.TrimPrefix(o.FieldSelector, "metadata.name=")
}

func (c configMapClient) List(ctx context.Context, o metav1.ListOptions) (*v1.ConfigMapList, error) {
	return answer(ctx, c.api, func() *v1.ConfigMapList {
		list := &v1.ConfigMapList{}
		// At version "0" a real apiserver may answer from before the object was made.
		if object := c.api.configMaps[selected(o)]; object != nil && o.ResourceVersion != "0" {
			list.Items = append(list.Items, *object)
		}
		return list
	})
}

func (c configMapClient) Watch(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	return answer(ctx, c.api, func() watch.Interface {
		c.api.watches[selected(o)] = watch.NewRaceFreeFake()
		return c.api.watches[selected(o)]
	})
}

type serviceClient struct{ apiclient.ServiceInterface }

func (*apiserver) Services(string) apiclient.ServiceInterface { return serviceClient{} }

func (serviceClient) List(context.Context, metav1.ListOptions) (*v1.ServiceList, error) {
	return &v1.ServiceList{}, nil
}

func (serviceClient) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewRaceFreeFake(), nil
}

type accountClient struct {
	apiclient.ServiceAccountInterface
	api *apiserver
}

func (a *apiserver) ServiceAccounts(string) apiclient.ServiceAccountInterface {
	return accountClient{api: a}
}

func (c accountClient) CreateToken(ctx context.Context, _ string, ask *authenticationv1.TokenRequest, _ metav1.CreateOptions) (*authenticationv1.TokenRequest, error) {
	return answer(ctx, c.api, func() *authenticationv1.TokenRequest {
		c.api.asked = append(c.api.asked, ask.Spec)
		granted := ask.DeepCopy()
		if c.api.longest > 0 {
			granted.Spec.ExpirationSeconds = &c.api.longest
		}
		granted.Status.Token = fmt.Sprint("token ", len(c.api.asked))
		return granted
	})
}

type classClient struct {
	apiclient.RuntimeClassInterface
	api *apiserver
}

func (a *apiserver) RuntimeClasses() apiclient.RuntimeClassInterface { return classClient{api: a} }

func (c classClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*nodev1.RuntimeClass, error) {
	return answer(ctx, c.api, func() *nodev1.RuntimeClass { return &nodev1.RuntimeClass{Handler: name} })
}

func mounting(uid types.UID, configMaps ...string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "pod", UID: uid}}
	for _, name := range configMaps {
		source := &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{VolumeSource: v1.VolumeSource{ConfigMap: source}})
	}
	return pod
}

// acquire returns the count of the calls that the pod gets.
func acquire(c *Cache, pod *v1.Pod) *atomic.Int32 {
	var calls atomic.Int32
	c.Acquire(pod, func() { calls.Add(1) })
	synctest.Wait()
	return &calls
}
