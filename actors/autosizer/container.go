package autosizer

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// longestStart is the age beyond which a container that is not ready when it is first seen
// is taken to have been ready before.
const longestStart = 10 * time.Minute

// container connects one container's policy to the kernel.
type container struct {
	name string
	opts *Options
	log  *slog.Logger
	wake chan<- struct{}

	policy  policy.Container
	state   policy.State
	boosted bool // by an earlier daemon
	kills   uint64

	// The rest is of the instance that runs.
	id      string
	cgroup  *containerCgroup // nil if it has none on the host
	sample  policy.Sample
	braking bool
	warned  bool
}

type containerCgroup struct {
	cgroup.Cgroup
	brake *cgroup.Brake
	high  int64
	// notified is the limit that the kernel's wake-ups are set for.
	notified   int64
	stopNotify func()
}

func (c *container) restore(now time.Time, last autosizeapi.ContainerReport) {
	c.policy.Restore(now, last)
	c.boosted = last.Unboosted != autosizeapi.Size{}
}

// observe follows the container's life, and samples it if it runs. A daemon that has just
// started may know less of that life than the API's status does.
func (c *container) observe(ctx context.Context, now time.Time, pod *podcache.Pod, api *v1.PodStatus) {
	life, status, published := pod.Containers[c.name], statusOf(&pod.Status, c.name), statusOf(api, c.name)
	if kills := life.OOMKills; kills.Count != c.kills {
		if c.kills = kills.Count; now.Sub(kills.Last.At) < c.policy.Window {
			c.policy.Killed(now, kills.Last.Limit)
		}
	}
	if !life.Current.Running {
		c.detach(ctx)
		if c.state = policy.Down; life.Current.ID == "" && published.ContainerID == "" && published.RestartCount == 0 {
			c.state = policy.Starting
		}
		return
	}
	if life.Current.ID != c.id {
		c.attach(ctx, pod, life.Current.ID)
		c.state = policy.Starting
		if running := status.State.Running; running != nil && now.Sub(running.StartedAt.Time) > longestStart && !c.boosted {
			c.state = policy.Ready
		}
	}
	if status.Ready || published.Ready && strings.HasSuffix(published.ContainerID, c.id) {
		c.state = policy.Ready
	}
	if c.cgroup != nil {
		c.read(ctx, now)
	}
}

func (c *container) attach(ctx context.Context, pod *podcache.Pod, id string) {
	c.detach(ctx)
	c.id = id
	if group, ok := c.opts.Cgroups.Container(c.opts.Cgroups.Pod(pod.UID, pod.Status.QOSClass), id); ok {
		group = group.Limited()
		c.cgroup = &containerCgroup{Cgroup: group, brake: group.Brake(), stopNotify: func() {}}
	}
}

// detach lets go of the instance, and leaves it as it was found.
func (c *container) detach(ctx context.Context) {
	if c.cgroup != nil {
		c.cgroup.stopNotify()
		c.warn("Lifting the memory brake failed", c.cgroup.brake.Lift(ctx))
	}
	c.policy.Started()
	c.id, c.cgroup, c.sample, c.braking, c.warned = "", nil, policy.Sample{}, false, false
}

func (c *container) read(ctx context.Context, now time.Time) {
	g := c.cgroup
	a, err := g.Activity()
	c.warn("Reading a container's usage failed", err)
	if err != nil || a.Unreclaimable == 0 { // gVisor leaves the cgroup empty
		return
	}
	g.high = a.High
	c.sample = policy.Sample{
		Memory: a.Unreclaimable, Charged: a.Usage, ActiveCache: a.ActiveCache, Limit: max(a.Limit, 0), High: max(a.High, 0),
		Refaulted: a.Refaulted, CPU: a.CPU, Throttled: a.Throttled, Waiting: a.Waiting,
	}
	if c.sample.Limit != g.notified && g.brake.On() { // it is the brake of the last limit, and no reason to grow again
		c.sample.High = 0
	}
	c.policy.Observe(now, c.sample)
	if limit := c.sample.Limit; limit != g.notified {
		g.stopNotify()
		if g.notified = limit; limit != 0 {
			ctx, stop := context.WithCancel(ctx)
			g.stopNotify = stop
			go c.notify(ctx, g.Cgroup, limit)
		}
	}
}

func (c *container) notify(ctx context.Context, group cgroup.Cgroup, limit int64) {
	if err := group.NotifyMemory(ctx, policy.WakeAt(limit), c.wake); err != nil && ctx.Err() == nil && !errors.Is(err, cgroup.ErrGone) {
		c.log.Warn("The kernel will not tell when a container's memory grows; it is only sampled", "err", err)
	}
}

// decide also sets the brake.
func (c *container) decide(ctx context.Context, now time.Time, s policy.Situation) policy.Decision {
	d := c.policy.Decide(now, s)
	if g := c.cgroup; g != nil {
		c.warn("Setting the memory brake failed", g.brake.Set(ctx, d.Brake, g.high))
		braking := d.Braking && c.brakeIsOn()
		if braking && !c.braking {
			c.opts.Metrics.Braked()
		}
		c.braking = braking
	}
	return d
}

func (c *container) brakeIsOn() bool { return c.cgroup != nil && c.cgroup.brake.On() }

// warn logs once for each instance.
func (c *container) warn(message string, err error) {
	if err != nil && !c.warned && !errors.Is(err, cgroup.ErrGone) {
		c.warned = true
		c.log.Warn(message, "err", err)
	}
}
