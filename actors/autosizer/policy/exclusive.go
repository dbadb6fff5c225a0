package policy

import "github.com/resizelet/resizelet/actors/core/resources"

// wholeCPU is in millicores.
const wholeCPU = 1000

// grid keeps a container on its side of the static CPU policy, under which a whole number of
// CPUs is exclusive and any other amount is shared. The zero grid allows any amount.
type grid struct {
	// step is that of a container with exclusive CPUs.
	step int64
	// shared is true of a container that must not get any.
	shared bool
}

func gridFor(cpuStep int64, own size) grid {
	if cpuStep != 0 && own.Request%wholeCPU == 0 {
		return grid{step: cpuStep}
	}
	return grid{shared: cpuStep != 0}
}

// snap is the allowed amount next to n that lies within least and most, if possible the one
// that is enough. It is zero if there is none.
func (g grid) snap(n, least, most int64) int64 {
	candidates := [2]int64{n, n}
	switch apart := unit(resources.CPU); {
	case g.step != 0:
		candidates = [2]int64{(n + g.step - 1) / g.step * g.step, n - n%g.step}
	case g.shared && n%wholeCPU == 0:
		candidates = [2]int64{n + apart, n - apart}
	}
	for _, c := range candidates {
		if c >= max(least, 1) && c <= most {
			return c
		}
	}
	return 0
}

// fit snaps the size of a Guaranteed container, and falls back on its current one.
func (g grid) fit(current, s size, least, most int64) size {
	if g == (grid{}) {
		return s
	}
	if n := g.snap(s.Request, least, most); n != 0 {
		return size{Request: n, Limit: n}
	}
	return current
}
