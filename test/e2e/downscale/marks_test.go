package downscale_test

import (
	"fmt"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/test/cluster"
)

func marked(pod *v1.Pod) bool { return pod.Annotations[costapi.Mark] != "" }

func unmarked(pod *v1.Pod) bool { return !marked(pod) && pod.Annotations[costapi.Cost] == "" }

// abandon asks for a scale-down, and kills the webhook once the victim is marked.
// The change itself is then lost to a conflict, as if the apiserver had failed.
func (p *pool) abandon(w *cluster.Webhook, victim *v1.Pod, replicas int) {
	version := p.Kubectl("get", p.ref(), "--output=jsonpath={.metadata.resourceVersion}")
	scaling := p.KubectlCommand("scale", p.ref(), fmt.Sprint("--replicas=", replicas), "--resource-version="+version)
	p.Must(scaling.Start())
	p.Wait(victim, "a mark", marked)
	p.Must(syscall.Kill(w.PID(), syscall.SIGSTOP))
	p.patch(`{"metadata": {"annotations": {"touched": %q}}}`, version)
	w.Stop(syscall.SIGKILL)
	if scaling.Wait() == nil {
		p.t.Fatal("the scale-down went through")
	}
}

func TestMarksAfterACrash(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 4, probe: costProbe, bare: true})
	pods := p.ready(4)
	p.price(pods)
	cheapest := p.active()[pods[0]]
	// The long wait for the controller's cache is the time in which to crash.
	start := func(deadline, life string) *cluster.Webhook {
		w := p.StartDownscale("--downscale-settle=3s", "--downscale-deadline="+deadline, "--downscale-mark-lifetime="+life)
		p.RegisterSlowDownscale(w.URL)
		return w
	}

	p.abandon(start("7s", "14s"), cheapest, 3)
	next := start("20s", "10m")
	p.Wait(cheapest, "the mark to expire", unmarked)

	// A mark that has not expired does not steer another scale-down.
	p.abandon(next, cheapest, 3)
	next = start("20s", "10m")
	p.price([]string{pods[1], pods[2], pods[0], pods[3]})
	p.scale(3)
	p.wantLeft(pods[0], pods[2], pods[3])
	if pod := p.Get(cheapest); !unmarked(pod) {
		t.Errorf("the survivor has %v", pod.Annotations)
	}

	// With no webhook, scaling goes on. The next one cleans up after it at once.
	survivor := p.active()[pods[2]]
	p.abandon(next, survivor, 2)
	p.patch(`{"spec": {"replicas": 4}}`)
	p.ready(4)
	p.StartDownscale()
	p.Wait(survivor, "the mark of an overtaken scale-down to go", unmarked)
}

func TestANodesCertificateIsChecked(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 4, probe: costProbe})
	p.ready(4)
	p.RegisterSlowDownscale(p.StartDownscale(append(slowFlags, "--node-ca-file="+p.WriteFile("ca.crt", cluster.NewAuthority("other").Cert))...).URL)
	p.scale(3)
	waitEvent(p.Env, name, unsteered, "unknown authority")

	p.RegisterSlowDownscale(p.StartDownscale(append(slowFlags, "--node-insecure-skip-tls-verify")...).URL)
	pods := p.ready(3)
	p.price(pods)
	p.scale(1)
	p.wantLeft(pods[2])
	waitEvent(p.Env, name, steered, "from 3 to 1")
}
