package check

import (
	"context"

	"github.com/resizelet/resizelet/cri"
)

var advice = map[cri.Tuning]string{
	cri.Crun:             `pods would start and resize sooner with crun: install it, and set BinaryName = "crun"`,
	cri.RareStats:        `containerd polls every shim for a figure that resizelet does not use: set stats_collect_period = "60s"`,
	cri.InternalLoopback: `containerd runs a CNI plugin for each pod's loopback: set use_internal_loopback = true`,
}

// tuning suggests settings of containerd's. Nothing that it finds stands in the way of a takeover.
func (c *checker) tuning(ctx context.Context, client *cri.Client) {
	missing, err := client.MissingTunings(ctx)
	if err != nil {
		c.add(Note, "tuning", "%v", err)
	}
	for _, tuning := range missing {
		c.add(Note, "tuning", "%s", advice[tuning])
	}
	if len(missing) > 0 {
		c.add(Note, "tuning", `see "Tune containerd" in docs/install.md`)
	}
}
