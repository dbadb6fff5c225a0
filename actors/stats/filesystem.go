package stats

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// Availability is how much of something is left. Its zero value means "not known".
type Availability struct{ Available, Capacity int64 }

// filesystem is a reading of a whole filesystem.
type filesystem struct {
	at            time.Time
	device        uint64
	bytes, inodes Availability
	used          DiskUsage
}

func readFilesystem(path string) (filesystem, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return filesystem{}, fmt.Errorf("read the filesystem of %s: %w", path, err)
	}
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return filesystem{}, fmt.Errorf("read the filesystem of %s: %w", path, err)
	}
	return filesystem{
		at:     time.Now(),
		device: st.Dev,
		bytes:  Availability{Available: int64(fs.Bavail) * fs.Frsize, Capacity: int64(fs.Blocks) * fs.Frsize},
		inodes: Availability{Available: int64(fs.Ffree), Capacity: int64(fs.Files)},
		used:   DiskUsage{Bytes: int64(fs.Blocks-fs.Bfree) * fs.Frsize, Inodes: int64(fs.Files - fs.Ffree)},
	}, nil
}

// share describes files that take up used on this filesystem, or is nil if the
// filesystem could not be read.
func (f filesystem) share(used DiskUsage) *statsapi.FsStats {
	if f.at.IsZero() {
		return nil
	}
	return &statsapi.FsStats{
		Time:           metav1.NewTime(f.at),
		AvailableBytes: statPointer(f.bytes.Available),
		CapacityBytes:  statPointer(f.bytes.Capacity),
		UsedBytes:      statPointer(used.Bytes),
		InodesFree:     statPointer(f.inodes.Available),
		Inodes:         statPointer(f.inodes.Capacity),
		InodesUsed:     statPointer(used.Inodes),
	}
}

func statPointer(n int64) *uint64 { return new(uint64(max(n, 0))) }
