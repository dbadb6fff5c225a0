package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/systemd"
)

// adoptionTimeout is how long the unit's start waits for the apiserver, or for a
// pod that is slow to be found. Neither may hold up the machine's boot.
const adoptionTimeout = 5 * time.Second

func (d *daemon) notifySystemd(ctx context.Context) {
	systemd.Notify(ctx, systemd.Options{Adopted: d.awaitAdoption, Ping: d.ping, NotReady: d.notReady, Log: d.log})
}

// ping says which of the actors that all pods share does not answer. A pod's own
// actor is not asked: its failure must stay with it.
func (d *daemon) ping(ctx context.Context) error {
	look := func(ctx context.Context) error { _, err := d.allocator.Look(ctx); return err }
	for _, actor := range []struct {
		name string
		ping func(context.Context) error
	}{{"router", d.router.Ping}, {"allocator", look}, {"status", d.status.Ping}, {"node", d.node.Ping}} {
		if err := actor.ping(ctx); err != nil {
			return fmt.Errorf("the %s actor does not answer: %w", actor.name, err)
		}
	}
	return nil
}

func (d *daemon) awaitAdoption(ctx context.Context) {
	if d.ping(ctx) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, adoptionTimeout)
	defer cancel()
	unfound := func(p *podcache.Pod) bool {
		return p.Containers == nil || p.Phase == lifecycle.Admitted && p.SandboxID == ""
	}
	for !d.synced() || slices.ContainsFunc(d.podCache.All(), unfound) {
		if !backoff.Sleep(ctx, 20*time.Millisecond) {
			return
		}
	}
}

func (d *daemon) synced() bool {
	select {
	case <-d.router.Synced():
		return true
	default:
		return false
	}
}

// notReady says why the cluster does not see a Ready node that this daemon runs. The
// Ready that the kubelet wrote stands for a while after it, and proves nothing.
func (d *daemon) notReady() string {
	view := d.node.Current()
	switch {
	case !view.Registered || !d.synced():
		return "waiting for the apiserver"
	case !view.Runtime.Health.Ready:
		return "the container runtime is not ready: " + view.Runtime.Health.Reason
	case !view.Runtime.Network.Ready:
		return "the pod network is not ready: " + view.Runtime.Network.Reason
	case view.Node.Status.NodeInfo.KubeletVersion != d.cfg.Version || !node.PostedReady(view.Node):
		return "the Node's status has not been written"
	}
	return ""
}
