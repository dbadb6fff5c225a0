package shrink_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func (r rig) systemctl(args ...string) string {
	r.t.Helper()
	out, err := exec.CommandContext(context.WithoutCancel(r.Ctx), "systemctl", args...).CombinedOutput()
	if err != nil {
		r.t.Errorf("systemctl %s: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// reload has systemd write its own values to the cgroups. Some releases write nothing at a
// reload, but all of a unit's values at its next change.
func (r rig) reload(groups ...cluster.Cgroup) {
	r.t.Helper()
	r.systemctl("daemon-reload")
	for _, g := range groups {
		r.systemctl("set-property", "--runtime", filepath.Base(g.Path), "StartupCPUWeight=79")
	}
}

// watchCalls returns a function that takes the agent's calls about a pod since it was last called,
// each as the kind of unit and the number of properties.
func (r rig) watchCalls(pod *v1.Pod) (take func() []string) {
	r.t.Helper()
	kinds := map[string]string{filepath.Base(r.PodCgroup(pod).Path): "slice", filepath.Base(r.ContainerCgroup(pod, "main").Path): "scope"}
	monitor, err := dbus.ConnectSystemBus(dbus.WithContext(r.Ctx))
	r.Must(err)
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(r.Ctx))
	r.Must(err)
	rules := []string{"type=method_call,destination=org.freedesktop.systemd1"}
	r.Must(monitor.BusObject().Call("org.freedesktop.DBus.Monitoring.BecomeMonitor", 0, rules, uint32(0)).Err)
	messages := make(chan *dbus.Message, 1000)
	monitor.Eavesdrop(messages)
	return func() (calls []string) {
		r.t.Helper()
		r.Must(bus.Object("org.freedesktop.systemd1", "/").Call("org.freedesktop.DBus.Peer.Ping", 0).Err) // marks the end
		for m := range messages {
			var sender, member, unit string
			var temporary bool
			var properties []struct {
				Name  string
				Value dbus.Variant
			}
			var pid uint32
			if m.Type != dbus.TypeMethodCall {
				continue
			}
			r.Must(m.Headers[dbus.FieldSender].Store(&sender))
			r.Must(m.Headers[dbus.FieldMember].Store(&member))
			switch {
			case sender == bus.Names()[0]:
				return calls
			case bus.BusObject().Call("org.freedesktop.DBus.GetConnectionUnixProcessID", 0, sender).Store(&pid) != nil || int(pid) != r.AgentPID():
			case member != "SetUnitProperties":
				calls = append(calls, member)
			case dbus.Store(m.Body, &unit, &temporary, &properties) == nil && kinds[unit] != "":
				calls = append(calls, fmt.Sprint(kinds[unit], " ", len(properties)))
			}
		}
		return calls
	}
}

func newSystemdRig(t *testing.T) (rig, *v1.Pod) {
	isolate.GuestOnly(t)
	r := newRig(t)
	return r, r.Run(idlePod("raise", "cpu=10m:500m memory=16Mi:64Mi"))
}

func TestTheCallsToSystemdOfARaise(t *testing.T) {
	cluster.Essential(t)
	r, pod := newSystemdRig(t)
	take := r.watchCalls(pod)
	for _, raise := range []struct {
		size  string
		oneOf []string
	}{
		{"cpu=:600m", []string{"scope 3, slice 5"}},
		{"memory=:96Mi", []string{"slice 1, scope 1"}},
		// The first two raise memory. If systemd is slow, the runtime gives it the scope's CPU between them.
		{"cpu=:700m memory=:128Mi", []string{"slice 5, scope 3, scope 3, slice 5", "slice 5, scope 1, slice 5", "slice 5, slice 5, scope 1"}},
	} {
		pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": raise.size}))
		if got := strings.Join(take(), ", "); !slices.Contains(raise.oneOf, got) {
			t.Errorf("a raise to %s made the calls %q, want one of %q", raise.size, got, raise.oneOf)
		}
	}
}

// With the bus stopped, a raise gets as far as it can with no call. systemctl has a socket of its own.
func TestARaiseWhileSystemdCannotBeTold(t *testing.T) {
	r, pod := newSystemdRig(t)
	groups := []cluster.Cgroup{r.PodCgroup(pod), r.ContainerCgroup(pod, "main")}
	have := func(milliCPU, memory int64) func() error {
		return func() error {
			for _, g := range groups {
				if got := g.Limits(); got.MilliCPU != milliCPU || got.Memory != memory {
					return fmt.Errorf("%s has %+v, want %dm and %d bytes", g.Path, got, milliCPU, memory)
				}
			}
			return nil
		}
	}
	signalBus := func(signal string) { r.systemctl("kill", "--kill-whom=main", "--signal="+signal, "dbus.service") }
	signalBus("STOP")
	t.Cleanup(func() { signalBus("CONT") })
	pod = r.Resize(pod, cluster.Sizes{"main": "cpu=:900m memory=:256Mi"})
	r.Eventually("more CPU, and no more memory", have(900, 64*mi))
	if pod = r.Wait(pod, "to be seen", func(p *v1.Pod) bool { return p.Status.ObservedGeneration == p.Generation }); cluster.Settled(pod) {
		t.Error("the resize is done, though systemd has not heard of it")
	}

	r.KillAgent()
	for _, g := range groups { // a whole reload would wait for the bus
		r.systemctl("set-property", "--runtime", filepath.Base(g.Path), "StartupCPUWeight=79")
	}
	r.Eventually("systemd to put its values back", have(500, 64*mi))
	signalBus("CONT")
	r.StartAgent(cluster.Settings{})
	pod = r.WaitSettled(pod)
	r.allocate(pod, "main", 100*mi)
	r.reload(groups...)
	r.Must(have(900, 256*mi)())
	r.wantUnharmed(pod)
}

func TestReloadsDuringRaisesTakeNoMemoryBack(t *testing.T) {
	r, pod := newSystemdRig(t)
	groups := []cluster.Cgroup{r.PodCgroup(pod), r.ContainerCgroup(pod, "main")}
	ctx, stop := context.WithCancel(r.Ctx)
	var others sync.WaitGroup
	finish := func() { stop(); others.Wait() }
	defer finish()
	reloads := 0
	others.Go(func() {
		for ; ctx.Err() == nil; reloads++ {
			r.reload(groups...)
		}
	})
	for _, g := range groups {
		others.Go(func() {
			for was := int64(0); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				limit := g.Limits().Memory
				if limit < was {
					t.Errorf("the limit of %s fell from %d to %d", g.Path, was, limit)
				}
				was = limit
			}
		})
	}
	const rounds, step = 6, 32
	for i := range int64(rounds) {
		limit := 64 + (i+1)*step
		size := fmt.Sprintf("memory=:%dMi", limit)
		if i%2 == 1 {
			size += fmt.Sprintf(" cpu=:%dm", 500+100*i)
		}
		pod = r.Resize(pod, cluster.Sizes{"main": size})
		r.Eventually("the raise to reach the kernel", func() error {
			if got := groups[1].Limits().Memory; got != limit*mi {
				return fmt.Errorf("the limit is %d", got)
			}
			return nil
		})
		r.allocate(pod, "main", (limit-step/2)*mi)() // more than the last limit
	}
	pod = r.WaitSettled(pod)
	finish()
	t.Logf("%d reloads", reloads)
	r.reload(groups...)
	for _, g := range groups {
		if got := g.Limits(); got.MilliCPU != 1000 || got.Memory != (64+rounds*step)*mi {
			t.Errorf("after the last reload %s has %+v", g.Path, got)
		}
	}
	r.wantUnharmed(pod)
}
