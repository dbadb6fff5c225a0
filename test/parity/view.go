package parity

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
)

// view is what users see of a pod, and what its programs got, with no times and no IDs.
type view map[field]string

// field is "subject aspect", such as "main restarts" or "condition Ready".
type field string

func fieldOf(subject, aspect string) field { return field(subject + " " + aspect) }

func (f field) split() (subject, aspect string) {
	subject, aspect, _ = strings.Cut(string(f), " ")
	return subject, aspect
}

func (v view) set(subject, aspect string, words ...string) {
	if text := strings.Join(strings.Fields(strings.Join(words, " ")), " "); text != "" {
		v[fieldOf(subject, aspect)] = text
	}
}

func (s state) view() view {
	v := view{}
	for name, p := range s.programs {
		v.set(name, "journal", p.journal...)
		v.set(name, "told", p.told)
		for _, what := range p.blockedIn {
			v.set(name, "blocked", v[fieldOf(name, "blocked")], string(what))
		}
	}
	for _, event := range s.warnings {
		_, name, _ := strings.Cut(strings.TrimSuffix(event.InvolvedObject.FieldPath, "}"), "{")
		if !s.strayProbe(name, event) {
			v.set("warning", event.Reason+" "+cmp.Or(name, "pod"), "seen")
		}
	}
	v.set("job", "result", jobResult(s.job))
	v.set("volume", "uses", s.volumeUses...)
	if s.claimPrepared {
		v.set("claim", "prepared", "true")
	}
	if s.pod == nil {
		return v
	}
	status := s.pod.Status
	v.set("pod", "phase", string(status.Phase))
	v.set("pod", "reason", status.Reason)
	v.set("pod", "hasIP", strconv.FormatBool(status.PodIP != ""))
	if s.removed() {
		v.set("pod", "deletion", "done")
	} else if s.pod.DeletionTimestamp != nil {
		v.set("pod", "deletion", "under way")
	}
	for _, condition := range status.Conditions {
		v.set("condition", string(condition.Type), string(condition.Status), condition.Reason)
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses) {
		v.set(c.Name, "state", describeState(c.State))
		v.set(c.Name, "lastState", describeState(c.LastTerminationState))
		v.set(c.Name, "restarts", strconv.Itoa(int(c.RestartCount)))
		v.set(c.Name, "ready", strconv.FormatBool(c.Ready))
		v.set(c.Name, "started", strconv.FormatBool(c.Started != nil && *c.Started))
		if c.State.Running != nil {
			image, _, _ := strings.Cut(path.Base(c.Image), "-") // the rest names the run
			v.set(c.Name, "image", image)
			v.set(c.Name, "device", string(deviceOf(c).Health))
			if size := c.Resources; size != nil && len(size.Limits) > 0 {
				v.set(c.Name, "size", fmt.Sprintf("cpu=%s memory=%s allocated=%s", size.Requests.Cpu(), size.Limits.Memory(), c.AllocatedResources.Cpu()))
			}
		}
	}
	return v
}

// strayProbe reports whether an exec probe failed without being told to. It does
// so whenever its period happens to end while the container exits or containerd is away.
func (s state) strayProbe(name string, event *v1.Event) bool {
	return event.Reason == "Unhealthy" && strings.HasPrefix(event.Message, "Liveness") && s.scenario.container(name).Handlers[callLiveness].Exec &&
		!s.took(func(past step) bool { return past.Container == name && past.Call == callLiveness })
}

// pullFailed stands for the two reasons between which a failing pull alternates in time.
const pullFailed = "ErrImagePull|ImagePullBackOff"

var eitherPullReason = strings.NewReplacer("ErrImagePull", pullFailed, "ImagePullBackOff", pullFailed)

func describeState(state v1.ContainerState) string {
	switch {
	case state.Running != nil:
		return "running"
	case state.Terminated != nil:
		return fmt.Sprintf("terminated %d %s", state.Terminated.ExitCode, state.Terminated.Reason)
	case state.Waiting != nil:
		return "waiting " + eitherPullReason.Replace(state.Waiting.Reason)
	}
	return ""
}

func jobResult(job *batchv1.Job) string {
	if job == nil {
		return ""
	}
	for _, condition := range job.Status.Conditions {
		if condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed {
			return string(condition.Type) + " " + condition.Reason
		}
	}
	return ""
}
