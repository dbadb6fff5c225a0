package gc

import (
	"cmp"
	"slices"
	"time"

	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/stats"
)

// ImagePolicy says when unused images go.
type ImagePolicy struct {
	HighPercent int           // disk usage that starts a removal; 100 for never
	LowPercent  int           // disk usage at which it ends
	MinAge      time.Duration // an image that arrived more recently stays
	MaxAge      time.Duration // one unused for longer goes, whatever the usage; 0 for never
}

// overHigh says whether the disk is full enough to start removing images.
func (p ImagePolicy) overHigh(disk stats.Availability) bool {
	return p.HighPercent < 100 && disk.Capacity > 0 && 100-disk.Available*100/disk.Capacity >= int64(p.HighPercent)
}

// excess is the number of bytes above the low threshold.
func (p ImagePolicy) excess(disk stats.Availability) int64 {
	return disk.Capacity*int64(100-p.LowPercent)/100 - disk.Available
}

// references is a set of image IDs and names.
type references map[string]bool

// add takes an ID, or a name in any spelling that a pod may use.
func (r references) add(refs ...string) {
	for _, ref := range refs {
		r[ref] = true
		if full, err := reference.ParseDockerRef(ref); err == nil {
			r[full.String()] = true
		}
	}
}

func (r references) include(image *runtimeapi.Image) bool {
	return r[image.GetId()] || slices.ContainsFunc(slices.Concat(image.GetRepoTags(), image.GetRepoDigests()),
		func(name string) bool { return r[name] })
}

// imageRecord is what is remembered of one image.
type imageRecord struct {
	*runtimeapi.Image
	arrived  time.Time // zero if it was there before the daemon
	lastUsed time.Time // zero if it was never seen in use
}

// imageRecords remembers when the runtime's images came and were last used.
type imageRecords struct {
	ImagePolicy
	opened time.Time
	images map[string]imageRecord
}

// review takes in the runtime's images and returns those that may be removed,
// longest unused first.
func (s *imageRecords) review(images []*runtimeapi.Image, needed references, now time.Time) []imageRecord {
	arrived := now
	if s.opened.IsZero() {
		s.opened, arrived = now, time.Time{}
	}
	known := s.images
	s.images = make(map[string]imageRecord, len(images))
	var unused []imageRecord
	for _, image := range images {
		record, seen := known[image.GetId()]
		if !seen {
			record = imageRecord{arrived: arrived}
		}
		record.Image = image
		if image.GetPinned() || needed.include(image) {
			record.lastUsed = now
		} else if now.Sub(record.arrived) >= s.MinAge {
			unused = append(unused, record)
		}
		s.images[image.GetId()] = record
	}
	slices.SortFunc(unused, func(a, b imageRecord) int {
		return cmp.Or(a.lastUsed.Compare(b.lastUsed), a.arrived.Compare(b.arrived), cmp.Compare(a.GetId(), b.GetId()))
	})
	return unused
}

// expired says whether the image is known to have been unused for MaxAge.
func (s *imageRecords) expired(image imageRecord, now time.Time) bool {
	idleSince := slices.MaxFunc([]time.Time{s.opened, image.arrived, image.lastUsed}, time.Time.Compare)
	return s.MaxAge > 0 && now.Sub(idleSince) > s.MaxAge
}
