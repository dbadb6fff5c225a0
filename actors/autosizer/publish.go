package autosizer

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// usageRefresh is the least time between two writes that have only new usage.
	usageRefresh = time.Minute
	// A climb takes two writes for each step.
	writeRate, writeBurst = 5, 20
	writeTimeout          = 10 * time.Second
)

var retries = backoff.Exponential{First: 50 * time.Millisecond, Max: 5 * time.Second}

// publisher keeps one pod's condition current, with one write in flight. It does not go
// through the status actor, whose batching and queue a need cannot wait for.
type publisher struct {
	opts    *Options
	log     *slog.Logger
	results chan result
	limiter *rate.Limiter

	// pod is the newest copy that the API is known to have had, and published its report.
	pod       *v1.Pod
	message   string
	published autosizeapi.Report

	writing            bool
	failures           int
	writtenAt, retryAt time.Time
}

type result struct {
	echo *v1.Pod
	err  error
}

func newPublisher(opts *Options, log *slog.Logger) publisher {
	return publisher{opts: opts, log: log, results: make(chan result, 1), limiter: rate.NewLimiter(writeRate, writeBurst)}
}

// seen takes a copy from the watch or from a write, and reports whether its condition is new.
func (p *publisher) seen(pod *v1.Pod) bool {
	if p.pod != nil {
		if order, err := resourceversion.CompareResourceVersion(pod.ResourceVersion, p.pod.ResourceVersion); err == nil && order < 0 {
			return false
		}
	}
	before := p.message
	p.pod, p.message = pod, ""
	if c := conditionOf(pod); c != nil {
		p.message = c.Message
	}
	if p.message != before {
		p.published, _ = autosizeapi.ReportOf(&pod.Status) // one that cannot be read is written anew
	}
	return p.message != before
}

// publish begins a write if one is due. If it has to wait, it returns for how long. A
// report without containers removes the condition.
func (p *publisher) publish(ctx context.Context, now time.Time, report autosizeapi.Report, refresh time.Duration) (wait time.Duration) {
	change := policy.Compare(p.published, report)
	if len(report.Containers) == 0 && conditionOf(p.pod) != nil {
		change = policy.Pressing
	}
	switch {
	case p.writing || change == policy.Unchanged:
		return 0
	case change == policy.UsageChanged && (now.Sub(p.writtenAt) < refresh || !p.opts.Spare()):
		return 0 // a later sample will do
	case now.Before(p.retryAt):
		return p.retryAt.Sub(now)
	case !p.limiter.AllowN(now, 1):
		return time.Second / writeRate
	}
	p.writing, p.writtenAt = true, now
	p.opts.Metrics.Published(p.published, report)
	pod, patch := p.pod, p.patch(now, report)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		options := metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore}
		echo, err := p.opts.Pods.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, options, "status")
		p.results <- result{echo, err}
	}()
	return 0
}

func (p *publisher) ended(r result, now time.Time) {
	if p.writing = false; r.err == nil {
		p.failures = 0
		p.seen(r.echo)
		return
	}
	if p.failures++; p.failures == 3 { // a pod that has just gone fails one or two
		p.log.Warn("Publishing a pod's need for a size failed; retrying", "err", r.err)
	}
	p.writtenAt, p.retryAt = time.Time{}, now.Add(retries.Delay(p.failures))
}

// patch sets the one condition. The UID keeps it from landing on a namesake.
func (p *publisher) patch(now time.Time, report autosizeapi.Report) []byte {
	type condition struct {
		v1.PodCondition
		Directive string `json:"$patch,omitempty"`
	}
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"`
		} `json:"metadata"`
		Status struct {
			Conditions [1]condition `json:"conditions"`
		} `json:"status"`
	}
	c := condition{PodCondition: report.Condition()}
	c.LastTransitionTime = metav1.NewTime(now)
	if was := conditionOf(p.pod); was != nil && was.Status == c.Status {
		c.LastTransitionTime = was.LastTransitionTime
	}
	if len(report.Containers) == 0 {
		c.Directive = "delete"
	}
	patch.Metadata.UID, patch.Status.Conditions[0] = p.pod.UID, c
	text, _ := json.Marshal(patch) // these types always encode
	return text
}
