package cluster

import (
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
)

// Reported is what the node has told the Autosizer's controller of a container.
func Reported(pod *v1.Pod, container string) autosizeapi.ContainerReport {
	return must(autosizeapi.ReportOf(&pod.Status)).Containers[container]
}

// WaitAutosized waits until the node has reported a container's memory, and so watches it.
func (e *Env) WaitAutosized(pod *v1.Pod, container string) *v1.Pod {
	e.t.Helper()
	return e.Wait(pod, "the node to report its usage", func(p *v1.Pod) bool { return Reported(p, container).Memory.Peak > 0 })
}
