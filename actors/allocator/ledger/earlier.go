package ledger

import (
	"slices"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

const (
	// quotaStep is the millicores to which systemd rounds a CPU quota up.
	quotaStep = 10
	// mostEarlierLimits are kept of each container.
	mostEarlierLimits = 4
)

// earlierLimits is what the grant that follows g is to remember of it.
func (g *Grant) earlierLimits() (all record.CPULimits) {
	if g == nil {
		return nil
	}
	for i, c := range g.Sizes.Containers {
		limits := g.EarlierLimits[c.Name]
		if limit := g.Sizes.Effective(i)[resources.CPU].Limit.Value(); limit%quotaStep != 0 {
			limits = slices.DeleteFunc(slices.Clone(limits), func(other int64) bool { return other == limit })
			limits = slices.Insert(limits[:min(len(limits), mostEarlierLimits-1)], 0, limit)
		}
		if len(limits) > 0 {
			if all == nil {
				all = record.CPULimits{}
			}
			all[c.Name] = limits
		}
	}
	return all
}
