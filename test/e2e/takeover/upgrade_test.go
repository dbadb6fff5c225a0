package takeover_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

const clockSlack = 2 * time.Second

func TestLongAnUpgradeFromTheLastReleaseLosesNothing(t *testing.T) {
	cluster.Long(t)
	t.Run("after a stop", func(t *testing.T) { upgrade(newRig(t), (*cluster.Env).StopAgent) })
	t.Run("after kill -9", func(t *testing.T) { upgrade(newRig(t), (*cluster.Env).KillAgent) })
}

// hog uses 100Mi until /held/file is removed. Its startup probe passes only once.
func hog() *v1.Pod {
	c := cluster.Container("main", "dd if=/dev/zero of=/held/file bs=1M count=100; echo 7 >/held/cost; httpd -p 8080 -h /held; touch /held/full; "+cluster.Idle,
		"cpu=10m: memory=256Mi:256Mi")
	c.VolumeMounts = []v1.VolumeMount{{Name: "held", MountPath: "/held"}}
	c.StartupProbe = &v1.Probe{PeriodSeconds: 1, TimeoutSeconds: 60, FailureThreshold: 180, ProbeHandler: v1.ProbeHandler{
		Exec: &v1.ExecAction{Command: []string{"rm", "/held/full"}},
	}}
	pod := cluster.Pod("hog", c)
	pod.Annotations = map[string]string{"resizelet.io/shrink-watch": "200ms", costapi.Probe: "{httpGet: {port: 8080, path: /cost}, timeoutSeconds: 30}"}
	pod.Spec.Volumes = []v1.Volume{{Name: "held", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}}}
	return pod
}

// sameAccount compares two daemons' explanations. The times of a resize that is under way
// come from the pod's conditions, which have whole seconds and none of its stages.
var sameAccount = cmp.Options{
	cmpopts.IgnoreFields(report.Explanation{}, "Sentences"), cmpopts.IgnoreTypes(&report.Usage{}),
	cmp.Comparer(func(before, after time.Time) bool { return before.Sub(after).Abs() < clockSlack }),
	cmp.Transformer("UnderWay", func(z report.Timeline) timeline {
		if z.Result == "" {
			z.Stages = nil
		}
		return timeline(z)
	}),
}

type timeline report.Timeline

// upgrade has a resize wait for the memory that a held shrink has yet to give up.
func upgrade(r rig, leave func(*cluster.Env)) {
	admin := client.New(client.DefaultSocket)
	static := r.writeStatic("static", cluster.Idle)
	r.start(tools.LastRelease)
	r.Apply(webObjects)
	web, hog := r.Create(web()), r.Create(hog())
	waiter := r.Run(cluster.Pod("waiter", cluster.Container("main", cluster.Idle, "memory=16Mi:")))
	// Only the store has the size that is in force of a pod whose spec asks for too much.
	greedy := r.Run(cluster.Pod("greedy", cluster.Container("main", cluster.Idle, "cpu=10m:")))
	greedy = r.WaitSettled(r.Resize(greedy, cluster.Sizes{"main": "cpu=20m:"}))
	greedy = r.WaitResizePending(r.Resize(greedy, cluster.Sizes{"main": "cpu=9000:"}), v1.PodReasonInfeasible)
	web = r.Wait(web, "its second run", func(p *v1.Pod) bool { return ready(p) && cluster.Status(p, "main").RestartCount == 1 })
	web = r.WaitReady(r.WaitSettled(r.Resize(web, cluster.Sizes{"main": "memory=20Mi:80Mi", "strict": "cpu=20m:"})))
	hog = r.Wait(r.Resize(r.WaitReady(hog), cluster.Sizes{"main": "memory=32Mi:64Mi"}), "its shrink to be held", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.PodResizeInProgress).Reason == v1.PodReasonError
	})
	most := r.Node().Status.Allocatable.Memory().Value() - 200<<20
	waiter = r.WaitResizePending(r.Resize(waiter, cluster.Sizes{"main": fmt.Sprintf("memory=%d:", most)}), v1.PodReasonDeferred)

	pods := []*v1.Pod{web, hog, waiter, greedy, r.WaitReady(static)}
	explain := func() (all []report.Explanation, err error) {
		for _, pod := range pods {
			explanation, err := admin.Explain(r.Ctx, report.Name{Namespace: r.Namespace, Pod: pod.Name})
			if err != nil {
				return nil, err
			}
			all = append(all, explanation)
		}
		return all, nil
	}
	before, err := explain()
	r.Must(err)
	if before[1].State != report.Held || before[2].State != report.Deferred {
		r.t.Fatalf("before the upgrade the shrink is %s, and the resize that waits %s", before[1].State, before[2].State)
	}
	leave(r.Env)
	r.Eventually("a time that cannot pass for the last resize's", func() error {
		if time.Since(before[2].WaitingSince) < clockSlack {
			return errors.New("too little has passed")
		}
		return nil
	})
	var histories []*cluster.History
	for _, pod := range pods {
		histories = append(histories, r.Record(pod))
	}
	r.start(cluster.Resizelet)
	r.Eventually("the new daemon to say what the old one said", func() error {
		after, err := explain()
		if diff := cmp.Diff(before, after, sameAccount); err == nil && diff != "" {
			err = fmt.Errorf("they differ:\n%s", diff)
		}
		return err
	})
	if costs, err := admin.Costs(r.Ctx); err != nil || len(costs) != 1 || !cmp.Equal(costs[0].Cost, new(int32(7))) {
		r.t.Errorf("the costs are %+v, %v", costs, err)
	}
	r.WaitSettled(r.Resize(web, cluster.Sizes{"main": "cpu=:600m"}))
	if got := r.ContainerCgroup(hog, "main").Limits().Memory; got != 256<<20 {
		r.t.Errorf("while its shrink is held, the container has a limit of %d", got)
	}
	for i, kind := range map[int]v1.PodConditionType{1: v1.PodResizeInProgress, 2: v1.PodResizePending, 3: v1.PodResizePending} {
		was := cluster.Condition(pods[i], kind)
		for _, version := range r.caughtUp(histories[i], pods[i]) {
			if is := cluster.Condition(version.Pod, kind); is.Reason != was.Reason || !is.LastTransitionTime.Equal(&was.LastTransitionTime) {
				r.t.Errorf("%s had the condition %+v, and then %+v", pods[i].Name, was, is)
			}
		}
	}

	r.Exec(hog, "main", "rm /held/file")
	r.WaitSettled(hog)
	r.WaitSettled(waiter)
	if got := r.ContainerCgroup(hog, "main").Limits().Memory; got != 64<<20 {
		r.t.Errorf("after its shrink the container has a limit of %d", got)
	}
	for i, pod := range pods {
		r.wantUndisturbed(histories[i], pod)
	}
	if got := r.Exec(web, "main", "cat /memory/runs /config/word /pinned; ls /disk"); got != "init\nhook\nkept\nkept\nran" {
		r.t.Errorf("the volumes hold %q", got)
	}
}
