package main

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/rest"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/eviction"
	"github.com/resizelet/resizelet/actors/gc"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/node/identity"
	"github.com/resizelet/resizelet/actors/node/qos"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/server/nodeapi"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/actors/status"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
)

func (d *daemon) newRuntime() (*cri.Client, error) {
	options := d.cfg.Runtime
	options.Log, options.Observe = d.log, d.health.RuntimeCalled
	return cri.New(options)
}

func (d *daemon) connectAPI(ctx context.Context) (err error) {
	client, serving := d.cfg.Client, d.cfg.Serving
	client.RenewalErrors, serving.RenewalErrors = d.metrics.ClientRenewalErrors, d.metrics.ServingRenewalErrors
	serving.OnChange = d.publishServingKey
	if d.identity, err = identity.NewClient(client, d.log); err != nil {
		return err
	}
	if d.serving, err = identity.NewServing(serving, d.apiConfig(), d.log); err != nil {
		return err
	}
	if d.api, err = newClients(d.apiConfig(), d.cfg.Events); err != nil {
		return err
	}
	d.recorder = status.NewRecorder(ctx, d.api.events, d.cfg.Node.Name)
	d.add(d.identity.Run)
	d.add(d.serving.Run)
	return nil
}

func (d *daemon) apiConfig() *rest.Config {
	api := d.identity.Config()
	api.Wrap(d.health.WrapAPI)
	return api
}

func (d *daemon) connectNode(context.Context) (err error) {
	d.node, err = node.New(node.Options{
		Settings: d.cfg.Node, Version: d.cfg.Version, DeclaredFeatures: admit.DeclaredFeatures(),
		API: d.apiConfig(), Reconnect: d.identity.Reconnect, Runtime: d.runtime,
		Recorder: d.recorder, Log: d.log, OnChange: d.viewChanged,
	})
	if err == nil {
		d.publishServingKey()
		d.add(d.node.Run)
	}
	return err
}

func (d *daemon) publishServingKey() {
	d.node.Contribute("serving", node.Contribution{ServingKey: d.serving.Fingerprint()})
}

// viewChanged passes the node's state to the parts that follow it.
func (d *daemon) viewChanged(view *node.View) {
	d.allocator.SetAllocatable(view.Allocatable)
	d.qos.SetNode(view)
	d.csi.SetNode(view)
	d.router.SetNode(d.podsView(view))
	d.serving.SetAddresses(view.Node.Status.Addresses)
	d.mirrors.SetNode(view.Node.UID)
}

func (d *daemon) podsView(view *node.View) plan.Node {
	return plan.Node{
		Runtime: view.Runtime.Name, HostIPs: view.HostIPs,
		NetworkReady: view.Runtime.Network.Ready, NetworkError: view.Runtime.Network.Reason,
		ShrinkWatch: d.cfg.Agent.ShrinkWatch, ShrinkPatience: d.cfg.Agent.ShrinkPatience, Paused: d.pause.Paused(),
	}
}

func (d *daemon) connectCgroups(ctx context.Context) (err error) {
	options := d.cfg.Cgroups
	driver, err := d.runtimeDriver(ctx)
	if err != nil {
		return err
	}
	if driver != "" {
		options.Driver = cgroup.Driver(driver)
	}
	if d.cgroups, err = cgroup.Open(options); err != nil {
		return err
	}
	if d.qos, err = qos.New(ctx, d.cgroups, d.node.Current(), d.memoryPolicy().Reservation, d.log); err != nil {
		return err
	}
	d.add(d.qos.Run)
	return nil
}

// runtimeDriver waits for the runtime, and returns its cgroup driver if it can say.
func (d *daemon) runtimeDriver(ctx context.Context) (string, error) {
	for told := false; ; told = true {
		driver, err := d.runtime.CgroupDriver(ctx)
		if err == nil {
			return driver, nil
		}
		if !told {
			d.log.Warn("Waiting for the container runtime", "endpoint", d.cfg.Runtime.Endpoint, "err", err)
		}
		if !backoff.Sleep(ctx, 100*time.Millisecond) {
			return "", errors.Join(ctx.Err(), err)
		}
	}
}

// connectObservers makes the parts that only look at pods: statistics, clean-up,
// eviction and the HTTPS API.
func (d *daemon) connectObservers(context.Context) error {
	cfg, name := d.cfg, d.cfg.Node.Name
	usage := stats.New(stats.Options{
		NodeName: name, Layout: cfg.Layout, VolumePeriod: cfg.VolumePeriod, HugePages: d.unavailableHugePages,
		PodCache: &d.podCache, Cgroups: d.cgroups, Runtime: d.runtime, Volumes: d.volumes, Drivers: d.csi, Recorder: d.recorder, Log: d.log,
	})
	d.usage = usage
	d.metrics.FollowVolumes(func() []summaryapi.VolumeStats { return usage.Claims(context.Background()) })
	collector := gc.New(gc.Options{
		NodeName: name, Layout: cfg.Layout, Logs: cfg.Logs, Images: cfg.Images, Synced: d.router.Synced(), PodCache: &d.podCache,
		Runtime: d.runtime, Stats: usage, Volumes: d.volumes, Cgroups: d.cgroups, PrunePulls: d.images.Prune, Recorder: d.recorder, Log: d.log,
	})
	d.add(collector.Run)

	options := cfg.Eviction
	options.NodeName, options.PodCache, options.Stats, options.Recorder, options.Log = name, &d.podCache, usage, d.recorder, d.log
	options.ReclaimImages, options.Contribute, options.Terminate = collector.ReclaimImages, d.node.Contribute, d.router.Terminate
	options.RemoveDeadContainers = d.router.RemoveDeadContainers
	options.Evictions = func(signal string) eviction.Counter { return d.metrics.Evictions(signal) }
	d.metrics.SetVersion(cfg.Version)
	d.eviction = eviction.New(options)
	d.add(d.eviction.Run)

	server, err := nodeapi.Listen(nodeapi.Options{
		NodeName: name, Config: cfg.Kubelet, GetCertificate: d.serving.GetCertificate,
		Tokens: d.api.reviews.TokenReviews(), Access: d.api.reviews.SubjectAccessReviews(),
		Pods: &d.podCache, Runtime: d.runtime, Health: d.ping, Stats: usage, Costs: d.costs, Log: d.log,
		InForce: func() *kubeletconfig.KubeletConfiguration { return d.settings.inForce.Load().Kubelet },
		Metrics: nodeapi.Metrics{Main: d.metrics.Handler(), Cadvisor: d.metrics.CadvisorHandler(d.machine), Probes: d.metrics.ProbesHandler()},
	})
	if err == nil {
		d.parts = append(d.parts, server.Run)
	}
	return err
}
