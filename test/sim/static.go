package sim

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/source/static"
)

func (p *pod) static() bool { return podutil.IsStatic(p.spec()) }

// setFile writes or removes a static pod's manifest, which the daemon reads with
// or without the API.
func (w *world) setFile(p *pod, manifest *v1.Pod) {
	if p.file = manifest; w.daemon != nil {
		w.daemon.readFiles()
	}
}

func (d *daemon) readFiles() {
	d.after(d.latency(), func() {
		var files []*v1.Pod
		for _, p := range d.pods {
			if p.file != nil {
				files = append(files, p.file)
			}
		}
		d.routes.SetStatic(files)
	})
}

func mirrorOf(manifest *v1.Pod) *v1.Pod {
	mirror := manifest.DeepCopy()
	mirror.UID, mirror.Annotations[v1.MirrorPodAnnotationKey] = "mirror-of-"+manifest.UID, string(manifest.UID)
	return mirror
}

// noMirrors has nothing to do: a story adds and removes a mirror pod with its manifest.
type noMirrors struct{}

func (noMirrors) SetStatic(static.Pods) {}
func (noMirrors) Seen(*v1.Pod)          {}
func (noMirrors) Gone(types.UID)        {}

// lacksAdmission lets a static pod wait only while the pods that it cannot preempt
// leave it no room, and its status names what is short.
func (w *world) lacksAdmission(p *pod) string {
	ledger, want := w.daemon.allocator.ledger, p.shape.Total().Requests()
	firm := want
	for _, other := range w.pods {
		if critical(other.spec()) {
			firm = firm.Plus(ledger.Reserved(other.uid))
		}
	}
	_, held := ledger.Totals()
	short := slices.IndexFunc(resources.All[:], func(r resources.Resource) bool { return want[r] > 0 && held[r]+want[r] > w.allocatable[r] })
	if !p.static() || firm.Within(w.allocatable) || short < 0 || p.api.Status.Reason != "OutOf"+string(resources.All[short].Name()) {
		return "it is neither admitted nor refused"
	}
	return ""
}
