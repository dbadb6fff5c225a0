package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// explainer puts into words where one pod's resize stands. It is pure.
type explainer struct {
	pod        *podcache.Pod
	node       report.Node
	queue      []report.Waiting
	neighbours []*podcache.Pod
	now        time.Time

	sentences []string
}

func (a *explainer) say(format string, args ...any) {
	a.sentences = append(a.sentences, fmt.Sprintf(format, args...))
}

func (a *explainer) since(t time.Time) string { return report.Age(a.now.Sub(t)) }

func (a *explainer) explain() []string {
	z := &a.pod.Sizing
	switch z.State {
	case report.Ended:
		a.say("The pod has ended (%s), so it holds no room and is not resized.", cmp.Or(a.pod.Status.Reason, string(a.pod.Status.Phase)))
	case report.NotAdmitted, "":
		a.unadmitted()
	case report.Settled:
		a.say("No resize is under way: generation %d is granted and in force, and the pod holds %s.", a.pod.Generation, amountOf(z.Reserved))
		a.tasks()
	default:
		if z.Waiting != nil {
			a.waiting(z.Waiting)
		}
		if z.Active != nil {
			a.applying(z.Active)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.pod.Containers)) {
		a.oomKills(name, a.pod.Containers[name].OOMKills)
	}
	if z.BusyCPUs != "" {
		a.say("It waits for the containers of other pods to leave CPUs %s. `resizectl pods` shows a pod whose runtime calls fail.", z.BusyCPUs)
	}
	if len(z.Unsupported) > 0 {
		a.say("This node does not support %s, so it starts none of the pod's containers. Run the pod on a node with the kubelet.", strings.Join(z.Unsupported, ", "))
	}
	if api := a.node.API; !api.OK {
		a.say("The apiserver cannot be reached (%s). Until it can, no newer patch arrives and the pod's status there may be out of date.", api.Error)
	}
	return a.sentences
}

func (a *explainer) oomKills(container string, kills record.OOMKills) {
	if kills.Count == 0 {
		return
	}
	count, effect := "an OOM kill. It", "was of a child process"
	if kills.Count > 1 {
		count = fmt.Sprintf("%d OOM kills. The last", kills.Count)
	}
	if kills.Last.Fatal {
		effect = "ended the container"
	}
	a.say("Container %q has had %s was %s ago, and %s. %s", container, count, a.since(kills.Last.At), effect, report.OOMKill(kills.Last).Circumstances())
}

func (a *explainer) unadmitted() {
	z := &a.pod.Sizing
	a.say("The pod has not been admitted. It will be judged at its newest size, which requests %s; the node has %s free.", amountOf(z.Desired.Requests()), a.free())
	if z.Decision != "" {
		a.say("%s.", z.Decision)
	}
}

func (a *explainer) free() report.Resources {
	return report.Resources{MilliCPU: max(a.node.Free.MilliCPU, 0), Memory: max(a.node.Free.Memory, 0)}
}

func (a *explainer) waiting(asked *record.Resize) {
	z := &a.pod.Sizing
	subject := fmt.Sprintf("Generation %d (%s)", asked.Generation, changes(asked))
	at := slices.IndexFunc(a.queue, func(w report.Waiting) bool { return w.UID == string(a.pod.UID) })
	switch {
	case z.State == report.Unstored:
		a.say("%s fits, but nothing is granted before it is on disk. %s.", subject, z.Decision)
		a.say("It goes ahead by itself once the store can be written.")
	case at < 0:
		a.say("%s has been with the allocator for %s, whose answer takes one write to the store.", subject, a.since(asked.Seen))
	case a.queue[at].Lacks == (report.Resources{}) && a.pod.DeletionTimestamp == nil:
		a.say("%s is %s, though its requests fit the node. %s.", subject, a.queue[at].State, z.Decision)
	case a.queue[at].State == report.Infeasible:
		a.say("%s is Infeasible: the pod would request %s, and the whole node has %s.", subject, a.queue[at].Wants, a.node.Allocatable)
		a.say("The pod keeps its present size. Ask for less, reserve less of the node, or move the pod to a larger one.")
	case a.pod.DeletionTimestamp != nil:
		a.say("%s is Deferred, and stays so: a pod that is terminating is granted no more than it has.", subject)
	default:
		a.deferred(subject, at)
	}
}

func (a *explainer) deferred(subject string, at int) {
	w := a.queue[at]
	a.say("%s has been Deferred for %s: the pod would request %s, and the node is %s short.", subject, a.since(w.Since), w.Wants, w.Lacks)
	if at > 0 {
		a.say("It is number %d of %d in the queue. Those ahead get the first chance at freed room, but one that does not fit holds nobody up.", at+1, len(a.queue))
	}
	fits := report.Resources{MilliCPU: w.Wants.MilliCPU - w.Lacks.MilliCPU, Memory: w.Wants.Memory - w.Lacks.Memory}
	a.say("It goes ahead by itself once other pods give up %s, by shrinking or ending. A request of at most %s would be granted now.", w.Lacks, fits)
	for r, lacks := range (resources.Requests{resources.CPU: w.Lacks.MilliCPU, resources.Memory: w.Lacks.Memory}) {
		if lacks > 0 {
			a.largestUsers(resources.Resource(r))
		}
	}
}

