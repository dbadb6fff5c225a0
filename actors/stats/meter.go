package stats

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
)

const (
	// measureWait is how long a reader waits for a new figure, so that one huge or
	// hung volume does not hold up the others.
	measureWait = 2 * time.Second
	// longestMeasurement ends a walk that nobody would wait for.
	longestMeasurement = 10 * time.Minute
)

// measurement is the space that a volume takes, and the filesystem it is on.
type measurement struct {
	DiskUsage
	on     filesystem
	health *summaryapi.VolumeHealth // nil unless a driver has reported it
	at     time.Time                // when it began
}

// describe leaves out the figures of a volume of which only the health is known.
func (m measurement) describe(name string) (entry summaryapi.VolumeStats, known bool) {
	entry.Name, entry.Health, entry.Time = name, m.health, metav1.NewTime(m.at)
	share := m.on.share(m.DiskUsage)
	if share != nil {
		entry.FsStats = *share
	}
	return entry, share != nil || m.health != nil
}

type measureFunc func(context.Context) (measurement, error)

// meter caches measurements of volumes, and runs one at a time for each.
type meter struct {
	period time.Duration
	log    *slog.Logger

	mu     sync.Mutex
	byPath map[string]*metered
	swept  time.Time
}

type metered struct {
	last    measurement
	started time.Time
	ended   time.Time     // zero while a measurement runs
	done    chan struct{} // closed when it ends
}

// read returns the newest measurement of path, which is zero if none has ended.
// It begins another if that one is from before since, or older than the period.
func (m *meter) read(ctx context.Context, path string, since time.Time, measure measureFunc) measurement {
	m.mu.Lock()
	m.sweep()
	entry := m.byPath[path]
	if entry == nil {
		entry = &metered{}
		m.byPath[path] = entry
		m.start(ctx, entry, measure)
	} else if !entry.ended.IsZero() && (entry.started.Before(since) || time.Since(entry.ended) >= m.period) {
		m.start(ctx, entry, measure)
	}
	done, started := entry.done, entry.started
	m.mu.Unlock()

	select {
	case <-done:
	case <-time.After(time.Until(started.Add(measureWait))):
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return entry.last
}

// start lets the measurement outlive its caller, for the next one's sake.
func (m *meter) start(ctx context.Context, entry *metered, measure measureFunc) {
	done := make(chan struct{})
	entry.started, entry.ended, entry.done = time.Now(), time.Time{}, done
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestMeasurement)
		defer cancel()
		result, err := measure(ctx)
		if unexpected(err) {
			m.log.Warn("A volume's disk usage is incomplete", "err", err)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		result.at = entry.started
		entry.last, entry.ended = result, time.Now()
	}()
}

// sweep forgets the volumes that nobody asks about any more.
func (m *meter) sweep() {
	keep := m.period + longestMeasurement
	if time.Since(m.swept) < keep {
		return
	}
	m.swept = time.Now()
	maps.DeleteFunc(m.byPath, func(_ string, e *metered) bool {
		return !e.ended.IsZero() && time.Since(e.ended) > keep
	})
}
