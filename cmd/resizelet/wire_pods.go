package main

import (
	"context"
	"fmt"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/executor"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/pod/userns"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/router"
	"github.com/resizelet/resizelet/actors/source/apiserver"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/actors/status"
	"github.com/resizelet/resizelet/actors/usage"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/podspec"
)

// connectPods makes the path of a resize: watch, router, pod actors, allocator
// and status actor.
func (d *daemon) connectPods(ctx context.Context) error {
	cfg, name, view := d.cfg, d.cfg.Node.Name, d.node.Current()
	cache := objects.New(objects.Options{
		API: d.api.objects, Certificates: d.api.certificates, Log: d.log,
		NodeName: name, NodeUID: func() types.UID { return d.node.Current().Node.UID },
	})
	if err := d.connectPlugins(cache); err != nil {
		return err
	}
	d.volumes = volume.New(volume.Options{
		Layout: cfg.Layout, Objects: cache, Certificates: cache, CSI: d.csi, NodeName: name,
		SELinux: executor.SELinuxEnabled(), SELinuxMount: cfg.Pods.SELinuxMount,
		NodeLabels: func() map[string]string { return d.node.Current().Node.Labels },
	})
	if err := d.volumes.Prepare(); err != nil {
		return fmt.Errorf("prepare %s for volumes: %w", cfg.Layout.Root, err)
	}

	allocations, restored, err := d.restoreLedger()
	if err != nil {
		return err
	}
	d.allocator = allocator.New(allocator.Options{Ledger: allocations, Store: d, Prefer: d.devices.Prefer, Burstable: d.qos.SetBurstable, ReservedMemory: d.qos.SetReservedMemory, Log: d.log})
	writer := status.New(status.Options{Pods: d.api.core, Spare: d.api.limiter.spare, Log: d.log})
	d.status = writer
	manifests, err := d.newManifests(ctx)
	if err != nil {
		return err
	}
	d.mirrors = static.NewMirrors(static.MirrorOptions{Pods: d.api.core, NodeName: name, Log: d.log})

	if err := d.connectImages(cache); err != nil {
		return err
	}
	exec := d.newExecutor(cache)
	nodeState := d.podsView(view)
	nodeState.DeviceHealth = d.deviceHealth(d.devices.Inventory())
	d.router = router.New(router.Options{
		Pods: &pod.Options{
			Config: plan.Config{
				Kernel: exec.Kernel, CPUs: d.assigner.PinnedCPUs(), MaxBackOff: cfg.Pods.MaxRestartDelay, Preparers: exec.PreparerNames(),
				DirectWrites: cfg.Agent.DirectCgroupWrites && d.cgroups.WritesContainers(), Systemd: d.cgroups.UnderSystemd(),
			},
			Executor: exec, Allocator: d.allocator, Status: writer, Objects: cache, PodCache: &d.podCache, Recorder: d.recorder, Observer: d.admin, Log: d.log,
		},
		Restored: restored, Allocator: d.allocator, Node: nodeState, NodeName: name,
		Runtime: d.runtime, RelistPeriod: cfg.Agent.RelistPeriod, Status: d.withAutosizer(writer), Mirrors: d.mirrors, Log: d.log,
	})

	d.parts = append(d.parts, cache.Run)
	d.add(d.allocator.Run)
	d.add(writer.Run)
	d.first.add(d.router.Run)
	d.add(d.mirrors.Run)
	d.add(manifests.Run)
	d.add(func(ctx context.Context) { apiserver.Pods(ctx, d.api.core, name, d.router, d.log) })
	d.add(func(ctx context.Context) { d.runtime.Watch(ctx, d.router.Event) })
	return nil
}

func (d *daemon) newExecutor(cache *objects.Cache) *executor.Executor {
	cfg := d.cfg
	kernel := resources.Kernel{
		Unified: d.cgroups.Unified(), NoQuotas: !cfg.Pods.CPUQuota, Period: cfg.Pods.CPUPeriod.Microseconds(), PageSize: int64(os.Getpagesize()),
		MemoryRequests: d.memoryPolicy() != podspec.MemoryPolicy{},
		ExclusiveCPUs:  cfg.Topology.CPU != nil && cfg.Pods.CPUQuota && !cfg.Pods.ExclusiveCPUQuota,
	}
	var nameservers []string
	for _, address := range cfg.Pods.ClusterDNS {
		nameservers = append(nameservers, address.String())
	}
	sampler := usage.NewSampler()
	probed := func(t probe.Target, kind probe.Kind, result probe.Result, took time.Duration) {
		d.probed(t, kind, result, took)
		if result != probe.Unknown {
			sampler.Probed(usage.Probe{ID: t.ID, Kind: string(kind)}, took)
		}
	}
	volumes := executor.Volumes{Manager: d.volumes, Allocatable: func() v1.ResourceList { return d.node.Current().Allocatable }}
	devices := executor.Devices{Manager: d.devices}
	return &executor.Executor{
		Checks: []admit.Check{
			d.admitUnlessShuttingDown,
			d.policy().Check,
			admit.Pressure(func(pod *v1.Pod) (string, bool) { return d.eviction.Admit(pod) }),
		},
		Preparers: []executor.Preparer{d.claims, volumes, devices}, // cleaned up in reverse, so an absent DRA driver keeps no volume mounted
		Images:    d.images,
		Prober:    probe.New(probe.Options{Runtime: d.runtime, Version: cfg.Release.String(), Observe: probed, IgnoreExecTimeouts: cfg.Pods.IgnoreExecTimeouts}),
		UserIDs:   &userns.Allocator{Layout: cfg.Layout, IDsPerPod: cfg.Pods.IDsPerPod, Pool: userns.SubordinateIDs},
		Node: d.podNode(podspec.Node{
			Layout: cfg.Layout, ClusterDNS: nameservers, ClusterDomain: cfg.Pods.ClusterDomain, DefaultSysctls: cfg.Pods.DefaultSysctls,
			NoCPUQuota: kernel.NoQuotas, CPUPeriod: kernel.Period, CgroupV2: kernel.Unified, Memory: d.node.Current().Capacity.Memory().Value(),
			SeccompDefault: cfg.Pods.SeccompDefault, SingleProcessOOMKill: cfg.Pods.SingleProcessOOMKill, ReportStopSignals: cfg.Pods.ReportStopSignals,
		}),
		Runtime: d.runtime, Cgroups: d.cgroups, Volumes: volumes, Devices: devices, Usage: sampler, Objects: cache, Store: d,
		Layout: cfg.Layout, Kernel: kernel, PIDsLimit: cfg.Pods.PIDsLimit, ResolvConf: cfg.Pods.ResolvConf, View: d.node.Current, Log: d.log,
		Shrunk: func(cost cgroup.Shrink) { d.metrics.Shrunk(cost.Reclaimed, cost.Stall) },
	}
}
