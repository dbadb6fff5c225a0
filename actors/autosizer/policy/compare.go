package policy

import (
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// Change is how much a report differs from the one before. Changes ascend.
type Change uint8

const (
	Unchanged    Change = iota // or too little for a write
	UsageChanged               // which can wait
	Pressing                   // a need, what blocks one, or a container's first usage
)

func Compare(before, after autosizeapi.Report) (change Change) {
	if after.HasNeed() && after.Generation != before.Generation {
		return Pressing
	}
	for name := range before.Containers {
		if _, ok := after.Containers[name]; !ok {
			return Pressing
		}
	}
	for name, now := range after.Containers {
		was := before.Containers[name]
		if firstSample := was.Memory.Peak == 0 && now.Memory.Peak > 0; firstSample || was.CPUStep != now.CPUStep || was.Unboosted != now.Unboosted {
			return Pressing
		}
		for _, r := range resources.All {
			change = max(change, compareResource(r, *was.Of(r), *now.Of(r)))
		}
	}
	return change
}

func compareResource(r resources.Resource, a, b autosizeapi.ResourceReport) Change {
	// moved is true of more than a tenth, and more than a few units.
	moved := func(a, b, units int64) bool { return max(a-b, b-a) > max(a/10, units*unit(r)) }
	switch {
	case a.Cause != b.Cause || a.Blocked != b.Blocked || moved(a.Need.Request, b.Need.Request, 0) || moved(a.Need.Limit, b.Need.Limit, 0):
		return Pressing
	case moved(a.Usage, b.Usage, 4) || moved(a.Peak, b.Peak, 4) || moved(a.Target, b.Target, 0):
		return UsageChanged
	}
	return Unchanged
}
