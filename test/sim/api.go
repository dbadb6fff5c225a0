package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/status/outbox"
)

var (
	errAPI  = errors.New("the apiserver does not answer")
	errDisk = errors.New("no space left on device")
)

// add binds a new pod to the node.
func (w *world) add(spec *v1.Pod) *pod {
	p := &pod{uid: types.UID(fmt.Sprint("p", len(w.pods)+1))}
	spec.Name, spec.UID, spec.CreationTimestamp = string(p.uid), p.uid, metav1.NewTime(w.now)
	spec.Status.Phase, p.shape = v1.PodPending, resources.Of(spec)
	w.pods = append(w.pods, p)
	w.log(p, "USER creates %s", lazy(func() string { return showSpec(spec) }))
	spec.Generation, p.specs = 1, []*v1.Pod{spec}
	if p.static() {
		w.setFile(p, spec)
		spec = mirrorOf(spec)
	}
	w.put(p, spec)
	return p
}

// edit makes a new generation of a pod.
func (w *world) edit(p *pod, change func(*v1.Pod)) {
	next := *p.api
	change(&next)
	next.Generation++
	p.specs = append(p.specs, &next)
	w.put(p, &next)
}

func (w *world) resize(p *pod, to resources.Pod) {
	if p.static() {
		return
	}
	w.log(p, "USER resizes, generation %d: %s", p.api.Generation+1, lazy(func() string { return showSizes(to) }))
	w.edit(p, func(pod *v1.Pod) { pod.Spec = to.Onto(pod).Spec })
}

func (w *world) deleteGracefully(p *pod) {
	if p.api.DeletionTimestamp != nil || p.static() {
		return
	}
	w.log(p, "USER deletes")
	p.terminating = true
	w.edit(p, func(pod *v1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(w.now)), pod.Spec.TerminationGracePeriodSeconds
	})
}

func (w *world) deleteByForce(p *pod) {
	w.log(p, "USER deletes by force")
	p.terminating = true
	if p.static() {
		w.setFile(p, nil)
	}
	w.put(p, nil)
}

// put stores a version of the pod, or removes it, and tells the watch.
func (w *world) put(p *pod, version *v1.Pod) {
	if version != nil {
		version.ResourceVersion = strconv.Itoa(w.next())
	}
	last := p.api
	p.api = version
	d := w.daemon
	if d == nil || !d.watching {
		return
	}
	// The watch may lag, but keeps its order.
	d.watchAt = w.now.Add(max(w.delay(w.fault()), d.watchAt.Sub(w.now)))
	d.after(d.watchAt.Sub(w.now), func() {
		if version == nil {
			d.gone(p, last)
		} else {
			d.seen(p, version)
		}
	})
}

// send makes one of the node's writes.
func (w *world) send(d *daemon, p *pod, write outbox.Write, done func(*v1.Pod, error)) {
	w.record(p, "api", write.Status)
	f := w.fault()
	switch {
	case w.apiDown || f == fails:
		d.after(w.latency(), func() { done(nil, errAPI) })
	case f == timesOut:
		d.after(callTimeout, func() { done(nil, errAPI) })
	case f == landsLate:
		// The apiserver gives up on a request whose client has left, but what it
		// has sent to etcd still lands if the pod has not changed meanwhile.
		d.after(callTimeout, func() {
			version := p.api
			d.after(w.latency()+pick(w, 0, 100*time.Millisecond), func() {
				if p.api == version || w.sabotage == reordersStatus {
					_, _ = w.apply(p, write)
				}
			})
			done(nil, errAPI)
		})
	default:
		d.after(w.delay(f), func() {
			echo, err := w.apply(p, write)
			if f == appliesFails {
				echo, err = nil, errAPI
			}
			d.after(w.latency(), func() { done(echo, err) })
		})
	}
}

func (w *world) apply(p *pod, write outbox.Write) (*v1.Pod, error) {
	if p.api == nil {
		return nil, apierrors.NewNotFound(v1.Resource("pods"), string(p.uid))
	}
	if write.Status == nil {
		w.log(p, "api: the node removes the pod")
		w.checkRemoval(p)
		w.put(p, nil)
		return nil, nil
	}
	w.log(p, "api: %s", lazy(func() string { return showStatus(write.Status) }))
	w.checkWrite(p, write.Status)
	next := *p.api
	next.Status = *write.Status
	next.Status.AllocatedResources, next.Status.Resources = nil, nil // as in 1.34
	w.put(p, &next)
	return &next, nil
}

// falsifyStatus is another writer who puts false sizes into the pod's status.
func (w *world) falsifyStatus(p *pod) {
	if len(p.api.Status.ContainerStatuses) == 0 || p.record.Allocation == nil {
		return // they would be believed of a pod that has no record
	}
	w.log(p, "USER scribbles on the status")
	next := *p.api
	next.Status.ContainerStatuses = slices.Clone(next.Status.ContainerStatuses)
	s := &next.Status.ContainerStatuses[0]
	s.Resources = new(resources.Size{{Request: resources.Exactly(7)}, {Limit: resources.Exactly(7)}}.Onto(v1.ResourceRequirements{}))
	s.AllocatedResources = s.Resources.Requests
	w.put(p, &next)
}

// echoOldSpec is an apiserver that lags: it shows an old spec for a moment.
func (w *world) echoOldSpec(p *pod) {
	d := w.daemon
	if w.actor(p) == nil || p.static() || d.api[p] == nil {
		return
	}
	stale, old := *d.api[p], pick(w, p.specs...)
	if judged := p.record.Allocation; judged == nil || old.Generation >= judged.Generation {
		return
	}
	w.log(p, "api: shows generation %d again", old.Generation)
	stale.Spec, stale.Generation = old.Spec, old.Generation
	if w.sabotage == believesOldSpecs {
		stale.Generation = d.api[p].Generation + 1
	}
	d.routes.Seen(&stale)
	w.put(p, new(*p.api))
}
