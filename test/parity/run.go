package parity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

const (
	pollPeriod = 50 * time.Millisecond
	// quietPeriod is for how long a settled pod must stay as it is. No condition can
	// show that an agent does nothing more, and the kubelet lists containers once a second.
	quietPeriod = 2500 * time.Millisecond
)

// run is one scenario under one agent.
type run struct {
	*cluster.Env
	*node
	scenario          scenario
	name, dir         string
	programs          *programs
	steps             []step
	driver            *loopcsi.Driver
	volume            *loopcsi.Volume // if it has a claim
	failedDevice      string
	cured             bool
	sandboxPID        int
	endedWhileBlocked bool
}

// play runs a task. The barrier is for the step that has an outage.
func (n *node) play(e *cluster.Env, todo task, outage *barrier) transcript {
	s := todo.scenario
	r := &run{Env: e, node: n, scenario: s, name: fmt.Sprintf("seed-%d-%d", s.Seed, n.runs.Add(1)), dir: e.TempDir()}
	puppet, err := exec.LookPath("puppet")
	e.Must(err)
	e.Must(os.Link(puppet, filepath.Join(r.dir, "puppet")))
	e.Must(os.WriteFile(filepath.Join(r.dir, "colour"), []byte("blue"), 0o644))
	ctx, hangUp := context.WithCancel(e.Ctx)
	r.programs, err = servePrograms(ctx, s, filepath.Join(r.dir, "socket"), e.NodeIP)
	defer r.remove()
	defer hangUp()
	e.Must(err)

	n.starting <- struct{}{}
	started := sync.OnceFunc(func() { <-n.starting })
	defer started()
	t, reference := transcript{Agent: n.agent, Scenario: s}, todo.reference
	steps := slices.Values(todo.steps)
	if todo.steps == nil {
		steps = newAuthor(s).steps(r.state)
	}
	for next := range steps {
		if err := r.take(next, outage); err != nil {
			t.Entries = append(t.Entries, entry{Step: next, Note: "the step does not apply: " + err.Error()})
			break
		}
		seen := r.observe(t, reference)
		t.Entries = append(t.Entries, seen)
		started()
		if todo.steps == nil && seen.Note != "" {
			break // no step can be drawn for a pod that is stuck
		}
		if reference != nil {
			if c := compare(*reference, t); c.parted {
				break
			} else if len(c.unexplained) > 0 {
				reference = nil // waiting for agreement is of no more use
			}
		}
	}
	return t
}

func (r *run) take(next step, outage *barrier) error {
	if next.Action == actKillSandbox {
		r.sandboxPID = r.findSandbox() // while containerd can be asked
	}
	if next.During != noOutage {
		defer outage.enter()()
	}
	if s := r.state(); !s.ending() {
		r.endedWhileBlocked = s.anyBlocked()
	}
	r.steps = append(r.steps, next)
	return r.perform(next)
}

func (r *run) state() state {
	s := state{scenario: r.scenario, steps: r.steps, endedWhileBlocked: r.endedWhileBlocked, programs: map[string]program{}}
	s.pod, s.job, s.warnings = r.objects.of(r.name)
	if s.pod != nil {
		_, err := os.Stat(scratchDir(s.pod))
		s.hasVolumes = err == nil
	}
	s.volumeUses = r.volumeUses(s.pod)
	_, s.claimPrepared = r.dra.prepared.Load(r.name)
	for _, c := range s.containers() {
		s.programs[c.Name] = r.programs.get(c.Name)
	}
	return s
}

