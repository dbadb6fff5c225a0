package main

import (
	"context"
	"net"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/dra"
	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/actors/server/podresources"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (d *daemon) connectClaims(cache *objects.Cache) error {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	d.claims, err = dra.New(dra.Options{
		NodeName: d.cfg.Node.Name, Layout: d.cfg.Layout, BootID: strings.TrimSpace(string(boot)), API: d.api.objects,
		Changed: cache.Changed, Orphaned: d.orphaned, Log: d.log,
	})
	if err == nil {
		d.add(d.claims.Run)
	}
	return err
}

// orphaned waits until the node's pods are known. One that only the runtime has is about to get an actor.
func (d *daemon) orphaned(ctx context.Context, uid types.UID) (bool, error) {
	select {
	case <-d.router.Synced():
	case <-ctx.Done():
		return false, ctx.Err()
	}
	sandboxes, err := d.runtime.ListPodSandbox(ctx, nil)
	_, cached := d.podCache.ByUID(uid)
	inRuntime := slices.ContainsFunc(sandboxes, func(s *runtimeapi.PodSandbox) bool { return podspec.OwnerOf(s.GetLabels()).UID == uid })
	return err == nil && !cached && !inRuntime, err
}

func (d *daemon) connectPodResources(context.Context) error {
	options := podresources.Options{
		Listen: func() (net.Listener, error) { return handover.ListenPodResources(d.cfg.Layout.Root) },
		Pods:   &d.podCache, Synced: d.router.Synced(), Assigner: d.assigner, Devices: d.devices.Inventory, Claims: d.claims.Resources, Log: d.log,
	}
	d.add(func(ctx context.Context) { podresources.Serve(ctx, options) })
	return nil
}
