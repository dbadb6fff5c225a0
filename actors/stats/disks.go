package stats

import (
	"errors"
	"sync"
	"time"
)

// statfsTimeout is how long the readings of memory and process IDs wait for those
// of the filesystems. Some filesystems do I/O to answer.
const statfsTimeout = 500 * time.Millisecond

var errSlowDisk = errors.New("a filesystem does not say how full it is")

// diskReader runs one reading of the filesystems at a time.
type diskReader struct {
	mu      sync.Mutex
	pending chan diskReading // nil unless one was begun and has not been taken
}

type diskReading struct {
	signals DiskSignals
	err     error
}

// read gives unknown signals while a reading hangs, and the late one to the next caller.
func (d *diskReader) read(take func() (DiskSignals, error)) (DiskSignals, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pending == nil {
		pending := make(chan diskReading, 1)
		d.pending = pending
		go func() {
			signals, err := take()
			pending <- diskReading{signals, err}
		}()
	}
	select {
	case reading := <-d.pending:
		d.pending = nil
		return reading.signals, reading.err
	case <-time.After(statfsTimeout):
		return DiskSignals{}, errSlowDisk
	}
}
