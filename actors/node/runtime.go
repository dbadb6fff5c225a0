package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// unreadyPeriod is how often a runtime is asked while pods wait for it.
	unreadyPeriod = 500 * time.Millisecond
	// runtimeTimeout bounds calls that a healthy runtime answers from memory.
	runtimeTimeout = 5 * time.Second
	imagesTimeout  = 30 * time.Second
	// namesPerImage keeps an image with very many tags from bloating the Node.
	namesPerImage = 5
)

// Runtime is the part of CRI that the node uses. None of it
// takes a container's lock, so one slow container cannot turn the node NotReady.
type Runtime interface {
	Version(context.Context) (*runtimeapi.VersionResponse, error)
	Status(ctx context.Context, verbose bool) (*runtimeapi.StatusResponse, error)
	UpdateRuntimeConfig(ctx context.Context, podCIDR string) error
	ListImages(context.Context) ([]*runtimeapi.Image, error)
}

// watchRuntime asks the runtime how it is, and gives it the node's pod CIDRs.
func (a *Actor) watchRuntime(ctx context.Context) {
	var state RuntimeState
	var cidrs, given string
	for {
		if cidrs != given && state.SilentSince.IsZero() {
			if err := a.givePodCIDRs(ctx, cidrs); err != nil {
				a.opts.Log.Warn("Cannot give the runtime the node's pod CIDRs", "cidrs", cidrs, "err", err)
			} else {
				given = cidrs
			}
		}
		before := state
		if state = a.askRuntime(ctx, state); ctx.Err() != nil {
			return
		}
		if !state.SilentSince.IsZero() {
			given = "" // the runtime that comes back may have forgotten
		}
		if state.Health.Ready != before.Health.Ready || state.Network.Ready != before.Network.Ready || !before.Checked {
			a.opts.Log.Info("Runtime readiness", "runtime", state.Health.Ready, "network", state.Network.Ready,
				"reason", cmp.Or(state.Health.Reason, state.Network.Reason))
		}
		a.runtime.Put(state)

		period := a.opts.CheckPeriod
		if !state.Health.Ready || !state.Network.Ready {
			period = min(period, unreadyPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case cidrs = <-a.podCIDRs.C():
		case <-time.After(period):
		}
	}
}

func (a *Actor) givePodCIDRs(ctx context.Context, cidrs string) error {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	return a.opts.Runtime.UpdateRuntimeConfig(ctx, cidrs)
}

func (a *Actor) askRuntime(ctx context.Context, last RuntimeState) RuntimeState {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	version, err := a.opts.Runtime.Version(ctx)
	if err != nil {
		return last.silent(err, time.Now())
	}
	status, err := a.opts.Runtime.Status(ctx, false)
	if err != nil {
		return last.silent(err, time.Now())
	}
	state := RuntimeState{
		Name:                     version.GetRuntimeName(),
		Version:                  version.GetRuntimeVersion(),
		SupplementalGroupsPolicy: status.GetFeatures().GetSupplementalGroupsPolicy(),
		Health:                   readiness(status, runtimeapi.RuntimeReady, "container runtime not ready"),
		Network:                  readiness(status, runtimeapi.NetworkReady, "container runtime network not ready"),
		Checked:                  true,
	}
	for _, h := range status.GetRuntimeHandlers() {
		state.Handlers = append(state.Handlers, Handler{h.GetName(), h.GetFeatures().GetRecursiveReadOnlyMounts(), h.GetFeatures().GetUserNamespaces()})
	}
	// containerd lists them in a different order each time.
	slices.SortFunc(state.Handlers, func(a, b Handler) int { return cmp.Compare(a.Name, b.Name) })
	return state
}

// silent keeps what the runtime last said, and notes that it no longer answers.
// The first error stands, so that an outage is one change and not a stream.
func (s RuntimeState) silent(err error, now time.Time) RuntimeState {
	if s.SilentSince.IsZero() {
		s.SilentSince = now
		s.Health = Readiness{Reason: "container runtime is down: " + err.Error()}
	}
	if !s.Checked {
		s.Checked, s.Network = true, s.Health
	}
	return s
}

func readiness(status *runtimeapi.StatusResponse, kind, problem string) Readiness {
	for _, c := range status.GetStatus().GetConditions() {
		switch {
		case c.GetType() != kind:
		case c.GetStatus():
			return Readiness{Ready: true}
		default:
			return Readiness{Reason: fmt.Sprintf("%s: %s=false reason:%s message:%s", problem, kind, c.GetReason(), c.GetMessage())}
		}
	}
	return Readiness{Reason: fmt.Sprintf("%s: the runtime reports no %s condition", problem, kind)}
}

// watchImages lists the images that the scheduler may count on finding here.
func (a *Actor) watchImages(ctx context.Context) {
	for {
		call, cancel := context.WithTimeout(ctx, imagesTimeout)
		list, err := a.opts.Runtime.ListImages(call)
		cancel()
		period := refreshPeriod
		if err != nil {
			a.opts.Log.Debug("Cannot list images", "err", err)
			period = a.opts.CheckPeriod
		} else {
			a.images.Put(largestImages(list, a.opts.MaxImages))
		}
		if !backoff.Sleep(ctx, period) {
			return
		}
	}
}

func largestImages(images []*runtimeapi.Image, most int) []v1.ContainerImage {
	slices.SortFunc(images, func(a, b *runtimeapi.Image) int {
		return cmp.Or(cmp.Compare(b.GetSize(), a.GetSize()), cmp.Compare(a.GetId(), b.GetId()))
	})
	if most >= 0 {
		images = images[:min(most, len(images))]
	}
	listed := make([]v1.ContainerImage, len(images))
	for i, image := range images {
		names := slices.Concat(image.GetRepoDigests(), image.GetRepoTags())
		listed[i] = v1.ContainerImage{Names: names[:min(namesPerImage, len(names))], SizeBytes: int64(image.GetSize())}
	}
	return listed
}
