package sim

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

// runJob runs a pod that never restarts, but for the rule of its last container.
// Its first regular container has ended by the time that it returns.
func (s stage) runJob() *pod {
	spec := &v1.Pod{Status: v1.PodStatus{QOSClass: v1.PodQOSBurstable}, Spec: v1.PodSpec{
		RestartPolicy:  v1.RestartPolicyNever,
		InitContainers: []v1.Container{{Name: "init", Image: "image"}, {Name: "side", Image: "image", RestartPolicy: new(v1.ContainerRestartPolicyAlways)}},
		Containers:     []v1.Container{{Name: "a", Image: "image"}, {Name: "b", Image: "image"}, {Name: "c", Image: "image"}},
	}}
	addRestartAllRule(spec, 4)
	p := s.add(sized(spec, []string{"b cpu=100m memory=64Mi"}).Onto(spec))
	s.settle(converges)
	s.quit(p, p.running(2), 0)
	s.settle(converges)
	return p
}

func TestAllContainersRestartOnceWheneverTheDaemonDies(t *testing.T) {
	play(t, func(s stage) {
		p := s.runJob()
		s.quit(p, p.running(4), restartAllExit)
		s.patch(p, "b cpu=200m")
		s.crashIn = 1 + s.rand.IntN(80)
		s.pass(time.Minute)
		s.crashIn = 0
		s.settle(converges)
		started := 0
		for _, r := range p.runs {
			if !r.Started.IsZero() {
				started++
			}
		}
		s.expect(started == 10 && len(p.live()) == 4 && len(p.sandboxes) == 1, "%d instances have started, in %d sandboxes", started, len(p.sandboxes))
		s.runsAt(p, 3, "cpu 200m:200m memory 64Mi:64Mi")
	})
}

func TestRestartOfAllContainersWaitsForTheDisk(t *testing.T) {
	play(t, func(s stage) {
		p := s.runJob()
		s.diskFull = true
		s.quit(p, p.running(4), restartAllExit)
		s.pass(5 * time.Second)
		s.expect(len(p.live()) == 2, "containers were stopped, and the store does not know why")
		s.expect(condition(&p.api.Status, v1.AllContainersRestarting).Status == v1.ConditionTrue, "the condition does not show")
		s.restartDaemon()
	})
}
