package cgroup

import (
	"time"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
)

// Pressure is the kernel's pressure stall information (PSI) about one resource.
type Pressure struct {
	// Some is about the time in which any task waited, and Full that in which all did.
	Some, Full Stall
}

// Stall is a total, and the percentages of the last 10, 60 and 300 seconds.
type Stall struct {
	Total                time.Duration
	Avg10, Avg60, Avg300 float64
}

func pressureOf(psi *stats.PSIStats) *Pressure {
	if psi.GetSome() == nil {
		return nil
	}
	stall := func(d *stats.PSIData) Stall {
		return Stall{time.Duration(d.GetTotal()) * time.Microsecond, d.GetAvg10(), d.GetAvg60(), d.GetAvg300()}
	}
	return &Pressure{Some: stall(psi.GetSome()), Full: stall(psi.GetFull())}
}
