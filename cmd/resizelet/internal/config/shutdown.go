package config

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/shutdown"
)

// longestShutdown keeps a slip of the pen from overflowing a sum of periods.
const longestShutdown = 30 * 24 * time.Hour

// shutdown is empty where a shutdown does not wait for pods.
func (s *settings) shutdown() (periods []shutdown.Period) {
	const byPriority = "shutdownGracePeriodByPodPriority"
	total := s.shutdownPeriod("shutdownGracePeriod", s.ShutdownGracePeriod.Duration)
	critical := s.shutdownPeriod("shutdownGracePeriodCriticalPods", s.ShutdownGracePeriodCriticalPods.Duration)
	s.require(critical <= total, "shutdownGracePeriodCriticalPods", fmt.Sprintf("the value is a part of shutdownGracePeriod, which is only %s", total))
	if total > 0 {
		s.require(s.gate("GracefulNodeShutdown"), "shutdownGracePeriod", "the feature gate GracefulNodeShutdown is off")
		s.require(len(s.ShutdownGracePeriodByPodPriority) == 0, byPriority, "it cannot go with shutdownGracePeriod")
		return []shutdown.Period{{Grace: total - critical}, {Priority: shutdown.CriticalPriority, Grace: critical}}
	}
	for _, p := range s.ShutdownGracePeriodByPodPriority {
		seconds := between(s, byPriority, p.ShutdownGracePeriodSeconds, 0, int64(longestShutdown/time.Second))
		twice := slices.ContainsFunc(periods, func(q shutdown.Period) bool { return q.Priority == p.Priority })
		s.require(!twice, byPriority, fmt.Sprintf("the priority %d is there twice", p.Priority))
		periods = append(periods, shutdown.Period{Priority: p.Priority, Grace: time.Duration(seconds) * time.Second})
	}
	s.require(len(periods) == 0 || s.gate("GracefulNodeShutdownBasedOnPodPriority"), byPriority, "the feature gate GracefulNodeShutdownBasedOnPodPriority is off")
	if !s.gate("GracefulNodeShutdown") {
		return nil
	}
	slices.SortFunc(periods, func(a, b shutdown.Period) int { return cmp.Compare(a.Priority, b.Priority) })
	return periods
}

func (s *settings) shutdownPeriod(path string, period time.Duration) time.Duration {
	if period == 0 {
		return 0
	}
	return between(s, path, period, time.Second, longestShutdown)
}
