package csi

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// job does to the fake disk what the real one does to the real: the record, the call,
// the removal. Time passes between them, so the daemon can die at each point.
type job struct {
	*daemon
	plan.Step
	volume *volume
	mount  *mount // nil for Unstage
}

func (d *daemon) begin(step plan.Step) {
	j := &job{daemon: d, Step: step}
	for _, v := range d.volumes {
		if i := slices.IndexFunc(v.mounts, func(m *mount) bool { return m.Key == step.Key }); i >= 0 {
			j.volume, j.mount = v, v.mounts[i]
		} else if v.id == step.Volume {
			j.volume = v
		}
	}
	d.later(d.latency(), j.run)
}

func (j *job) run() {
	switch {
	case j.Volume == plan.VolumeID{}: // unmounted without its driver
		j.mount.published, j.mount.record = false, none
		j.end(plan.Succeeded)
	case j.api.down && j.Kind <= plan.Expand:
		j.end(plan.Unchanged)
	case j.Kind == plan.Expand && j.volume.size == j.volume.claimed:
		j.end(plan.Succeeded)
	default:
		switch j.Kind {
		case plan.Stage:
			j.volume.record = &j.Staging
		case plan.Publish:
			j.mount.record, j.mount.recorded = intact, j.Staging
		default:
		}
		j.later(j.latency(), j.call)
	}
}

func (j *job) call() {
	if j.sabotage == sharesOneWorker && len(j.calls) > 0 {
		j.later(10*time.Second, j.call)
		return
	}
	j.calls[j.volume]++
	j.require(j.calls[j.volume] == 1, oneCall, "%s of %s overlaps another call", j.Kind, j.volume)
	waiting := true
	answered := func(a answer) {
		if !waiting || j.world.daemon != j.daemon {
			return
		}
		waiting = false
		delete(j.calls, j.volume)
		if j.sabotage != answersEarly {
			j.later(j.latency(), func() { j.end(j.conclude(a)) })
		}
	}
	if j.sabotage == answersEarly {
		j.end(plan.Succeeded)
	}
	j.world.call(j.volume, &call{j.Step, j.mount, answered})
	j.later(callTimeout, func() { answered(uncertain) })
}

func (j *job) conclude(a answer) plan.Result {
	switch setsUp := j.Kind <= plan.Publish; {
	case j.Kind >= plan.Unpublish && a == ok && j.clean():
		return plan.Succeeded
	case j.Kind >= plan.Unpublish:
		return plan.Unknown
	case a == ok:
		return plan.Succeeded
	case !setsUp:
		return plan.Unchanged
	case !j.Repeat && (a == refused || j.sabotage == trustsTimeouts) && j.clean():
		return plan.Unchanged
	}
	return plan.Unknown
}

// clean removes the record, unless something is mounted.
func (j *job) clean() bool {
	if j.Kind == plan.Stage || j.Kind == plan.Unstage {
		if !j.volume.staged {
			j.volume.record = nil
		}
		return !j.volume.staged
	}
	if !j.mount.published {
		j.mount.record = none
	}
	return !j.mount.published
}

func (j *job) end(result plan.Result) {
	o := plan.Outcome{Step: j.Step, Result: result}
	if result != plan.Succeeded {
		o.Failure = "it failed"
	}
	j.log("%s: %s %s: %s", j.volume, j.Kind, j.Key.Pod, [...]string{"succeeded", "failed", "is uncertain"}[result])
	j.post("outcome "+j.Volume.Driver+"/"+j.Volume.Handle, func() { j.state.Done(o, j.now) })
}
