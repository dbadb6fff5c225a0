package shrink_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

const hookDir = cluster.Dir + "/runc-hooks"

// wrapper stands in for runc. For a container with RUNC_HOOK in its environment
// it first runs that file, with $verb, $id, $config and $runc set.
const wrapper = `#!/bin/bash
runc=%q id=${!#}
for word; do case $word in create | update) verb=$word ;; esac; done
config=/run/containerd/io.containerd.runtime.v2.task/k8s.io/$id/config.json
if [[ $verb && $(<$config) =~ RUNC_HOOK=([^\"]*) ]]; then . "${BASH_REMATCH[1]}"; fi
exec "$runc" "$@"
`

// wrapRunc puts the wrapper among the cluster's own programs, which lead its PATH.
var wrapRunc = sync.OnceValue(func() error {
	runc, err := exec.LookPath(cluster.NodeRuntime().Program())
	if err == nil {
		runc, err = filepath.EvalSymlinks(runc)
	}
	if err != nil {
		return err
	}
	own := filepath.Join(filepath.Dir(cluster.Resizelet.Path()), cluster.NodeRuntime().Program())
	return errors.Join(os.MkdirAll(hookDir, 0o755), os.WriteFile(own+".new", fmt.Appendf(nil, wrapper, runc), 0o755), os.Rename(own+".new", own))
})

// hooked gives a pod a runtime that runs a script before runc. The script can be replaced.
func (r rig) hooked(pod *v1.Pod, script string) (replace func(script string)) {
	r.t.Helper()
	r.Must(wrapRunc())
	file := filepath.Join(hookDir, r.Namespace+"-"+pod.Name)
	pod.Spec.Containers[0].Env = []v1.EnvVar{{Name: "RUNC_HOOK", Value: file}}
	replace = func(script string) {
		r.Must(errors.Join(os.WriteFile(file+".new", []byte(script), 0o644), os.Rename(file+".new", file)))
	}
	replace(script)
	return replace
}

func onV1(t *testing.T) {
	if isolate.CgroupV2() {
		t.Skip("its runtime is made for cgroup v1")
	}
}

// elsewhere keeps the processes out of the cgroup that is named for the
// container, as Kata and gVisor do.
const elsewhere = `if [ $verb = create ]; then sed -i -E 's|("cgroupsPath":"[^"]*)"|\1-vm"|' $config; fi`

func TestWithNoCgroupTheRuntimesStatisticsDecide(t *testing.T) {
	t.Parallel()
	onV1(t)
	const empty = `
		if [[ $verb = create && $(<$config) =~ \"cgroupsPath\":\"([^\"]*)-vm ]]; then mkdir /sys/fs/cgroup/{cpu,memory}${BASH_REMATCH[1]}; fi`
	for name, script := range map[string]string{"none": elsewhere, "empty": elsewhere + empty} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod := idlePod(name, "memory=16Mi:256Mi")
			r.hooked(pod, script)
			pod = r.Run(pod)
			group := r.ContainerCgroup(pod, "main")
			if group.Exists() != (name == "empty") {
				t.Fatalf("the container's cgroup exists: %t", group.Exists())
			}
			group.Path += "-vm"
			free := r.allocate(pod, "main", 100*mi)
			pod, usage := r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:32Mi"}), 32*mi)
			if usage < 98*mi || usage > 120*mi || group.Limits().Memory != 256*mi {
				t.Errorf("a usage of %d is named and the limit is %d, want about 100Mi and 256Mi", usage, group.Limits().Memory)
			}
			if message := cluster.Condition(pod, v1.PodResizeInProgress).Message; !strings.HasPrefix(message, `container "main" memory limit`) {
				t.Errorf("the condition says %q, want it to hold the container's limit", message)
			}
			free()
			r.WaitSettled(pod)
			if got := group.Limits().Memory; got != 32*mi {
				t.Errorf("the limit is %d, want 32Mi", got)
			}
		})
	}
}

func TestWithNoStatisticsAShrinkIsHeld(t *testing.T) {
	t.Parallel()
	onV1(t)
	r := newRig(t)
	pod := idlePod("unmeasured", "memory=16Mi:256Mi")
	pod.Annotations[patienceAnnotation] = "1s"
	r.hooked(pod, elsewhere)
	pod = r.Run(pod)
	// With its memory cgroup gone, the runtime has no figure for the container.
	own, parent := r.ContainerCgroup(pod, "main"), r.PodCgroup(pod)
	own.Path += "-vm"
	for pid := range strings.FieldsSeq(own.Read("cgroup.procs")) {
		r.Must(os.WriteFile(parent.File("cgroup.procs"), []byte(pid), 0))
	}
	r.Eventually("the cgroup to go", func() error { return os.Remove(filepath.Dir(own.File("cgroup.procs"))) })
	pod = r.Wait(r.Resize(pod, cluster.Sizes{"main": "memory=:32Mi"}), "its shrink to be held", func(p *v1.Pod) bool {
		return strings.Contains(cluster.Condition(p, v1.PodResizeInProgress).Message, "the runtime reports no memory usage")
	})
	r.WaitEvent(pod, "ResizeHeld")
	if got := r.Container(pod, "main").GetResources().GetLinux().GetMemoryLimitInBytes(); got != 256*mi {
		t.Errorf("the runtime was given a limit of %d", got)
	}
}

