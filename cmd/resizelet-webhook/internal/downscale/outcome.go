package downscale

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// outcome is what there is to report of one scale-down.
type outcome struct {
	set      *appsv1.ReplicaSet // nil if it was not read
	victims  []string
	sources  []string
	problems []string
	// repeated means that the same scale-down has just been reported.
	repeated bool
}

func (o *outcome) addProblem(err error) {
	if err != nil {
		o.problems = append(o.problems, printable(fmt.Sprintf("%.600s", err)))
	}
}

func (o *outcome) with(err error) outcome {
	o.addProblem(err)
	return *o
}

func (o *outcome) warnings() []string {
	switch why := strings.Join(o.problems, "; "); {
	case why == "":
		return nil
	case len(o.victims) == 0:
		return []string{"Pods are removed in the default order: " + why}
	default:
		return []string{"Not every pod could be ranked: " + why}
	}
}

// printable keeps what others wrote from acting on a terminal or a header.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// some lists the first few names.
func some(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

func (h *hook) report(r request, o outcome, delay time.Duration) {
	about := &v1.ObjectReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Namespace: r.old.Namespace, Name: r.old.Name, UID: r.old.UID}
	set := &r.old
	if o.set != nil {
		set = &o.set.ObjectMeta
	}
	if owner := deploymentOf(set); owner != nil {
		about.Kind, about.Name, about.UID = owner.Kind, owner.Name, owner.UID
	}
	change := fmt.Sprintf("Scaling %s from %d to %d. ", r.old.Name, r.from, r.to)
	result, reason := "untouched", "DownscaleDefaultOrder"
	if len(o.victims) > 0 {
		result, reason = "steered", "DownscalePartlySteered"
		if !o.repeated {
			h.events.Eventf(about, v1.EventTypeNormal, "DownscaleSteered", "%sChose %s, by %s", change, some(o.victims), strings.Join(o.sources, " and "))
		}
	}
	for _, warning := range o.warnings() {
		if result = "failed"; len(o.victims) > 0 {
			result = "partial"
		}
		h.events.Event(about, v1.EventTypeWarning, reason, change+warning)
		h.log.Warn("Cannot fully steer a scale-down", "replicaSet", r.old.Namespace+"/"+r.old.Name, "why", warning)
	}
	if o.repeated {
		result = "repeated"
	}
	h.delays.WithLabelValues(result).Observe(delay.Seconds())
}

// events are sent in the background, so none holds up a scale-down.
type events struct {
	record.EventRecorder
	broadcaster record.EventBroadcaster
}

func newEvents() *events {
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		// Each reason has its own allowance, so that successes cannot hide a failure.
		QPS: 1.0 / 10, SpamKeyFunc: func(e *v1.Event) string { return string(e.InvolvedObject.UID) + e.Reason },
	}))
	return &events{broadcaster.NewRecorder(runtime.NewScheme(), v1.EventSource{Component: "resizelet-downscale"}), broadcaster}
}

func (e *events) start(client coreclient.EventsGetter) (stop func()) {
	e.broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: client.Events("")})
	return e.broadcaster.Shutdown
}
