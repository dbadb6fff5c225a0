package image

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Records knows which images were pulled, and with whose credentials. An image that it
// does not know counts as preloaded. So an intent is stored before a private image can
// arrive, and stays until the image has its record. It is safe for concurrent use.
type Records struct {
	files  recordFiles
	policy Policy
	log    *slog.Logger

	// writing is held across changes to the files. Readers do without it, so that a
	// slow disk delays no pod whose image is there.
	writing sync.Mutex
	// intents, by the name that a pod gave, changes only under both locks.
	mu      sync.Mutex
	intents map[string]intent
}

// intent stands for the pulls of one name.
type intent struct {
	// had is the ID that the name stood for before, which these pulls did not bring.
	had     string
	running int
	// unsettled is when a pull last ended that may have left an image without a record.
	unsettled time.Time
}

// OpenRecords takes up the records beneath the root directory, which may be a kubelet's.
func OpenRecords(rootDir string, policy Policy, log *slog.Logger) (*Records, error) {
	r := &Records{files: recordFilesIn(rootDir), policy: policy, log: log, intents: map[string]intent{}}
	names, err := r.files.intents()
	for _, name := range names {
		r.intents[name] = intent{unsettled: time.Now()}
	}
	return r, err
}

// access says who may run an image under a name.
func (r *Records) access(name string, image *runtimeapi.Image) (access Access) {
	intended := r.intended(image) // first: an intent goes only once the record is there
	byName, err := r.files.record(image.Id)
	absent := errors.Is(err, fs.ErrNotExist)
	if r.policy.exempts(name, absent && !intended) {
		return allPods
	}
	if err != nil && !absent {
		r.log.Warn("The record of an image's pulls cannot be read, so it is pulled again", "image", name, "err", err)
	}
	for known, granted := range byName {
		if sameRepository(known, name) {
			access = union(access, granted)
		}
	}
	return access
}

// intended reports whether a pull that has no record yet may have brought the image.
func (r *Records) intended(image *runtimeapi.Image) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, i := range r.intents {
		full := inFull(name)
		if image.Id != i.had && (slices.Contains(image.RepoTags, full) || slices.Contains(image.RepoDigests, full)) {
			return true
		}
	}
	return false
}

// begin stores the intent to pull a name. before is the image that has the name now, if any.
func (r *Records) begin(name string, before *runtimeapi.Image) error {
	if err := r.claim(before); err != nil { // while the name still leads to it
		return err
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	i, known := r.intents[name]
	if !known {
		if err := r.files.writeIntent(name); err != nil {
			return err
		}
		i.had = before.GetId()
	}
	i.running++
	r.setIntent(name, i)
	return nil
}

// end follows each begin. Unless all that the pull brought has a record, the intent stays for prune.
func (r *Records) end(name string, settled bool) {
	r.writing.Lock()
	defer r.writing.Unlock()
	i := r.intents[name]
	i.running--
	if !settled {
		i.unsettled = time.Now()
	}
	r.setIntent(name, i)
}

// setIntent drops an intent that stands for nothing. The caller holds writing.
func (r *Records) setIntent(name string, i intent) {
	done := i.running == 0 && i.unsettled.IsZero()
	if done {
		if err := r.files.removeIntent(name); err != nil {
			r.log.Warn("Removing the intent to pull an image failed", "image", name, "err", err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.intents[name] = i; done {
		delete(r.intents, name)
	}
}

// claim gives an image that only an intent accounts for a record that admits no pod.
func (r *Records) claim(image *runtimeapi.Image) error {
	if image == nil || !r.intended(image) {
		return nil
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	if _, err := r.files.record(image.Id); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return r.files.writeRecord(image.Id, nil)
}

// grant lets more pods run an image under a name, and reports whether that is stored.
func (r *Records) grant(name string, image *runtimeapi.Image, more Access) bool {
	r.writing.Lock()
	defer r.writing.Unlock()
	before, err := r.files.record(image.Id)
	after := map[string]Access{}
	maps.Copy(after, before)
	if errors.Is(err, fs.ErrNotExist) {
		for _, other := range r.preloadedAs(name, image) {
			after[withoutVersion(other)] = allPods
		}
	}
	key := withoutVersion(name)
	if after[key] = union(after[key], more); reflect.DeepEqual(before, after) {
		err = r.files.touchRecord(image.Id)
	} else {
		err = r.files.writeRecord(image.Id, after)
	}
	if err != nil {
		r.log.Warn("Recording the pull of an image failed", "image", name, "err", err)
	}
	return err == nil
}

// preloadedAs lists the other names under which the node had an image before its first
// recorded pull. Without an entry the record would shut out the pods that use them.
func (r *Records) preloadedAs(pulled string, image *runtimeapi.Image) []string {
	if r.policy.Verify != DefaultVerification {
		return nil
	}
	pulls := append(slices.Collect(maps.Keys(r.intents)), pulled)
	return slices.DeleteFunc(slices.Clone(image.RepoTags), func(tag string) bool {
		return slices.ContainsFunc(pulls, func(name string) bool { return sameRepository(name, tag) })
	})
}

// pruneMargin is how long after a pull the runtime is sure to list what it brought.
const pruneMargin = time.Minute

// prune takes all of the runtime's images, as listed at a time. It settles the intents of
// pulls that were cut off, and removes the records of images that have gone.
func (r *Records) prune(images []*runtimeapi.Image, listed time.Time) error {
	ids := make([]string, len(images))
	for i, image := range images {
		if err := r.claim(image); err != nil {
			return err
		}
		ids[i] = image.Id
	}
	old := listed.Add(-pruneMargin)
	r.writing.Lock()
	defer r.writing.Unlock()
	for name, i := range maps.Clone(r.intents) {
		if i.running == 0 && i.unsettled.Before(old) {
			r.setIntent(name, intent{})
		}
	}
	return r.files.removeRecords(old, ids)
}
