package resize

import (
	"fmt"
	"slices"
	"time"
)

// The annotations with which a pod steers the lowering of its memory limits. Each
// holds a duration such as "30s".
const (
	// WatchAnnotation replaces the node's ShrinkWatch.
	WatchAnnotation = "resizelet.io/shrink-watch"
	// PatienceAnnotation is how long a blocked shrink shows no Error, whatever blocks it.
	PatienceAnnotation = "resizelet.io/shrink-patience"
)

// annotation reads one of the pod's durations. The fallback stands for one that is
// absent or not valid.
func (p *Pod) annotation(key string, fallback time.Duration) (_ time.Duration, valid bool) {
	text, ok := p.in.Spec.Annotations[key]
	if !ok {
		return fallback, true
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 && d <= 24*time.Hour {
		return d, true
	}
	return fallback, false
}

// warnOfAnnotation tells the pod's owner, once, of a value that is not valid.
func (p *Pod) warnOfAnnotation(key string, fallback time.Duration) {
	if _, valid := p.annotation(key, fallback); valid {
		return
	}
	message := fmt.Sprintf("The annotation %s is %.40q. It must be a duration from 0s to 24h, such as 30s; %s is used", key, p.in.Spec.Annotations[key], fallback)
	if !slices.Contains(p.progress.warnings, message) {
		p.progress.warnings = append(p.progress.warnings, message)
		p.ops.Warn("", "InvalidAnnotation", message)
	}
}
