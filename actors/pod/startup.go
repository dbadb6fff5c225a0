package pod

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/metrics"
)

// startup times the start of a pod that this daemon has seen arrive. Its zero value
// times nothing, which is right for one that was adopted.
type startup struct {
	created, seen time.Time
	next          metrics.StartStage
}

// advance reports each stage once, at the first status that shows it.
func (s *startup) advance(status *v1.PodStatus, now time.Time, reached func(metrics.StartStage, time.Duration)) {
	for ; !s.seen.IsZero() && s.shows(status); s.next++ {
		since := s.seen
		if s.next == metrics.AllContainersStarted {
			since = s.created
		}
		reached(s.next, now.Sub(since))
	}
}

func (s *startup) shows(status *v1.PodStatus) bool {
	hasRun := func(c v1.ContainerStatus) bool { return c.ContainerID != "" }
	switch s.next {
	case metrics.FirstContainerStarted:
		return slices.ContainsFunc(status.InitContainerStatuses, hasRun) || slices.ContainsFunc(status.ContainerStatuses, hasRun)
	case metrics.PodRunning, metrics.AllContainersStarted: // not by the phase: a short pod may never show as Running
		return !slices.ContainsFunc(status.ContainerStatuses, func(c v1.ContainerStatus) bool { return !hasRun(c) })
	}
	return false
}
