package sim

import (
	"fmt"
)

// record adds a call to the runtime, a cgroup write or an API write to the run's
// digest, if it has one. It takes no Go name, so a rename leaves the digest as it was.
func (w *world) record(p *pod, what string, detail fmt.Stringer) {
	if w.digest != nil {
		_, _ = fmt.Fprintln(w.digest, w.now.UnixNano(), p.uid, what, detail)
	}
}

// show is what the runtime and the kernel have of the pod, and so what the calls
// before have done.
func (p *pod) show() string {
	text := fmt.Sprint(p.alive())
	if p.group != nil {
		text += fmt.Sprint(p.group.reading)
	}
	for _, r := range p.allRuns() {
		text += fmt.Sprint(r.ID, r.Attempt, r.Image, r.State, r.ExitCode, r.removed, r.signalled, r.record, r.group.reading)
	}
	return text
}
