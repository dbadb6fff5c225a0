package cost

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
)

const (
	// scanPeriod is how soon a new pod's probe is noticed.
	scanPeriod = time.Second
	// Costs are written at most once a podGap for a pod, and at nodeRate for all.
	podGap    = 5 * time.Second
	nodeRate  = rate.Limit(2)
	nodeBurst = 10

	writeTimeout = 10 * time.Second
)

// Pods is the typed client of a namespace's pods.
type Pods interface {
	costapi.Patcher
	Get(ctx context.Context, name string, options metav1.GetOptions) (*v1.Pod, error)
}

// Run publishes the costs of probes that have a period, and tells owners of
// probes that will not run, until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	var publishers sync.WaitGroup
	defer publishers.Wait()
	writes := rate.NewLimiter(nodeRate, nodeBurst)
	seen := map[types.UID]string{} // each pod's annotation at the last scan
	for changes := m.opts.PodCache.Changes(); backoff.Sleep(ctx, scanPeriod); {
		select {
		case <-ctx.Done():
			return
		case <-changes:
		}
		before := seen
		seen = map[types.UID]string{}
		for _, pod := range m.opts.PodCache.All() {
			written := pod.Annotations[costapi.Probe]
			if pod.Phase != lifecycle.Admitted || pod.CostProbe == "" && !costapi.HasProbe(pod.Annotations, &pod.Spec) {
				continue
			}
			seen[pod.UID] = written
			last, known := before[pod.UID]
			if why := whyIgnored(pod); why != "" && (!known || written != last) {
				m.warn(pod, "", reasonIgnored, "The annotation "+costapi.Probe+" is ignored: "+why)
			}
			if known {
				continue
			}
			switch s, err := probeOf(pod); {
			case errors.Is(err, errNoProbe):
			case err != nil:
				m.warn(pod, "", reasonInvalid, "The pod has no cost: "+err.Error())
			case s.PeriodSeconds > 0 && !podutil.IsStatic(pod.Pod):
				p := &publisher{Meter: m, uid: pod.UID, spec: s, writes: writes}
				publishers.Go(func() { p.run(ctx) })
			}
		}
	}
}

// publisher keeps one pod's cost current in the API.
type publisher struct {
	*Meter
	uid    types.UID
	spec   spec
	writes *rate.Limiter

	failing  bool // and the owner has been told
	hasToken bool // it has waited for a write, and not made it yet
}

func (p *publisher) run(ctx context.Context) {
	for pause := time.Duration(0); backoff.Sleep(ctx, pause); {
		pod, ok := p.opts.PodCache.ByUID(p.uid)
		if !ok || pod.Phase > lifecycle.Admitted {
			return
		}
		pause = p.step(ctx, pod)
	}
}

// step returns how long to wait before the next.
func (p *publisher) step(ctx context.Context, pod *podcache.Pod) time.Duration {
	period, hasToken := seconds(p.spec.PeriodSeconds), p.hasToken
	p.hasToken = false
	if !p.due(pod, time.Now()) {
		return scanPeriod
	}
	cost, err := p.measure(ctx, pod, p.spec)
	if err != nil && !p.failing {
		p.failed(pod, p.spec, err)
	}
	p.failing = err != nil
	want := ""
	if err == nil {
		want = strconv.Itoa(int(cost))
	}
	if publication(pod.Annotations, want) == nil {
		return period
	}
	if !hasToken {
		// What has waited for its turn is stale, so it is measured again then.
		if wait := p.writes.Reserve().Delay(); wait > 0 {
			p.hasToken = true
			return wait
		}
	}
	if err := p.write(ctx, pod, want); err != nil && ctx.Err() == nil {
		p.opts.Log.Warn("Cannot publish a pod's deletion cost", "pod", podutil.Name(pod.Pod), "err", err)
		return podGap
	}
	return max(period, podGap)
}

// due is false for a container that is not ready, whose pod goes first whatever
// it costs, and for a pod whose cost could not be published.
func (p *publisher) due(pod *podcache.Pod, now time.Time) bool {
	for _, statuses := range [][]v1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		for _, c := range statuses {
			if c.Name == p.spec.Container && c.Ready && c.State.Running != nil {
				return !taken(pod.Annotations) && now.Sub(c.State.Running.StartedAt.Time) >= seconds(p.spec.InitialDelaySeconds)
			}
		}
	}
	return false
}

// write decides again on the API's own copy, since the pod cache's may lag.
func (p *publisher) write(ctx context.Context, pod *podcache.Pod, want string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	pods := p.opts.Pods(pod.Namespace)
	current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if edit := publication(current.Annotations, want); edit != nil && current.UID == pod.UID {
		_, err = edit.Apply(ctx, pods, current, "status")
	}
	return err
}

// publication is the edit that publishes a cost, or withdraws it if it is empty.
// It is nil if there is nothing to do.
func publication(annotations map[string]string, cost string) costapi.Edit {
	switch {
	case taken(annotations) || annotations[costapi.Cost] == cost:
		return nil
	case cost == "":
		return costapi.Edit{costapi.Cost: nil, costapi.Published: nil}
	}
	return costapi.Edit{costapi.Cost: &cost, costapi.Published: &cost}
}

// taken reports whether the pod's cost is a user's or the webhook's.
func taken(annotations map[string]string) bool {
	return costapi.Foreign(annotations) || annotations[costapi.Mark] != ""
}
