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
	levels DiskLevels
	err    error
}

// read gives unknown levels while a reading hangs, and the late one to the next caller.
func (d *diskReader) read(take func() (DiskLevels, error)) (DiskLevels, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pending == nil {
		pending := make(chan diskReading, 1)
		d.pending = pending
		go func() {
			levels, err := take()
			pending <- diskReading{levels, err}
		}()
	}
	select {
	case reading := <-d.pending:
		d.pending = nil
		return reading.levels, reading.err
	case <-time.After(statfsTimeout):
		return DiskLevels{}, errSlowDisk
	}
}
