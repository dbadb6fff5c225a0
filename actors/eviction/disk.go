package eviction

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
)

// planDiskScan measures only the pods that have limits, unless the disk is short.
func (a *Actor) planDiskScan(short []shortage, separateImageFS bool) (next *diskScan, needed bool) {
	if a.scanning {
		return nil, false
	}
	next = &diskScan{Options: &a.opts, began: time.Now(), separateImageFS: separateImageFS}
	if s, found := firstOnDisk(short); found && !a.awaiting(s.Threshold) {
		a.announce(s)
		next.short = &s
		return next, true
	}
	return next, a.opts.StorageLimits && slices.ContainsFunc(a.evictable(hard), func(pod *podcache.Pod) bool { return hasStorageLimit(pod.Pod) })
}

func firstOnDisk(short []shortage) (shortage, bool) {
	if i := slices.IndexFunc(short, func(s shortage) bool { return s.signal.onDisk() }); i >= 0 {
		return short[i], true
	}
	return shortage{}, false
}

// evictForDisk evicts the pods that are over their own limits. If there are none
// and removing containers and images was not enough, it evicts one for the node.
func (a *Actor) evictForDisk(found *diskScan) {
	short, separateImageFS := a.observe()
	if a.opts.StorageLimits {
		for _, pod := range a.evictable(hard) {
			if message, limit := overLimit(pod.Pod, found.storage[pod.UID], separateImageFS); limit != "" {
				a.evict(victim{pod: pod.Pod, signal: limit, message: message, grace: shortestGrace, overLimit: true})
			}
		}
	}
	s, stillShort := firstOnDisk(short)
	if !stillShort || !found.covers(s) || a.awaiting(s.Threshold) || found.usedByEnded() >= s.shortfall {
		return
	}
	var candidates []candidate
	for _, pod := range a.evictable(s.Threshold) {
		c := onDisk(pod.Pod, s.signal, found.storage[pod.UID], separateImageFS)
		c.freshness = found.freshness(pod.UID)
		candidates = append(candidates, c)
	}
	a.evictOne(s, candidates)
}

// covers says whether the scan was made for this shortage, and not an earlier one.
func (s *diskScan) covers(now shortage) bool {
	return s.short != nil && s.short.signal == now.signal && !now.since.After(s.began)
}

// usedByEnded is the use of the pods that ended during the scan, or whose
// containers cannot be removed yet. It will be freed without an eviction.
func (s *diskScan) usedByEnded() (used int64) {
	for uid, storage := range s.storage {
		if pod, known := s.PodCache.ByUID(uid); !known || pod.Phase >= lifecycle.Released {
			used += onDisk(nil, s.short.signal, storage, s.separateImageFS).used
		}
	}
	return used
}