// observe waits until the pod has settled after its last step. With a reference,
// it also gives the agent time to come to agree with that.
func (r *run) observe(sofar transcript, reference *transcript) entry {
	e := entry{Step: r.steps[len(r.steps)-1]}
	if e.Step.Action == actCrashAgain {
		return r.observeBackOff(e)
	}
	patience := cluster.Patience()
	if e.Step.During == nodePressure {
		patience *= evictionBatch / 2 // pods are evicted one at a time
	}
	var last view
	for began, changed := time.Now(), time.Now(); ; time.Sleep(2 * pollPeriod) {
		s := r.state()
		if now := s.view(); !maps.Equal(now, last) {
			last, e.View, changed = now, nil, time.Now()
		}
		quiet := time.Since(changed)
		overdue := quiet > patience || time.Since(began) > 3*patience
		if quiet < quietPeriod && !overdue {
			continue
		}
		if e.View == nil {
			var current bool
			if e.View, current = r.withColumns(s, last); !current && !overdue {
				e.View, changed = nil, time.Now()
				continue
			}
		}
		e.Warnings, e.Note = s.warningCount(), ""
		if err := s.settled(); err != nil {
			e.Note = "not settled: " + err.Error()
		}
		settled := e.Note == ""
		if reference == nil {
			if settled || overdue {
				return e
			}
			continue
		}
		c := compare(*reference, transcript{Entries: append(slices.Clip(sofar.Entries), e)})
		switch {
		case len(c.unexplained) == 0:
			if settled || overdue || c.parted || reference.Entries[len(sofar.Entries)].Note != "" {
				return e
			}
		case settled && awaitsOnlyWarnings(c, e.View): // they queue behind the events of all pods
			if quiet > 3*patience {
				return e
			}
		case overdue, settled && quiet > cluster.Patience()/3:
			return e
		}
	}
}

func awaitsOnlyWarnings(c comparison, v view) bool {
	return !slices.ContainsFunc(c.unexplained, func(at position) bool {
		subject, _ := at.field.split()
		return subject != "warning" || v[at.field] != ""
	})
}

// observeBackOff looks at a pod between a container's exit and its restart. The
// kubelet shows the back-off only at its next sync, which an annotation brings about.
func (r *run) observeBackOff(e entry) entry {
	name := e.Step.Container
	for began := time.Now(); ; time.Sleep(10 * pollPeriod) {
		s := r.state()
		v, current := r.withColumns(s, s.view())
		shown := v.of(name, "state") == "waiting CrashLoopBackOff"
		restarted := s.programs[name].alive() && v.followsJournal(name)
		if (shown || restarted) && current || s.pod == nil || time.Since(began) > cluster.Patience() {
			e.View, e.Warnings = v, s.warningCount()
			return e
		}
		if !shown && !restarted {
			r.Must(r.patch(s.pod, fmt.Sprintf(`{"metadata": {"annotations": {"resizelet.test/sync": "%s"}}}`, time.Since(began))))
		}
	}
}

// withColumns adds what kubectl get pods prints. It also reports whether that is
// of the version which the watch has shown.
func (r *run) withColumns(s state, v view) (_ view, current bool) {
	v = maps.Clone(v)
	if s.pod == nil {
		return v, true
	}
	text, err := r.Admin.CoreV1().RESTClient().Get().Namespace(r.Namespace).Resource("pods").Name(s.pod.Name).
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(r.Ctx)
	if apierrors.IsNotFound(err) {
		return v, false
	}
	r.Must(err)
	var table metav1.Table
	r.Must(json.Unmarshal(text, &table))
	for i, column := range table.ColumnDefinitions {
		if column.Name == "Ready" || column.Name == "Status" {
			v.set("column", column.Name, eitherPullReason.Replace(fmt.Sprint(table.Rows[0].Cells[i])))
		}
	}
	return v, table.ResourceVersion == s.pod.ResourceVersion
}

// remove takes away whatever the scenario has left.
func (r *run) remove() {
	gone := func(err error) {
		if !apierrors.IsNotFound(err) && !errors.Is(err, os.ErrNotExist) {
			r.Must(err)
		}
	}
	r.cure()
	r.mendDevice()
	switch r.scenario.Owner {
	case ownerFile:
		gone(os.Remove(r.manifestFile()))
	case ownerJob:
		gone(r.Admin.BatchV1().Jobs(r.Namespace).Delete(r.Ctx, r.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	}
	if pod := r.state().pod; pod != nil {
		gone(r.Pods.Delete(r.Ctx, pod.Name, *metav1.NewDeleteOptions(0)))
		_, err := r.Pods.Patch(r.Ctx, pod.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
		gone(err)
	}
}
