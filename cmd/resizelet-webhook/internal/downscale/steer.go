package downscale

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// parallel bounds the calls of one scale-down, to the apiserver or to nodes.
	parallel = 32

	rememberedAttempts = 1024
	attemptMemory      = 5 * time.Second
)

// attempt is what came of holding up a scale-down. If the ReplicaSet's status has
// changed meanwhile, the change conflicts and is brought again. It must not then
// wait for the same slow picker, or a busy ReplicaSet might never be scaled.
type attempt struct {
	// version is the ReplicaSet's. While that stands there has been no conflict.
	version string
	ranking []string
	gaveUp  bool
}

type attemptKey struct {
	set    types.UID
	change scaleDown
	need   int
	names  string
}

// steer marks the victims of a scale-down, as far as it can.
func (h *hook) steer(ctx context.Context, r request) (o outcome) {
	w, err := h.load(ctx, r)
	if o.set = w.set; err != nil || w.set == nil || !w.wantsSteering() && !h.watch.hasMarks(w.set.UID) {
		return o.with(err)
	}
	active, err := h.activePods(ctx, w.set)
	if err != nil {
		return o.with(err)
	}
	p := newPlan(scaleDown{w.set.Name, w.set.Generation + 1, r.to}, r.from, active, time.Now())
	key := attemptKey{w.set.UID, p.change, p.need, strings.Join(w.names, ",")}

	a := attempt{version: w.set.ResourceVersion}
	if known, again := h.attempts.Get(key); again && known.(attempt).version != a.version {
		if a, o.repeated = known.(attempt), true; a.gaveUp {
			return o
		}
	} else {
		a.ranking = h.rank(ctx, w, p, &o)
	}
	victims, _ := take(p.candidates, a.ranking, p.need)
	p.now = time.Now()
	if err = h.mark(ctx, p, victims); err == nil {
		o.victims = namesOf(victims)
	}
	if a.gaveUp = err != nil; !o.repeated || a.gaveUp {
		h.attempts.Add(key, a, attemptMemory)
	}
	return o.with(err)
}

// rank returns the names of the victims: those that were asked for by name, and
// then as many more as are needed from the picker, or else from the probes.
func (h *hook) rank(ctx context.Context, w workload, p plan, o *outcome) []string {
	victims, others := take(p.candidates, w.names, p.need)
	if len(victims) > 0 {
		o.sources = append(o.sources, "name")
	}
	if kept, _ := take(p.protected, w.names, p.need); len(kept) > 0 {
		o.addProblem(fmt.Errorf("%s cannot be removed by name: a deletion cost that a user has set is kept", some(namesOf(kept))))
	}
	n := p.need - len(victims) - p.volunteers
	if n <= 0 || len(others) == 0 || w.picker == "" && !w.probed {
		return namesOf(victims)
	}

	// The rest of the time is for the marks.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, (time.Until(deadline)-h.opts.Settle)*3/4)
	defer cancel()
	var ranking []string
	var err error
	source := "the picker"
	if w.picker != "" {
		ranking, err = h.askPicker(ctx, w.set.Namespace, w.picker, n, others)
	} else {
		source = "cost probes"
		ranking, err = h.nodes.cheapest(ctx, others)
	}
	o.addProblem(err)
	more, _ := take(others, ranking, n)
	if len(more) > 0 {
		o.sources = append(o.sources, source)
	} else if err == nil {
		o.addProblem(fmt.Errorf("%s named none of the candidates", source))
	}
	return namesOf(slices.Concat(victims, more))
}

// mark makes the plan's writes, and waits until the controller has likely seen them.
func (h *hook) mark(ctx context.Context, p plan, victims []*v1.Pod) error {
	writes := p.writes(victims, h.opts.MarkLife)
	written := make([]*v1.Pod, len(writes))
	var writing errgroup.Group
	writing.SetLimit(parallel)
	for i, w := range writes {
		writing.Go(func() (err error) {
			written[i], err = h.write(ctx, w)
			return err
		})
	}
	if err := writing.Wait(); err != nil {
		return err
	}
	// A mark that was there already may be another replica's, and just as new.
	newest, settle := "", time.Duration(0)
	for _, pod := range slices.Concat(victims, written) {
		if newest == "" || before(newest, pod.ResourceVersion) {
			newest = pod.ResourceVersion
		}
		if m, ok := markOf(&pod.ObjectMeta); ok {
			settle = max(settle, time.Until(m.Expires.Add(h.opts.Settle-h.opts.MarkLife)))
		}
	}
	if newest == "" {
		return nil
	}
	if err := h.watch.await(ctx, newest); err != nil {
		return fmt.Errorf("the marks did not show on a watch in time: %w", err)
	}
	if len(writes) > 0 || settle > h.opts.Settle {
		settle = h.opts.Settle
	}
	backoff.Sleep(ctx, settle)
	return nil
}

// write returns the newest version of the pod that it has seen.
func (h *hook) write(ctx context.Context, w write) (*v1.Pod, error) {
	pods, pod := h.core.Pods(w.pod.Namespace), w.pod
	for {
		edit := unmark(&pod.ObjectMeta)
		if w.mark != nil {
			edit = w.mark.edit()
		}
		next, err := edit.Apply(ctx, pods, pod)
		if err == nil {
			return next, nil
		}
		if apierrors.IsConflict(err) {
			next, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
		}
		switch {
		case apierrors.IsNotFound(err):
			return pod, nil
		case err != nil:
			return nil, fmt.Errorf("write the deletion cost of %s: %w", pod.Name, err)
		case next.UID != pod.UID || !isActive(next) || w.mark != nil && hasUsersCost(&next.ObjectMeta):
			return next, nil
		}
		pod = next
	}
}

// before compares two resource versions of pods. One that cannot be read is never reached.
func before(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err != nil || order < 0
}
