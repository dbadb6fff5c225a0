package eviction

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// signal is something that a node can run out of. They are declared in the
// order in which they are handled: memory first, since the kernel will not wait.
type signal uint8

const (
	podsMemory signal = iota
	nodeMemory
	processIDs
	nodeFSBytes
	imageFSBytes
	nodeFSInodes
	imageFSInodes
)

// The resources, other than the API's own, that eviction messages name.
const (
	resourceInodes v1.ResourceName = "inodes"
	resourcePIDs   v1.ResourceName = "pids"
)

var signalNames = map[string]signal{
	"allocatableMemory.available": podsMemory,
	"memory.available":            nodeMemory,
	"pid.available":               processIDs,
	"nodefs.available":            nodeFSBytes,
	"imagefs.available":           imageFSBytes,
	"nodefs.inodesFree":           nodeFSInodes,
	"imagefs.inodesFree":          imageFSInodes,
}

func (s signal) String() string {
	for name, named := range signalNames {
		if named == s {
			return name
		}
	}
	return ""
}

// derivedSignals are valid in a configuration and have no effect: containerd
// keeps writable layers with the images, so the imagefs thresholds cover them.
var derivedSignals = []string{"containerfs.available", "containerfs.inodesFree"}

func (s signal) resource() v1.ResourceName {
	switch s {
	case podsMemory, nodeMemory:
		return v1.ResourceMemory
	case processIDs:
		return resourcePIDs
	case nodeFSBytes, imageFSBytes:
		return v1.ResourceEphemeralStorage
	default:
		return resourceInodes
	}
}

func (s signal) onDisk() bool    { return s >= nodeFSBytes }
func (s signal) onImageFS() bool { return s == imageFSBytes || s == imageFSInodes }

// Where images have a filesystem of their own, writable layers are there and a
// pod's other files are not.
func (s signal) holdsLayers(separateImageFS bool) bool   { return !separateImageFS || s.onImageFS() }
func (s signal) holdsPodFiles(separateImageFS bool) bool { return !separateImageFS || !s.onImageFS() }

// amount is a quantity, or a share of a capacity.
type amount struct {
	quantity *resource.Quantity
	percent  float64
}

func (a amount) of(capacity int64) *resource.Quantity {
	if a.quantity != nil {
		q := a.quantity.DeepCopy() // printing a quantity writes to it
		return &q
	}
	return resource.NewQuantity(int64(float64(capacity)*a.percent/100), resource.BinarySI)
}

func parseAmount(text string) (amount, error) {
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		percent, err := strconv.ParseFloat(number, 64)
		if inRange := percent >= 0 && percent <= 100; err != nil || !inRange {
			return amount{}, fmt.Errorf("%q is not a percentage from 0%% to 100%%", text)
		}
		return amount{percent: percent}, nil
	}
	q, err := resource.ParseQuantity(text)
	if err != nil || q.Sign() < 0 {
		return amount{}, fmt.Errorf("%q is neither a quantity such as 500Mi nor a percentage such as 10%%", text)
	}
	return amount{quantity: &q}, nil
}

// Threshold is a level of free memory, disk or process IDs below which the node
// is under pressure.
type Threshold struct {
	signal signal
	floor  amount
	margin amount        // once crossed, it is met until this much more is free
	soft   bool          // victims get time to stop
	after  time.Duration // how long it must be met before a pod is evicted
}

// ParseThresholds reads the settings evictionHard, evictionSoft,
// evictionSoftGracePeriod and evictionMinimumReclaim. A hard memory threshold
// also guards the memory left in the cgroup that holds all pods.
func ParseThresholds(hard, soft, softGrace, minReclaim map[string]string) ([]Threshold, error) {
	floors, errHard := parseBySignal("evictionHard", hard, parseAmount)
	softFloors, errSoft := parseBySignal("evictionSoft", soft, parseAmount)
	graces, errGrace := parseBySignal("evictionSoftGracePeriod", softGrace, parseGrace)
	margins, errMargin := parseBySignal("evictionMinimumReclaim", minReclaim, parseAmount)
	if err := errors.Join(errHard, errSoft, errGrace, errMargin); err != nil {
		return nil, err
	}

	var all []Threshold
	for name, s := range signalNames {
		if floor, set := floors[s]; set && !floor.off() {
			all = append(all, Threshold{signal: s, floor: floor, margin: margins[s]})
			if s == nodeMemory {
				all = append(all, Threshold{signal: podsMemory, floor: floor, margin: margins[s]})
			}
		}
		if floor, set := softFloors[s]; set && !floor.off() {
			after, set := graces[s]
			if !set {
				return nil, fmt.Errorf("evictionSoft: %s needs an entry in evictionSoftGracePeriod", name)
			}
			all = append(all, Threshold{signal: s, floor: floor, margin: margins[s], soft: true, after: after})
		}
	}
	slices.SortStableFunc(all, func(a, b Threshold) int {
		return cmp.Or(falseFirst(a.soft, b.soft), cmp.Compare(a.signal, b.signal))
	})
	return all, nil
}

// off reports the spellings that switch a threshold off.
func (a amount) off() bool { return a.quantity == nil && (a.percent == 0 || a.percent == 100) }

func parseGrace(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration such as 1m30s", text)
	}
	return d, nil
}

func parseBySignal[T any](setting string, entries map[string]string, parse func(string) (T, error)) (map[signal]T, error) {
	parsed := map[signal]T{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		s, known := signalNames[name]
		if !known && !slices.Contains(derivedSignals, name) {
			return nil, fmt.Errorf("%s: unknown signal %q; the signals are %s",
				setting, name, strings.Join(slices.Sorted(maps.Keys(signalNames)), ", "))
		}
		value, err := parse(entries[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", setting, name, err)
		}
		if known {
			parsed[s] = value
		}
	}
	return parsed, nil
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}
