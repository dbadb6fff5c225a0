package soak

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/router"
)

// api is an apiserver with the client's rate limiter in front of it.
type api struct {
	apiclient.PodInterface // the calls that the node must not make
	watch                  *router.Router
	limiter                *rate.Limiter
	latency                time.Duration

	requests, throttled atomic.Int64

	mu      sync.Mutex
	pods    map[string]*v1.Pod
	version int
	changed chan struct{} // for the test's one goroutine
}

func newAPI(limiter *rate.Limiter, latency time.Duration) *api {
	return &api{limiter: limiter, latency: latency, pods: map[string]*v1.Pod{}, changed: make(chan struct{}, 1)}
}

func unlimitedAPI() *api { return newAPI(rate.NewLimiter(rate.Inf, 0), 0) }

func (a *api) spare() bool {
	return a.limiter.Limit() == rate.Inf || a.limiter.Tokens() > float64(a.limiter.Burst())/2
}

func (a *api) Pods(string) apiclient.PodInterface { return a }

func (a *api) admit() {
	a.requests.Add(1)
	wait := a.limiter.Reserve().Delay()
	if wait > 0 {
		a.throttled.Add(1)
	}
	time.Sleep(wait + a.latency)
}

func (a *api) Patch(_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*v1.Pod, error) {
	a.admit()
	var sent struct{ Status v1.PodStatus }
	if err := json.Unmarshal(patch, &sent); err != nil {
		return nil, err
	}
	// The node is the only writer here, so to merge is to replace, less the directives.
	s := sent.Status
	s.Conditions = slices.DeleteFunc(s.Conditions, func(c v1.PodCondition) bool { return c.Status == "" })
	s.PodIPs = slices.DeleteFunc(s.PodIPs, func(ip v1.PodIP) bool { return ip.IP == "" })
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pods[name] == nil {
		return nil, apierrors.NewNotFound(v1.Resource("pods"), name)
	}
	return a.store(name, func(pod *v1.Pod) { pod.Status = s }), nil
}

func (a *api) Delete(_ context.Context, name string, _ metav1.DeleteOptions) error {
	a.admit()
	a.remove(name)
	return nil
}

func (a *api) edit(name string, change func(*v1.Pod)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.store(name, change)
}

func (a *api) store(name string, change func(*v1.Pod)) *v1.Pod {
	var next v1.Pod
	if last := a.pods[name]; last != nil {
		next = *last
	}
	change(&next)
	a.version++
	next.ResourceVersion = strconv.Itoa(a.version)
	a.pods[name] = &next
	a.watch.Seen(&next)
	a.announce()
	return &next
}

func (a *api) remove(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if last := a.pods[name]; last != nil {
		delete(a.pods, name)
		a.watch.Gone(last)
		a.announce()
	}
}

func (a *api) announce() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

const timeout = 3 * time.Minute

func (a *api) waitFor(name string, condition func(*v1.Pod) bool) (*v1.Pod, bool) {
	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	for {
		a.mu.Lock()
		pod := a.pods[name]
		a.mu.Unlock()
		if condition(pod) {
			return pod, true
		}
		select {
		case <-a.changed:
		case <-deadline.C:
			return pod, false
		}
	}
}
