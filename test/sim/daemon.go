package sim

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/router/routes"
	"github.com/resizelet/resizelet/actors/status/outbox"
	"github.com/resizelet/resizelet/store/record"
)

// daemon is one life of the process. It wires the real cores together, with events
// in the place of goroutines.
type daemon struct {
	*world
	allocator *allocator
	routes    *routes.Table[*actor]
	podCache  podcache.Cache
	outboxes  map[*pod]*writer

	api      map[*pod]*v1.Pod // as the watch last saw them
	watching bool
	watchAt  time.Time // when the last change will have been delivered
	relistAt time.Time // when the runtime's last list will have been; the router makes one at a time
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
	d := &daemon{world: w, outboxes: map[*pod]*writer{}, api: map[*pod]*v1.Pod{}}
	w.daemon, d.allocator = d, newAllocator(d)
	d.routes = routes.New(routes.Options[*actor]{
		Node: w.node, Start: d.startActor, OnSynced: func() { d.after(d.latency(), d.relist) },
		Allocator: d.allocator, Status: d, Mirrors: noMirrors{}, PodCache: &d.podCache, Log: discard,
	})
	records := map[types.UID]record.Pod{}
	for _, p := range w.pods {
		if p.forgetUnstoredRequests(); p.record != (record.Pod{}) {
			records[p.uid] = p.record
		}
	}
	restored := routes.Restore(d.allocator.ledger, records, w.now)
	if w.sabotage == killsUnlisted {
		for i := range restored.Pods {
			restored.Pods[i].Source = plan.Removed
		}
	}
	d.routes.Resume(restored)
	d.allocator.noteReserved()
	d.readFiles()
	d.after(w.delay(w.fault()), d.list)
	d.after(w.latency(), d.relist)
	if w.losesEvents {
		d.relistForever()
	}
}

func (w *world) podByUID(uid types.UID) *pod {
	return w.pods[slices.IndexFunc(w.pods, func(p *pod) bool { return p.uid == uid })]
}

// actor is nil if the pod has none.
func (w *world) actor(p *pod) (a *actor) {
	if w.daemon != nil {
		a, _ = w.daemon.routes.Actor(p.uid)
	}
	return a
}

func (w *world) setNode(node plan.Node) {
	if w.node = node; w.daemon != nil {
		w.daemon.routes.UpdateNode(func(n *plan.Node) { *n = node })
	}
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
	d.routes.Listed()
}

func (d *daemon) seen(p *pod, pod *v1.Pod) {
	d.api[p] = pod
	d.routes.Seen(pod)
}

func (d *daemon) gone(p *pod, last *v1.Pod) {
	delete(d.api, p)
	d.routes.Gone(last)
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
	found, synced := d.listRuntime(), d.routes.Synced()
	if at := d.now.Add(d.latency()); at.After(d.relistAt) {
		d.relistAt = at
	}
	d.after(d.relistAt.Sub(d.now), func() {
		d.routes.Relisted(found)
		if synced {
			d.removeLeftovers(found)
		}
	})
}

func (w *world) listRuntime() routes.RuntimePods {
	var sandboxes []*runtimeapi.PodSandbox
	var running []*runtimeapi.Container
	for _, p := range w.pods {
		labels := map[string]string{kubelettypes.KubernetesPodUIDLabel: string(p.uid), kubelettypes.KubernetesPodNameLabel: string(p.uid)}
		for _, s := range p.sandboxes {
			state := runtimeapi.PodSandboxState_SANDBOX_NOTREADY
			if s.Ready {
				state = runtimeapi.PodSandboxState_SANDBOX_READY
			}
			if !s.removed {
				sandboxes = append(sandboxes, &runtimeapi.PodSandbox{Id: s.ID, Labels: labels, State: state})
			}
		}
		for _, r := range p.allRuns() {
			if r.State == op.Running && !r.Unknown {
				running = append(running, &runtimeapi.Container{Id: r.ID, Labels: labels, Metadata: &runtimeapi.ContainerMetadata{Name: r.Container}})
			}
		}
	}
	return routes.ByPod(sandboxes, running)
}

// removeLeftovers kills the orphans, and stands in for package gc, which removes the
// cgroup of a pod that neither the API nor the runtime has.
func (d *daemon) removeLeftovers(found routes.RuntimePods) {
	d.routes.KillOrphans(found)
	for _, p := range d.pods {
		if d.actor(p) == nil && d.api[p] == nil && p.file == nil && !slices.ContainsFunc(p.sandboxes, func(s *sandbox) bool { return !s.removed }) {
			p.group = nil
		}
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

func (d *daemon) Seen(uid types.UID, seen *v1.Pod) {
	p := d.podByUID(uid)
	d.outbox(p).Seen(seen)
	d.flush(p)
}

func (d *daemon) Forget(uid types.UID) { d.outbox(d.podByUID(uid)).Want(nil, false) }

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
