package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/status/outbox"
	"github.com/resizelet/resizelet/store/record"
)

// daemon is one life of the process. It does what the router and the status
// actor do, with events in the place of goroutines.
type daemon struct {
	*world
	allocator *allocator
	records   map[*pod]record.Pod // as they were at start
	routes    map[*pod]*actor
	outboxes  map[*pod]*writer

	api      map[*pod]*v1.Pod
	listed   bool
	watching bool
	watchAt  time.Time // when the last change will have been delivered
}

// after runs do later, unless the daemon has died by then.
func (d *daemon) after(delay time.Duration, do func()) {
	d.world.after(delay, func() {
		if d.daemon == d {
			do()
		}
	})
}

func (w *world) crash() {
	if w.daemon != nil {
		w.kill9()
		w.after(w.upTo(pick(w, 20*time.Millisecond, 2*time.Second)), w.boot)
	}
}

func (w *world) kill9() {
	w.log(nil, "DAEMON is killed")
	w.daemon = nil
}

func (w *world) boot() {
	if w.daemon != nil {
		return
	}
	w.log(nil, "DAEMON starts")
	d := &daemon{world: w, records: map[*pod]record.Pod{}, routes: map[*pod]*actor{}, outboxes: map[*pod]*writer{}, api: map[*pod]*v1.Pod{}}
	w.daemon, d.allocator = d, newAllocator(d)
	for _, p := range w.pods {
		p.forgetUnstoredRequests()
		rec := p.record
		if rec.Spec == nil || rec.Allocation == nil && (rec.Progress == nil || rec.Progress.Termination == nil) {
			if rec != (record.Pod{}) {
				d.records[p] = rec
			}
			continue
		}
		origin := plan.Origin{Desired: describe(rec.Spec, plan.Stored), Progress: rec.Progress}
		if rec.Allocation != nil {
			origin.Request = d.allocator.book.Restore(rec.Spec, *rec.Allocation)
		}
		if w.sabotage == condemnsUnlisted {
			origin.Source = plan.Removed
		}
		d.begin(p, origin)
	}
	for _, p := range w.pods {
		if p.static() {
			d.readFile(p)
		}
	}
	d.allocator.noteHolds()
	d.after(w.delay(w.fault()), d.list)
	d.after(w.latency(), d.relist)
	if w.losesEvents {
		d.relistForever()
	}
}

func describe(pod *v1.Pod, source plan.Source) plan.Desired {
	desired := plan.Desired{Pod: pod, Source: source, SizedVolumes: len(pod.Spec.Volumes) > 0}
	if source != plan.Stored {
		desired.Reported = &pod.Status
	}
	return desired
}

// list reads all pods from the API, and watches from there.
func (d *daemon) list() {
	if d.apiDown || d.now.Before(d.watchAt) {
		d.after(500*time.Millisecond, d.list)
		return
	}
	d.log(nil, "router: lists the API")
	d.watching = true
	for _, p := range d.pods {
		if p.api != nil {
			d.seen(p, p.api)
		} else if last := d.api[p]; last != nil {
			d.gone(p, last)
		}
	}
	if d.listed {
		return
	}
	d.listed = true
	for _, p := range d.pods {
		d.route(p, false)
		if _, stored := d.records[p]; stored && d.routes[p] == nil {
			d.allocator.claim(p, ledger.Request{Stage: ledger.Gone}, nil)
		}
	}
	d.records = nil
	d.after(d.latency(), d.relist)
}

func (d *daemon) seen(p *pod, pod *v1.Pod) {
	d.api[p] = pod
	d.route(p, d.listed && len(pod.Status.ContainerStatuses) == 0)
	d.outbox(p).Seen(pod)
	d.flush(p)
}

func (d *daemon) gone(p *pod, last *v1.Pod) {
	delete(d.api, p)
	d.outbox(p).Seen(nil)
	if a := d.routes[p]; a != nil && !p.static() {
		a.want(describe(last, plan.Removed))
	}
}

func (d *daemon) route(p *pod, fresh bool) {
	switch a, pod := d.routes[p], d.api[p]; {
	case p.static():
		d.routeStatic(p)
	case a != nil && pod != nil:
		a.want(describe(pod, plan.Live))
	case !d.listed:
	case a != nil:
		last := a.desired
		last.Source = plan.Removed
		a.want(last)
	case pod != nil:
		var claim ledger.Request
		if allocated, held, ok := resources.Reported(pod); ok && !final(pod.Status.Phase) {
			claim = ledger.Request{Spec: pod, Grant: &ledger.Grant{Generation: pod.Status.ObservedGeneration, Sizes: allocated}, Actuated: held}
			d.allocator.claim(p, claim, nil)
		}
		d.begin(p, plan.Origin{Desired: describe(pod, plan.Live), Request: claim, Progress: d.records[p].Progress, Fresh: fresh})
	}
}

func (d *daemon) retire(p *pod) {
	d.log(p, "router: the actor retires")
	delete(d.routes, p)
	d.outbox(p).Want(nil, false)
	d.route(p, false)
}

func (d *daemon) hint(p *pod, id string) {
	if a := d.routes[p]; a != nil {
		a.post("hint "+id, func() { a.state.Hint(id) })
	}
}

const relistPeriod = 10 * time.Second

func (d *daemon) relistForever() {
	d.after(relistPeriod, func() {
		d.relist()
		d.relistForever()
	})
}

func (d *daemon) relist() {
	if d.runtimeDown {
		return // it is listed again once it is back
	}
	for _, p := range d.pods {
		if a, alive := d.routes[p], p.alive(); a != nil {
			d.after(d.latency(), func() { a.post("relist", func() { a.state.Relisted(alive) }) })
		}
	}
	d.condemn()
}

// condemn gives an actor to each pod that is in the runtime and not in the API.
func (d *daemon) condemn() {
	for _, p := range d.pods {
		if !d.listed || d.routes[p] != nil || d.api[p] != nil || p.file != nil {
			continue
		}
		if !slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return !s.removed }) {
			p.group = nil // package upkeep sweeps it away
			continue
		}
		orphan := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: p.uid, Name: string(p.uid)}}
		for _, r := range p.live() {
			orphan.Spec.Containers = append(orphan.Spec.Containers, v1.Container{Name: r.Container})
		}
		d.begin(p, plan.Origin{Desired: plan.Desired{Pod: orphan, Source: plan.Removed}})
	}
}

// writer is the status actor's entry for a pod.
type writer struct {
	outbox.Pod
	busy bool
}

func (d *daemon) outbox(p *pod) *writer {
	if d.outboxes[p] == nil {
		d.outboxes[p] = &writer{}
	}
	return d.outboxes[p]
}

// flush begins the write that a pod needs.
func (d *daemon) flush(p *pod) {
	o := d.outbox(p)
	if o.busy {
		return
	}
	write, wait := o.Next(d.now)
	resume := func() {
		o.busy = false
		d.flush(p)
	}
	switch o.busy = write != nil || wait > 0; {
	case write != nil:
		d.send(d, p, *write, func(echo *v1.Pod, err error) {
			o.Ended(*write, echo, err, d.now)
			resume()
		})
	case wait > 0:
		d.after(wait, resume)
	}
}
