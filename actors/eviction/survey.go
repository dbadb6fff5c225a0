package eviction

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/roster"
	"github.com/resizelet/resizelet/actors/stats"
)

// surveyPlan says what disk work to do beside the loop.
type surveyPlan struct {
	pods          []*roster.Pod
	shortOfDisk   bool
	reclaimImages bool
}

// survey is the outcome of that work.
type survey struct {
	storage     map[types.UID]stats.Storage
	shortOfDisk bool // images are reclaimed, and every pod was measured afresh
}

// planSurvey measures only the pods that have limits, unless the disk is short.
func (a *Actor) planSurvey(short []shortage, separateImageFS bool) (plan surveyPlan, needed bool) {
	if a.surveying {
		return plan, false
	}
	if s, found := firstOnDisk(short); found && !a.awaiting(s.Threshold) {
		a.announce(s)
		plan = surveyPlan{pods: a.evictable(hard), shortOfDisk: true}
		plan.reclaimImages = !separateImageFS || s.signal.onImageFS()
		return plan, true
	}
	if a.opts.StorageLimits {
		plan.pods = slices.DeleteFunc(a.evictable(hard), func(pod *roster.Pod) bool { return !hasStorageLimit(pod.Pod) })
	}
	return plan, len(plan.pods) > 0
}

func firstOnDisk(short []shortage) (shortage, bool) {
	if i := slices.IndexFunc(short, func(s shortage) bool { return s.signal.onDisk() }); i >= 0 {
		return short[i], true
	}
	return shortage{}, false
}

// survey runs beside the loop, and reads only the options.
func (a *Actor) survey(ctx context.Context, plan surveyPlan) survey {
	if plan.reclaimImages {
		ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
		defer cancel()
		a.opts.ReclaimImages(ctx)
	}
	// An old figure would miss the very pod that has just filled the disk.
	freshness := stats.Recent
	if plan.shortOfDisk {
		freshness = stats.Fresh
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	found := survey{storage: map[types.UID]stats.Storage{}, shortOfDisk: plan.shortOfDisk}
	for _, pod := range plan.pods {
		found.storage[pod.UID] = a.opts.Stats.Storage(ctx, pod, freshness)
	}
	return found
}

// relieveDisk evicts the pods that are over their own limits. If there are none
// and removing images was not enough, it evicts one for the node.
func (a *Actor) relieveDisk(found survey) {
	short, separateImageFS := a.observe()
	if a.opts.StorageLimits {
		for _, pod := range a.evictable(hard) {
			if message, over := overLimit(pod.Pod, found.storage[pod.UID], separateImageFS); over {
				a.evict(verdict{pod: pod.Pod, message: message, grace: shortestGrace})
			}
		}
	}
	s, stillShort := firstOnDisk(short)
	if !stillShort || !found.shortOfDisk || a.awaiting(s.Threshold) {
		return
	}
	var candidates []candidate
	for _, pod := range a.evictable(s.Threshold) {
		candidates = append(candidates, onDisk(pod.Pod, s.signal, found.storage[pod.UID], separateImageFS))
	}
	a.evictOne(s, candidates)
}
