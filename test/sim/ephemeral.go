package sim

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// debugs adds an ephemeral container at any place in the list, as a patch can, or ends one.
func debugs(w *world, p *pod) {
	if len(p.ephemeral) > 0 && w.chance(30) {
		w.quit(p, pick(w, p.ephemeral...), pick[int32](w, 0, 1))
	} else if !p.static() {
		w.debug(p, w.rand.IntN(len(p.api.Spec.EphemeralContainers)+1))
	}
}

func (w *world) debug(p *pod, at int) {
	var c v1.EphemeralContainer
	c.Name, c.Image = fmt.Sprint("debug", len(p.api.Spec.EphemeralContainers)), "image"
	w.log(p, "USER adds %s at %d, generation %d", c.Name, at, p.api.Generation+1)
	w.edit(p, func(pod *v1.Pod) {
		pod.Spec.EphemeralContainers = slices.Insert(slices.Clone(pod.Spec.EphemeralContainers), at, c)
	})
}

// checkEphemeralReport holds the ephemeral containers' statuses against the facts.
func (w *world) checkEphemeralReport(p *pod, s *v1.PodStatus) {
	for _, c := range s.EphemeralContainerStatuses {
		switch r := p.runOf(c); {
		case r == nil && c.ContainerID == "" && c.State.Waiting != nil:
		case r == nil || r.Container != c.Name:
			w.violate(tellsTruth, "%s shows %q as its %s", p.uid, c.ContainerID, c.Name)
		case r.State == op.Running && (c.State.Running == nil || final(s.Phase)):
			w.violate(tellsTruth, "%s is shown as over, and runs", r.ID)
		}
	}
}

func (w *world) checkEphemeralWrite(was, is *v1.PodStatus) {
	for _, before := range was.EphemeralContainerStatuses {
		for _, c := range is.EphemeralContainerStatuses {
			if c.Name == before.Name && before.State.Terminated != nil && c.State.Terminated == nil {
				w.violate(movesOn, "the apiserver would refuse that %s is terminated no more", c.Name)
			}
		}
	}
}

func (p *pod) lacksEphemeral() string {
	shown := p.api.Status.EphemeralContainerStatuses
	if len(shown) != len(p.api.Spec.EphemeralContainers) {
		return "not all of its ephemeral containers are shown"
	}
	for _, c := range shown {
		if r := p.runOf(c); r == nil || (r.State == op.Running) != (c.State.Running != nil) {
			return c.Name + " has not run, or is not shown as it is"
		}
	}
	return ""
}
