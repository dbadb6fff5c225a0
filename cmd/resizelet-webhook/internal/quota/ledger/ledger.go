// Package ledger decides whether growth fits its queues, given a replica's cache
// and the reservations that all replicas share. It does no I/O.
//
// A decision is exact because all growth ever admitted under a root queue is
// either an entry of its ledger or was stored by the version Ledger.Seen, and a
// replica decides only once its cache has got that far.
package ledger

import (
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

// Ledger is the growth under one root queue that is admitted and not known to be stored.
type Ledger struct {
	// Seen is a version of the pods that shows the outcome of every entry dropped so far.
	Seen    usagecache.Version  `json:"seen,string"`
	Entries map[types.UID]Entry `json:"entries,omitempty"`
}

// Entry reserves room for one pod. It has a target and not a difference, so that
// counting it twice, or beside the stored resize, adds nothing.
type Entry struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Version and Generation are the pod's before the resize.
	Version    usagecache.Version `json:"version,string"`
	Generation int64              `json:"generation"`
	// Queue and Preemptible serve a replica that has not seen the pod yet.
	Queue       string        `json:"queue"`
	Preemptible bool          `json:"preemptible,omitempty"`
	Target      charge.Amount `json:"target"`
	Expires     time.Time     `json:"expires"`
}

// Parse reads what Encode wrote.
func Parse(text string) (Ledger, error) {
	var l Ledger
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		return Ledger{}, fmt.Errorf("parse the reservations: %w", err)
	}
	for uid, entry := range l.Entries {
		if entry.Target != entry.Target.Max(charge.Amount{}) || !isName(entry.Namespace) || !isName(entry.Name) {
			return Ledger{}, fmt.Errorf("the reservation of pod %.64q has a bad name or a negative target", uid)
		}
	}
	return l, nil
}

func isName(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }

// Encode is the ledger as it is stored.
func (l *Ledger) Encode() (string, error) {
	text, err := json.Marshal(l)
	return string(text), err
}

// Settle drops the entries whose outcome the cache shows. Once a pod's generation
// has moved on, a resize of the one before is stored or can no longer be.
func (l *Ledger) Settle(b *usagecache.Cache) {
	for uid, entry := range l.Entries {
		switch pod := b.Pod(uid); {
		case pod == nil && b.Version() >= entry.Version:
			l.Drop(uid, 0)
		case pod != nil && pod.Generation > entry.Generation:
			l.Drop(uid, pod.Version)
		}
	}
}

// Expired returns the entries whose write can no longer happen. They count until
// dropped, since it may have happened with the cache yet to show it.
func (l *Ledger) Expired(now time.Time) map[types.UID]Entry {
	expired := maps.Clone(l.Entries)
	maps.DeleteFunc(expired, func(_ types.UID, entry Entry) bool { return now.Before(entry.Expires) })
	return expired
}

// Drop removes an entry whose outcome shows at a version of its pod. That is 0 for
// a pod that no longer counts, which a cache that lags can only overcharge.
func (l *Ledger) Drop(uid types.UID, shownAt usagecache.Version) {
	delete(l.Entries, uid)
	l.Seen = max(l.Seen, shownAt)
}
