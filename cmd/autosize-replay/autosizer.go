package main

import (
	"time"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// rule sizes a container whose requests equal its limits.
type rule struct {
	name string
	// replay returns the size in force as each sample is taken. It was chosen without that sample.
	replay func(trace) []resources.Requests
	// memoryOnly marks one that sizes CPU as the rule before it does.
	memoryOnly bool
}

// firstSize is the same under every rule: twice the first sample, as someone might guess.
func (t trace) firstSize() resources.Requests {
	first := t.samples[0].usage
	return first.Plus(first).Max(resources.Requests{resources.CPU: 10, resources.Memory: 16 * mebibyte})
}

// autosizer is the node's policy, with no bounds, on a node that has room.
type autosizer struct {
	window time.Duration
	// kills takes a sample above the memory limit for a jump that was too quick to catch.
	// Otherwise the container is taken to have grown with it.
	kills bool
}

func (a autosizer) replay(t trace) (sizes []resources.Requests) {
	const plenty = 1 << 49
	situation := policy.Situation{Guaranteed: true, State: policy.Ready, Room: resources.Requests{plenty, plenty}}
	resize := func(r resources.Resource, amount int64) {
		situation.Desired[r] = resources.RequestLimit{Request: resources.Exactly(amount), Limit: resources.Exactly(amount)}
		situation.Allocated, situation.Actuated = situation.Desired, situation.Desired
	}
	for r, amount := range t.firstSize() {
		*situation.Settings.Of(resources.Resource(r)) = autosizeapi.Bounds{Max: plenty}
		resize(resources.Resource(r), amount)
	}
	container := policy.Container{Window: a.window}
	var seen policy.Sample
	for i, s := range t.samples {
		now, size := time.Unix(0, 0).Add(s.at), situation.Desired.Requests()
		sizes = append(sizes, size)
		if demand := s.usage[resources.CPU]; i > 0 && demand > 0 {
			elapsed, served := float64(s.at-t.samples[i-1].at), min(demand, size[resources.CPU])
			seen.CPU += time.Duration(elapsed * float64(served) / 1000)
			seen.Throttled += time.Duration(elapsed * float64(demand-served) / float64(demand))
		}
		seen.Memory, seen.Charged, seen.Limit = s.usage[resources.Memory], s.usage[resources.Memory], size[resources.Memory]
		if a.kills && seen.Memory > seen.Limit {
			container.Killed(now, seen.Limit)
		}
		container.Observe(now, seen)
		report := container.Decide(now, situation).Report
		for _, r := range resources.All {
			if need := report.Of(r).Need; need.Limit != 0 {
				resize(r, need.Limit)
			}
		}
		container.Decide(now, situation) // so that it learns now of the new size
	}
	return sizes
}
