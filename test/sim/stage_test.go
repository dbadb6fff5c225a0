package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// stage is a world in which a test decides what happens. The invariants are
// checked as ever, and the story must end in convergence.
type stage struct{ *world }

// play tells a story on both cgroup versions, with many orders of events. The
// node has 2 CPUs and 1Gi.
func play(t *testing.T, story func(stage)) {
	t.Helper()
	t.Parallel()
	whole := func(w *world) {
		w.setUp(w.chance(50), true, time.Second, resources.Requests{resources.CPU: 2000, resources.Memory: 1024 * mebi})
		story(stage{w})
		w.script = nil
		w.heal()
	}
	for seed := range uint64(20) {
		if newWorld(seed, false).attempt(whole) != nil {
			w := newWorld(seed, true)
			v := w.attempt(whole)
			t.Fatalf("%s\n%s", v, tail(w.trace.String(), 80))
		}
	}
}

// sized applies lines such as "a cpu=100m:200m memory=64Mi" to a pod's sizes.
// The name "pod" stands for its pod-level resources.
func sized(pod *v1.Pod, lines []string) resources.Pod {
	all := resources.Of(pod)
	for _, line := range lines {
		words := strings.Fields(line)
		size := &all.PodLevel
		if i := slices.IndexFunc(all.Containers, func(c resources.Container) bool { return c.Name == words[0] }); i >= 0 {
			size = &all.Containers[i].Size
		}
		for _, r := range resources.All {
			for _, word := range words {
				if figures, ok := strings.CutPrefix(word, r.String()+"="); ok {
					both := parse(r, strings.Split(figures, ":")...)
					size[r] = resources.RequestLimit{Request: both[0], Limit: both[len(both)-1]}
				}
			}
		}
	}
	return all
}

// create adds a pod. Besides sizes a line may say "restart=memory", "probed" or "hooked".
// The pod is Burstable, unless one line is "guaranteed".
func (s stage) create(policy v1.RestartPolicy, lines ...string) *pod {
	spec := &v1.Pod{
		Spec:   v1.PodSpec{RestartPolicy: policy, TerminationGracePeriodSeconds: new(int64(2))},
		Status: v1.PodStatus{QOSClass: v1.PodQOSBurstable},
	}
	for _, line := range lines {
		words := strings.Fields(line)
		if words[0] == "pod" {
			spec.Spec.Resources = &v1.ResourceRequirements{}
			continue
		}
		if line == "guaranteed" {
			spec.Status.QOSClass = v1.PodQOSGuaranteed
			continue
		}
		c := v1.Container{Name: words[0], Image: "image"}
		for _, word := range words {
			if name, ok := strings.CutPrefix(word, "restart="); ok {
				c.ResizePolicy = append(c.ResizePolicy, v1.ContainerResizePolicy{ResourceName: v1.ResourceName(name), RestartPolicy: v1.RestartContainer})
			} else if word == "probed" {
				c.ReadinessProbe = &v1.Probe{}
			} else if word == "hooked" {
				c.Env = append(c.Env, resizeHook)
			}
		}
		spec.Spec.Containers = append(spec.Spec.Containers, c)
	}
	addSizedVolume(&spec.Spec)
	return s.add(sized(spec, lines).Onto(spec))
}

// run adds a pod that always restarts, and waits for it.
func (s stage) run(lines ...string) *pod {
	p := s.create(v1.RestartPolicyAlways, lines...)
	s.settle(converges)
	return p
}

func (s stage) patch(p *pod, lines ...string) { s.resize(p, sized(p.api, lines)) }

func (s stage) restartDaemon() {
	s.kill9()
	s.boot()
}

func (s stage) pause(paused bool) {
	node := s.node
	node.Paused = paused
	s.setNode(node)
}

// until lets time pass, in small steps, until something holds.
func (s stage) until(what string, holds func() bool) {
	for began := s.now; !holds(); s.pass(20*time.Microsecond + s.now.Sub(began)/100) {
		s.expect(s.now.Sub(began) < time.Minute, "gave up waiting until %s", what)
	}
}

func (s stage) expect(holds bool, format string, args ...any) {
	if !holds {
		s.violate(converges, format, args...)
	}
}

// shows demands the resize conditions in the API, such as "Pending(3) Deferred".
func (s stage) shows(p *pod, want string) {
	got := strings.TrimPrefix(showConditions(&p.api.Status), "; ")
	s.expect(got == want, "%s shows %q, want %q", p.uid, got, want)
}

// inject gives a fault to each step whose line in the trace begins so.
func (s stage) inject(prefix string, f fault) {
	s.script = func(_ *pod, step op.Step) fault {
		if strings.HasPrefix(showStep(step), prefix) {
			return f
		}
		return none
	}
}

func (s stage) runsAt(p *pod, container int, want string) {
	r := p.running(container)
	s.expect(r != nil, "container %d does not run", container)
	s.expect(fmt.Sprint(r.group.size) == want, "%s runs at %s, want %s", r.ID, r.group.size, want)
}
