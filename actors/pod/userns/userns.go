// Package userns gives each pod with hostUsers: false a range of the node's user and
// group IDs. Its whole state is the kubelet's file in each pod's directory, so either
// agent keeps the other's ranges, and a range is free once that directory has gone.
package userns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/paths"
)

// Range is so many IDs from the first on. A pod sees the first as 0.
type Range struct{ First, Length uint32 }

func (r Range) end() uint64 { return uint64(r.First) + uint64(r.Length) }

func (r Range) overlaps(other Range) bool {
	return uint64(r.First) < other.end() && uint64(other.First) < r.end()
}

// Allocator is safe for concurrent use.
type Allocator struct {
	Layout    paths.Layout
	IDsPerPod uint32
	// Pool returns the IDs that the node may give to pods.
	Pool func(context.Context) (Range, error)

	mu sync.Mutex // held from the search for a free range until that is on disk
}

// Acquire returns the pod's range, and first stores a free one if it has none.
func (a *Allocator) Acquire(ctx context.Context, uid types.UID) (Range, error) {
	if ids, err := read(a.file(uid)); !errors.Is(err, fs.ErrNotExist) {
		return ids, err
	}
	pool, err := a.Pool(ctx)
	if err != nil {
		return Range{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if ids, err := read(a.file(uid)); !errors.Is(err, fs.ErrNotExist) {
		return ids, err
	}
	used, err := a.used()
	if err != nil {
		return Range{}, err
	}
	ids, ok := pick(pool, a.IDsPerPod, used)
	if !ok {
		return Range{}, fmt.Errorf("the node's %d subordinate IDs from %d have no free range of %d", pool.Length, pool.First, a.IDsPerPod)
	}
	return ids, write(a.file(uid), ids)
}

// Release frees the range of a pod in which nothing runs, if it has one.
func (a *Allocator) Release(uid types.UID) error {
	if err := os.Remove(a.file(uid)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (a *Allocator) file(uid types.UID) string { return filepath.Join(a.Layout.Pod(uid), "userns") }

// used leaves out a file that makes no sense, which must stop no pod but its own.
func (a *Allocator) used() (used []Range, err error) {
	pods, err := os.ReadDir(a.Layout.Pods())
	for _, pod := range pods {
		if !pod.IsDir() {
			continue
		}
		switch ids, err := read(a.file(types.UID(pod.Name()))); {
		case err == nil:
			used = append(used, ids)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errMalformed):
			return nil, err
		}
	}
	return used, err
}

// pick starts its search anywhere, so that a new pod seldom gets the IDs of one that has just
// left. A range starts at a multiple of its length, as the kubelet demands. None has the
// node's own root, or the last ID, which the kernel takes for "no ID".
func pick(pool Range, length uint32, used []Range) (Range, bool) {
	size := uint64(length)
	first, end := max((uint64(pool.First)+size-1)/size, 1), min(pool.end(), math.MaxUint32)/size
	if first >= end {
		return Range{}, false
	}
	count := end - first
	offset := rand.Uint64N(count)
	for i := range count {
		ids := Range{uint32((first + (offset+i)%count) * size), length}
		if !slices.ContainsFunc(used, ids.overlaps) {
			return ids, true
		}
	}
	return Range{}, false
}

// mappings is the file's format.
type mappings struct {
	UIDs []mapping `json:"uidMappings"`
	GIDs []mapping `json:"gidMappings"`
}

type mapping struct {
	HostID      uint32 `json:"hostId"`
	ContainerID uint32 `json:"containerId"`
	Length      uint32 `json:"length"`
}

var errMalformed = errors.New("it does not map user and group 0 to one range of the node's unprivileged IDs")

func read(file string) (Range, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return Range{}, err
	}
	var m mappings
	if json.Unmarshal(data, &m) != nil || len(m.UIDs) != 1 || !slices.Equal(m.UIDs, m.GIDs) ||
		m.UIDs[0].ContainerID != 0 || m.UIDs[0].HostID == 0 || m.UIDs[0].Length == 0 {
		return Range{}, fmt.Errorf("read %s: %w", file, errMalformed)
	}
	return Range{m.UIDs[0].HostID, m.UIDs[0].Length}, nil
}

// write syncs the content before it has its name, since the kubelet does not start with a
// damaged file. A name that a crash of the machine loses went with the pod's sandbox.
func write(file string, ids Range) error {
	one := []mapping{{HostID: ids.First, Length: ids.Length}}
	data, err := json.Marshal(mappings{one, one})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o750); err != nil {
		return err
	}
	return renameio.WriteFile(file, data, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}
