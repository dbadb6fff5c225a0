package sim

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
)

func (p *pod) static() bool { return podutil.IsStatic(p.spec()) }

// setFile writes or removes a static pod's manifest, which the daemon reads with
// or without the API.
func (w *world) setFile(p *pod, manifest *v1.Pod) {
	if p.file = manifest; w.daemon != nil {
		w.daemon.readFile(p)
	}
}

func (d *daemon) readFile(p *pod) { d.after(d.latency(), func() { d.routeStatic(p) }) }

// routeStatic takes the spec from the manifest, and only the status from the mirror.
func (d *daemon) routeStatic(p *pod) {
	a := d.routes[p]
	if p.file == nil {
		if a != nil {
			last := a.desired
			last.Source = plan.Removed
			a.want(last)
		}
		return
	}
	desired := describe(p.file, plan.Live)
	if desired.Reported = nil; d.api[p] != nil {
		desired.Reported = &d.api[p].Status
	}
	if a != nil {
		a.want(desired)
	} else {
		d.begin(p, plan.Origin{Desired: desired, Progress: d.records[p].Progress})
	}
}

// lacksAdmission lets a static pod wait only while the pods that it cannot displace
// leave it no room, and its status names what is short.
func (w *world) lacksAdmission(p *pod) string {
	book, want := w.daemon.allocator.book, p.shape.Total().Requests()
	firm := want
	for _, other := range w.pods {
		if critical(other.spec()) {
			firm = firm.Plus(book.Reserved(other.uid))
		}
	}
	_, held := book.Totals()
	short := slices.IndexFunc(resources.All[:], func(r resources.Resource) bool { return want[r] > 0 && held[r]+want[r] > w.allocatable[r] })
	if !p.static() || firm.Within(w.allocatable) || short < 0 || p.api.Status.Reason != "OutOf"+string(resources.All[short].Name()) {
		return "it is neither admitted nor refused"
	}
	return ""
}