// largestUsers names the neighbours that have most of a resource.
func (a *explainer) largestUsers(r resources.Resource) {
	const few = 3
	only := func(n int64) report.Resources {
		var amount resources.Requests
		amount[r] = n
		return amountOf(amount)
	}
	others := slices.DeleteFunc(slices.Clone(a.neighbours), func(p *podcache.Pod) bool { return p.UID == a.pod.UID || p.Sizing.Reserved[r] == 0 })
	slices.SortStableFunc(others, func(p, q *podcache.Pod) int { return cmp.Compare(q.Sizing.Reserved[r], p.Sizing.Reserved[r]) })
	var named []string
	for _, p := range others[:min(few, len(others))] {
		text := fmt.Sprintf("%s holds %s", nameOf(p.Pod), only(p.Sizing.Reserved[r]))
		if leaving := p.Sizing.Reserved[r] - p.Sizing.Allocated[r].Request.Value(); p.Phase > lifecycle.Admitted && p.Phase < lifecycle.Released {
			text += " and is stopping"
		} else if leaving > 0 {
			text += fmt.Sprintf(" and gives back %s once its shrink is in force", only(leaving))
		}
		named = append(named, text)
	}
	if named != nil {
		a.say("Of the other pods, %s.", strings.Join(named, "; "))
	}
}

func (a *explainer) applying(active *record.Resize) {
	z := &a.pod.Sizing
	a.say("Generation %d (%s) was granted %s ago, and is not yet in force.", active.Generation, changes(active), a.since(cmp.Or(active.Granted, active.Seen)))
	if paused := a.node.PausedSince; !paused.IsZero() {
		a.say("Resizes on this node have been paused for %s. It goes on after `resizectl resume`.", a.since(paused))
	}
	for _, h := range z.BlockedShrinks {
		a.blocked(h)
	}
	a.tasks()
	if runtime := a.node.Runtime; !runtime.OK {
		a.say("The container runtime does not answer (%s). The resize ends by itself once it does.", runtime.Error)
	}
}

func (a *explainer) tasks() {
	z := &a.pod.Sizing
	for _, task := range z.Tasks {
		switch what := fmt.Sprintf(doing[task.Kind], owner(task.Container)); {
		case task.Failure != "":
			a.say("For %s it has failed in %s, and keeps trying: %s.", a.since(task.Since), what, task.Failure)
		case task.Kind != podcache.SamplingMemory || len(z.BlockedShrinks) == 0:
			a.say("For %s it has been %s.", a.since(task.Since), what)
		}
	}
}

func (a *explainer) blocked(h podcache.BlockedShrink) {
	stays, limit := "The memory limit of "+owner(h.Container)+" stays as it is", report.Memory(h.Limit)
	switch h.Cause {
	case podcache.Bursts:
		a.say("%s: its usage comes in bursts that do not fit the new limit of %s.", stays, limit)
		a.say("The shrink completes by itself after a quiet time, which grows with each burst. A patch back to the old limit ends the wait too.")
	case podcache.NoStatistics:
		a.say("%s: it has no cgroup on this host and the runtime reports no memory usage, so the new limit of %s might kill it.", stays, limit)
		a.say("The shrink completes by itself once the runtime reports usage that fits, or when the container restarts.")
	case podcache.OverLimit, podcache.NoHeadroom:
		headroom := resources.Headroom(h.Limit)
		a.say("%s: %s is in use that cannot be reclaimed, and the new limit is %s.", stays, report.Memory(h.Usage), limit)
		a.say("The shrink completes by itself once the program frees %s, which leaves %s of headroom. A patch with a higher limit ends the wait too.",
			report.Memory(max(h.Usage+headroom-h.Limit, 1)), report.Memory(headroom))
	}
}

var doing = map[podcache.TaskKind]string{
	podcache.Storing:           "storing the progress of %s",
	podcache.Writing:           "writing the cgroup of %s",
	podcache.Updating:          "waiting for the runtime to record the size of %s",
	podcache.SamplingMemory:    "watching the memory of %s for peaks above the new limit",
	podcache.StoppingContainer: "waiting for %s to stop, within its grace period",
	podcache.Pulling:           "fetching the image of %s",
	podcache.Starting:          "starting %s",
	podcache.Volumes:           "updating the volumes of %s",
	podcache.RunningHook:       "running the resize hook of %s",
	podcache.CheckingStart:     "checking that %s could start again",
	podcache.Draining:          "waiting for Services to stop sending requests to %s",
}

func owner(container string) string {
	if container == "" {
		return "the pod"
	}
	return fmt.Sprintf("container %q", container)
}

func changes(z *record.Resize) string {
	var all []string
	for _, c := range report.Changes(z.From, z.To) {
		all = append(all, c.String())
	}
	if all == nil {
		return "its allocated size"
	}
	return strings.Join(all, ", ")
}

func timelines(z *podcache.Sizing) []report.Timeline {
	all := make([]report.Timeline, 0, len(z.History)+2)
	for _, past := range z.History {
		all = append(all, report.TimelineOf(past))
	}
	for _, open := range []*record.Resize{z.Active, z.Waiting} {
		if open != nil {
			all = append(all, report.TimelineOf(*open))
		}
	}
	return all
}

func (s snapshot) explain(pod *podcache.Pod, described report.Pod, node report.Node) report.Explanation {
	a := explainer{pod: pod, node: node, queue: s.queue(), neighbours: s.pods, now: time.Now()}
	return report.Explanation{Pod: described, Sentences: append(a.explain(), s.explainVolumes(pod, a.now)...), Resizes: timelines(&pod.Sizing)}
}
