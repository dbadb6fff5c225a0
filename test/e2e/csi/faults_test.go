package csi_test

import (
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

func TestACallThatTimedOutGetsItsUndo(t *testing.T) {
	e := parallel(t, loopcsi.Options{})
	calls := map[string][2]control.Method{"stage": {control.Stage, control.Unstage}, "publish": {control.Publish, control.Unpublish}}
	volumes, pods := map[string]*loopcsi.Volume{}, map[string]*v1.Pod{}
	for name, pair := range calls {
		volumes[name] = e.driver.Claim(e.Env, name)
		e.fault(pair[0], volumes[name].Handle, control.TimeOut)
		pods[name] = e.create(newPod(name, volumes[name]))
	}
	for name, pair := range calls {
		e.awaitCalls(2, pair[0], volumes[name].Handle, control.Answered)
		e.check(want(len(e.Containers(pods[name])) == 0, "pod %s has started without its volume", name))
		e.remove(pods[name])
	}
	for name, pair := range calls {
		e.awaitDetached(volumes[name])
		e.check(want(slices.ContainsFunc(e.calls(pair[1], volumes[name].Handle), control.Call.Succeeded), "there was no %s", pair[1]))
	}
}

// The driver never answers, so this takes the two minutes of the agent's deadline.
func TestLongACallWithNoAnswerGetsItsUndo(t *testing.T) {
	cluster.Long(t)
	e := parallel(t, loopcsi.Options{})
	data := e.driver.Claim(e.Env, "data")
	lift := e.fault(control.Stage, data.Handle, control.Hang)
	pod := e.create(newPod("db", data))
	e.awaitCalls(1, control.Stage, data.Handle, control.Hanging)
	e.remove(pod)
	e.awaitCalls(1, control.Unstage, data.Handle, control.Answered) // with Aborted
	e.check(want(inUse(e.Node(), data), "the volume has left volumesInUse while the driver may yet stage it"))
	lift()
	e.awaitDetached(data)
}

func TestAHungCallDelaysOnlyItsVolume(t *testing.T) {
	e := parallel(t, loopcsi.Options{})
	stuck, growing, fine := e.driver.Claim(e.Env, "stuck"), e.driver.Claim(e.Env, "growing"), e.driver.Claim(e.Env, "fine")
	stage, expand := e.fault(control.Stage, stuck.Handle, control.Hang), e.fault(control.Expand, growing.Handle, control.Hang)
	db, waiter := e.run(newPod("db", growing)), e.create(newPod("waiter", stuck))
	growing.Expand("512Mi")
	e.awaitCalls(1, control.Stage, stuck.Handle, control.Hanging)
	e.awaitCalls(1, control.Expand, growing.Handle, control.Hanging)

	e.Delete(e.run(newPod("neighbour", fine)))
	e.awaitDetached(fine)
	if cluster.DefaultAgent() == cluster.Resizelet { // the kubelet's worker for the pod may be waiting for the volume
		db = e.WaitSettled(e.Resize(db, cluster.Sizes{"main": "cpu=20m:700m"}))
		e.same("the CPU limit", int64(700), e.ContainerCgroup(db, "main").Limits().MilliCPU)
	}
	// All that took less than the calls' deadline, or there would be more of them.
	e.same("the calls that hang", []int{1, 1}, []int{len(e.calls(control.Stage, stuck.Handle)), len(e.calls(control.Expand, growing.Handle))})

	stage()
	expand()
	e.WaitReady(waiter)
	growing.WaitExpanded("512Mi")
}

func TestNoDataIsDeletedThroughAMount(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet believes the driver, and never asks again")
	e := parallel(t, loopcsi.Options{})
	data := e.driver.Claim(e.Env, "data")
	pod := e.run(addSubPath(newPod("db", data), "data", "db"))
	e.Exec(pod, "main", "echo rows >/db/table; echo notes >/data/file")
	unpublish, unstage := e.fault(control.Unpublish, data.Handle, control.Pretend), e.fault(control.Unstage, data.Handle, control.Pretend)
	intact := func() {
		t.Helper()
		for _, file := range []string{"db/table", "file"} {
			_, err := os.Stat(stagingDir(data) + "/globalmount/" + file)
			e.check(err)
		}
		e.check(want(inUse(e.Node(), data), "the volume has left volumesInUse while it is mounted"))
	}
	e.force(pod)
	e.awaitCalls(2, control.Unpublish, data.Handle, control.Answered)
	intact()
	unpublish()
	e.awaitCalls(2, control.Unstage, data.Handle, control.Answered)
	intact()
	unstage()
	e.awaitDetached(data)
	e.expect(e.run(newPod("heir", data)), "cat /data/db/table /data/file", "rows notes")
}

// step is a volume whose agent is killed in the middle of one call.
type step struct {
	name   string
	method control.Method
	fault  control.Fault
	edits  []func(*v1.PersistentVolumeSpec)
	// deleted says that the pod leaves the API while the agent is away.
	deleted bool

	volume *loopcsi.Volume
	pod    *v1.Pod
	lift   func()
}

func (s *step) tearsDown() bool { return s.method == control.Unpublish || s.method == control.Unstage }

func TestKilledAtEveryStep(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet forgets a staged volume that no pod's directory has")
	e := newEnv(t, loopcsi.Options{})
	raw := []func(*v1.PersistentVolumeSpec){loopcsi.Raw}
	steps := []*step{
		{name: "staging", method: control.Stage, fault: control.Hang},
		{name: "staging-deleted", method: control.Stage, fault: control.Hang, deleted: true},
		{name: "staged-deleted", method: control.Stage, fault: control.HangAfter, deleted: true},
		{name: "published", method: control.Publish, fault: control.HangAfter},
		{name: "publishing-deleted", method: control.Publish, fault: control.Hang, deleted: true},
		{name: "expanded", method: control.Expand, fault: control.HangAfter},
		{name: "unpublishing", method: control.Unpublish, fault: control.Hang},
		{name: "unpublished-deleted", method: control.Unpublish, fault: control.HangAfter, deleted: true},
		{name: "unstaging", method: control.Unstage, fault: control.Hang},
		{name: "unstaged", method: control.Unstage, fault: control.HangAfter},
		{name: "raw-staged-deleted", method: control.Stage, fault: control.HangAfter, edits: raw, deleted: true},
		{name: "raw-published", method: control.Publish, fault: control.HangAfter, edits: raw},
		{name: "raw-published-deleted", method: control.Publish, fault: control.HangAfter, edits: raw, deleted: true},
		{name: "raw-unpublishing", method: control.Unpublish, fault: control.Hang, edits: raw},
		{name: "raw-unstaging", method: control.Unstage, fault: control.Hang, edits: raw},
	}
	for _, s := range steps {
		s.volume = e.driver.Claim(e.Env, s.name, s.edits...)
		s.lift = e.fault(s.method, s.volume.Handle, s.fault)
		s.pod = e.create(newPod(s.name, s.volume))
	}
	kept, dropped := e.driver.Claim(e.Env, "kept"), e.driver.Claim(e.Env, "dropped")
	stays, goes := e.run(newPod("stays", kept)), e.run(addSubPath(newPod("goes", dropped), "dropped", "db"))
	e.Exec(goes, "main", "echo rows >/db/table")
	for _, s := range steps {
		if s.method == control.Expand {
			e.WaitReady(s.pod)
			s.volume.Expand("512Mi")
		} else if s.tearsDown() {
			e.remove(e.WaitReady(s.pod))
		}
	}
	for _, s := range steps {
		e.awaitCalls(1, s.method, s.volume.Handle, control.Hanging)
	}

	e.KillAgent()
	e.force(goes)
	for _, s := range steps {
		if s.deleted {
			e.force(s.pod)
		}
	}
	e.StartAgent(cluster.Settings{})
	// The driver is still at the old calls, so the new agent must keep every one of these volumes attached.
	e.awaitDetached(dropped)
	node := e.Node()
	for _, s := range steps {
		e.check(want(inUse(node, s.volume), "volume %s has left volumesInUse with a call in flight", s.name))
		s.lift()
	}
	for _, s := range steps {
		switch {
		case s.deleted || s.tearsDown():
			e.awaitDetached(s.volume)
		case s.method == control.Expand:
			s.volume.WaitExpanded("512Mi")
		default:
			e.WaitReady(s.pod)
		}
	}
	e.undisturbed(stays)
	e.check(want(len(e.calls(control.Unpublish, kept.Handle)) == 0, "a running pod's volume was unpublished"))
	e.expect(e.run(newPod("heir", dropped)), "cat /dropped/db/table", "rows")
}

func TestReboot(t *testing.T) {
	e := newEnv(t, loopcsi.Options{Spec: bothModes()})
	data, disk := e.driver.Claim(e.Env, "data"), e.driver.Claim(e.Env, "disk", loopcsi.Raw)
	dropped, droppedDisk := e.driver.Claim(e.Env, "dropped"), e.driver.Claim(e.Env, "dropped-disk", loopcsi.Raw)
	stays := e.create(addMount(addSubPath(newPod("stays", data, disk), "data", "db"), "keys", e.inline()))
	goes := e.run(addMount(newPod("goes", dropped, droppedDisk), "keys", e.inline()))
	stays = e.WaitReady(stays)
	e.Exec(stays, "main", "echo rows >/db/table; echo blocks | dd of=/disk conv=fsync")

	e.CutPower(stays, goes, e.driver.Pod())
	for _, v := range []*loopcsi.Volume{disk, droppedDisk} { // the disks stay attached, but the agent's loop devices go
		device, _ := loop.Find(e.driver.Image(v.Handle))
		for _, holder := range device.Holders() {
			e.Must(holder.Detach())
		}
	}
	e.force(goes)
	e.StartContainerd()
	e.StartAgent(cluster.Settings{})

	stays = e.Wait(stays, "its second run", func(p *v1.Pod) bool {
		return cluster.Status(p, "main").RestartCount == 1 && cluster.Status(p, "main").Ready
	})
	// A container that started before its volumes were back would write to the node's own disk.
	e.expect(stays, "cat /db/table; head -n1 /disk; stat -f -c %T /data /db /keys", "rows blocks xfs xfs tmpfs")
	e.awaitDetached(dropped)
	e.awaitDetached(droppedDisk)
}