func TestStatusShowsWhatARuntimeMadeOfASize(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const capped = `s/"(limit|swap)":[0-9]+/"\1":67108864/g`
	pod := idlePod("capped", "memory=16Mi:128Mi")
	replace := r.hooked(pod, `case $verb in create) sed -i -E '`+capped+`' $config ;; update) exec "$runc" "$@" < <(sed -E '`+capped+`') ;; esac`)
	pod = r.Run(pod)
	shown := func() int64 { return cluster.Status(pod, "main").Resources.Limits.Memory().Value() }
	if c := cluster.Condition(pod, v1.PodResizeInProgress); shown() != 64*mi || c.Type != "" {
		t.Errorf("the new pod shows a limit of %d and the condition %+v, want 64Mi and none", shown(), c)
	}

	pod = r.Wait(r.Resize(pod, cluster.Sizes{"main": "memory=:256Mi"}), "an answer", func(p *v1.Pod) bool {
		c := cluster.Condition(p, v1.PodResizeInProgress)
		return p.Status.ObservedGeneration == 2 && (c.Type == "" || strings.Contains(c.Message, "256Mi"))
	})
	c := cluster.Condition(pod, v1.PodResizeInProgress)
	if kernel := r.ContainerCgroup(pod, "main").Limits().Memory; kernel != 64*mi || shown() != 64*mi || c.Reason != v1.PodReasonError || !strings.Contains(c.Message, "64Mi") {
		t.Fatalf("the kernel has %d and the status %d, with the condition %+v; want 64Mi and an Error", kernel, shown(), c)
	}

	replace("")
	r.wantLimit(r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=:200Mi"})), "main", 200*mi)
}

// runc freezes a container for an update on v1 under systemd.
func TestAContainerIsThawedAfterAnUpdateIsKilled(t *testing.T) {
	t.Parallel()
	onV1(t)
	r := newRig(t)
	pod := idlePod("frozen", "memory=16Mi:128Mi")
	replace := r.hooked(pod, "")
	pod = r.Run(pod)
	state := r.ContainerCgroup(pod, "main").File("freezer.state")
	t.Cleanup(func() { _ = os.WriteFile(state, []byte("THAWED"), 0) }) // or it could not be killed
	replace(`if mkdir $config.once 2>/dev/null; then echo FROZEN >` + state + `; kill -9 $$; fi`)
	pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=:256Mi"}))
	if got := r.ContainerCgroup(pod, "main").Read("freezer.state"); got != "THAWED" {
		t.Fatalf("the container is %s", got)
	}
	r.wantUnharmed(pod)
}

// The runtime checks nothing, so the limit must be in the kernel before it is asked.
func TestAShrinkIsGuardedWithoutDirectWrites(t *testing.T) {
	r := newRig(t)
	r.RestartAgent(cluster.Settings{Flags: []string{"--direct-cgroup-writes=false"}})
	pod := idlePod("indirect", "memory=16Mi:256Mi")
	replace := r.hooked(pod, "")
	pod = r.Run(pod)
	file, seen := "memory.limit_in_bytes", filepath.Join(r.TempDir(), "seen")
	if isolate.CgroupV2() {
		file = "memory.max"
	}
	replace(fmt.Sprintf("cat %s >>%s", r.ContainerCgroup(pod, "main").File(file), seen))
	for _, limit := range []string{"64Mi", "128Mi"} {
		pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=:" + limit}))
	}
	got, err := os.ReadFile(seen)
	r.Must(err)
	if want := fmt.Sprintf("%d\n%[1]d\n", 64*mi); string(got) != want {
		t.Errorf("before a shrink and a raise the runtime found the limits %q, want %q", got, want)
	}
}

func TestARaiseSurvivesAReloadBeforeTheRuntimeHasIt(t *testing.T) {
	isolate.GuestOnly(t)
	cluster.Essential(t)
	r := newRig(t)
	pod := idlePod("reload", "memory=16Mi:64Mi")
	replace := r.hooked(pod, "")
	pod = r.Run(pod)
	replace("exit 1")
	pod = r.Wait(r.Resize(pod, cluster.Sizes{"main": "memory=:256Mi"}), "the raise to show", func(p *v1.Pod) bool {
		return cluster.Status(p, "main").Resources.Limits.Memory().Value() == 256*mi
	})
	r.allocate(pod, "main", 100*mi)
	group := r.ContainerCgroup(pod, "main")
	r.reload(group)
	if got := group.Limits().Memory; got != 256*mi {
		t.Errorf("after a reload the limit is %d", got)
	}
	replace("")
	r.wantUnharmed(r.WaitSettled(pod))
}
