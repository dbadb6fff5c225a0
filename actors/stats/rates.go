package stats

import (
	"maps"
	"sync"
	"time"
)

const (
	// shortestWindow keeps two readers that come together from seeing only noise.
	shortestWindow = time.Second
	// rateMemory is how long the sample of a cgroup that nobody reads is kept.
	rateMemory = 10 * time.Minute
)

// rates turns CPU time into cores in use. Its zero value is ready.
type rates struct {
	mu    sync.Mutex
	byID  map[string]sample
	swept time.Time
}

type sample struct {
	at        time.Time
	cpu       time.Duration
	nanoCores uint64
}

// nanoCores is the average since the cgroup's previous reading or, for want of
// one, since it started.
func (r *rates) nanoCores(c Counters, started time.Time) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID = map[string]sample{}
	}
	if c.At.Sub(r.swept) > rateMemory {
		r.swept = c.At
		maps.DeleteFunc(r.byID, func(_ string, s sample) bool { return c.At.Sub(s.at) > rateMemory })
	}
	last, seen := r.byID[c.ID]
	switch {
	case seen && c.At.Sub(last.at) < shortestWindow:
		return last.nanoCores
	case !seen || c.CPU < last.cpu: // the cgroup has been made again
		last = sample{at: started}
	}
	rate := uint64(float64(c.CPU-last.cpu) / max(c.At.Sub(last.at), shortestWindow).Seconds())
	r.byID[c.ID] = sample{at: c.At, cpu: c.CPU, nanoCores: rate}
	return rate
}
