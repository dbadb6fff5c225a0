package takeover_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

func onCgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

func (r rig) shell(script string) string {
	r.t.Helper()
	out, err := exec.CommandContext(r.Ctx, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

// chains lists the rules about the kubelet's two chains.
func (r rig) chains() string {
	return r.shell("{ iptables -w -t mangle -S; iptables -w -S; } | grep -E 'KUBE-(IPTABLES-HINT|FIREWALL)' || true")
}

func (r rig) flushChains() {
	r.shell(`for chain in INPUT OUTPUT; do iptables -w -D $chain -j KUBE-FIREWALL; done
		iptables -w -F KUBE-FIREWALL; iptables -w -X KUBE-FIREWALL; iptables -w -t mangle -X KUBE-IPTABLES-HINT`)
}

func (r rig) waitFor(what string, read func() string, want string) {
	r.t.Helper()
	r.Eventually(what, func() error {
		if got := read(); got != want {
			return fmt.Errorf("got\n%s\nwant\n%s", got, want)
		}
		return nil
	})
}

// makeCgroup returns a function that reads the cgroup's CPU weight and its limits on memory and processes.
func (r rig) makeCgroup(name string) (read func() string) {
	dirs, files := "/sys/fs/cgroup/*/", "cpu/%[1]s/cpu.shares memory/%[1]s/memory.limit_in_bytes pids/%[1]s/pids.max"
	if onCgroupV2() {
		dirs, files = "/sys/fs/cgroup/", "%[1]s/cpu.weight %[1]s/memory.max %[1]s/pids.max"
	}
	r.shell(fmt.Sprintf("for dir in %s; do mkdir -p ${dir}%s; done", dirs, name)) // it goes with the cluster's own
	return func() string { return r.shell("cd /sys/fs/cgroup; cat " + fmt.Sprintf(files, name)) }
}

// The kubelet sets the node up, that is undone, and resizelet must come to the same.
func TestTheMachineIsSetUpAsByTheKubelet(t *testing.T) {
	if cluster.SystemdDriver() {
		t.Skip("package install has the reserved slices")
	}
	r := newRig(t)
	const token = "s3cret-token"
	var script atomic.Pointer[string]
	script.Store(new(cluster.Idle))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("X-Token") != token || script.Load() == nil {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		pod := cluster.Pod("served", cluster.Container("main", *script.Load(), ""))
		pod.APIVersion, pod.Kind, pod.Namespace, pod.Spec.NodeName = "v1", "Pod", r.Namespace, ""
		text, _ := yaml.Marshal(pod)
		_, _ = w.Write(text)
	}))
	defer server.Close()
	settings := func(agent cluster.Agent, prefix string) cluster.Settings {
		return cluster.Settings{Agent: agent, Flags: []string{"--manifest-url-header=X-Token:" + token}, Config: cluster.Config{
			"staticPodURL": server.URL, "httpCheckFrequency": "200ms", "makeIPTablesUtilChains": true,
			"enforceNodeAllocatable": []string{"pods", "kube-reserved", "system-reserved-compressible"},
			"kubeReservedCgroup":     "/" + prefix + "kube", "kubeReserved": cluster.Config{"cpu": "250m", "memory": "64Mi", "pid": "500"},
			"systemReservedCgroup": "/" + prefix + "system", "systemReserved": cluster.Config{"cpu": "100m", "memory": "32Mi"},
		}}
	}
	theirKube, theirSystem := r.makeCgroup("theirkube"), r.makeCgroup("theirsystem")
	r.StartAgent(settings(cluster.Kubelet, "their"))
	served := r.WaitReady(cluster.Pod("served-" + cluster.NodeName))
	chains := r.chains()
	if !strings.Contains(chains, "-j DROP") || !strings.Contains(theirKube(), "\n500\n") {
		t.Fatalf("the kubelet has made\n%s%s", chains, theirKube())
	}
	r.wantLines(0, flags("--check", "--manifest-url-header=X-Token:"+token), "ok kubelet")
	r.wantLines(1, flags("--check", "--kube-reserved-cgroup=/absent"), "STOP cgroups kubeReservedCgroup: the cgroup /absent does not exist",
		"FORCE kubelet staticPodURLHeader.X-Token would change from <masked> to none", "STOP pods .*/served-.* from a URL")
	r.StopAgent()
	r.flushChains()

	// The server is down at first, which must not cost the kubelet's pod its container.
	script.Store(nil)
	kube, system := r.makeCgroup("kube"), r.makeCgroup("system")
	ours := settings(cluster.Resizelet, "")
	r.StartAgent(ours)
	r.waitFor("the chains", r.chains, chains)
	r.waitFor("the cgroups", func() string { return kube() + system() }, theirKube()+theirSystem())
	script.Store(new(cluster.Idle))
	r.Delete(served)
	again := r.Wait(served, "a new mirror pod", func(p *v1.Pod) bool { return p.UID != served.UID && ready(p) })
	if diff := cmp.Diff(identify(served).IDs, identify(again).IDs); diff != "" || again.Annotations["kubernetes.io/config.source"] != "http" {
		t.Errorf("the pod has not simply run on: %v\n%s", again.Annotations, diff)
	}
	script.Store(new("echo second; " + cluster.Idle))
	r.Wait(served, "the second version", func(p *v1.Pod) bool {
		return strings.HasPrefix(p.Spec.Containers[0].Command[2], "echo second") && ready(p)
	})

	r.shell("sed -i 's/memory: 64Mi/memory: 48Mi/; /pid: /d' " + cluster.AgentConfigFile)
	r.waitFor("the new reservation", func() string { return strings.Join(strings.Fields(kube())[1:], " ") }, fmt.Sprint(48<<20, " max"))
	limitSparesTheDaemons(r, kube)
	if strings.Contains(r.AgentLog(), token) {
		t.Errorf("the log has the token:\n%s", r.AgentLog())
	}
	r.RestartAgent(cluster.Settings{Agent: cluster.Resizelet, Config: cluster.Config{"makeIPTablesUtilChains": true}})
	r.WaitGone(r.Get(again))
	r.waitFor("the chains, with no rule twice", r.chains, chains)
	r.flushChains()
}

// limitSparesTheDaemons asks for a limit below what the cgroup kube has in a tmpfs.
func limitSparesTheDaemons(r rig, read func() string) {
	procs := "/sys/fs/cgroup/memory/kube/cgroup.procs"
	if onCgroupV2() {
		procs = "/sys/fs/cgroup/kube/cgroup.procs"
	}
	before := read()
	r.shell("echo $$ >" + procs + "; head -c 24M /dev/zero >/run/ballast")
	r.shell("sed -i 's/memory: 48Mi/memory: 16Mi/' " + cluster.AgentConfigFile)
	r.Eventually("a warning", func() error {
		if events := r.Kubectl("get", "events", "--all-namespaces", "--field-selector=reason=FailedNodeAllocatableEnforcement"); !strings.Contains(events, "below current usage") {
			return fmt.Errorf("the events are %s", events)
		}
		return nil
	})
	if now := read(); now != before {
		r.t.Errorf("the cgroup had\n%sand has\n%s", before, now)
	}
	r.Must(os.Remove("/run/ballast"))
}

func TestLongTheChainsComeBackAfterAFlush(t *testing.T) {
	cluster.Long(t)
	r := newRig(t)
	r.StartAgent(cluster.Settings{Config: cluster.Config{"makeIPTablesUtilChains": true}})
	for range 2 {
		r.waitFor("the guard", func() string { return fmt.Sprint(strings.Count(r.chains(), "-j DROP")) }, "1")
		r.flushChains()
	}
}

// No kubelet after 1.34 is at hand, so a script says that it is one.
func TestALaterKubeletsReleaseIsFollowed(t *testing.T) {
	r := newRig(t)
	program := filepath.Join(r.TempDir(), "kubelet")
	r.Must(os.WriteFile(program, []byte("#!/bin/sh\necho Kubernetes v1.37.1-eks-1a2b3c\n"), 0o755))
	path := filepath.Dir(program) + ":" + os.Getenv("PATH")
	later := cluster.Settings{Agent: cluster.Resizelet, Env: []string{"PATH=" + path}}
	if !onCgroupV2() {
		r.LaunchAgent(later)
		if status := r.WaitAgentExit(); status != 1 || !strings.Contains(r.AgentLog(), "failCgroupV1 is true") {
			t.Errorf("on cgroup v1 it exited with %d:\n%s", status, r.AgentLog())
		}
	}
	later.Config = cluster.Config{"failCgroupV1": false, "defaultPodSysctls": cluster.Config{"net.ipv4.tcp_notsent_lowat": "1000", "net/core/somaxconn": "777"}}
	r.StartAgent(later)
	r.WaitNode("to report 1.37", func(n *v1.Node) bool { return strings.HasPrefix(n.Status.NodeInfo.KubeletVersion, "v1.37.0+resizelet") })

	pod := cluster.Pod("tuned", cluster.Container("main", cluster.Idle, ""))
	pod.Spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "net.ipv4.tcp_notsent_lowat", Value: "4096"}}}
	pod.Spec.Resources = new(cluster.Resources("memory=32Mi:64Mi"))
	onHost := cluster.Pod("host", cluster.Container("main", cluster.Idle, ""))
	onHost.Spec.HostNetwork = true
	onHost, pod = r.Create(onHost), r.Run(pod)
	const show = "cat /proc/sys/net/ipv4/tcp_notsent_lowat /proc/sys/net/core/somaxconn"
	if got := strings.Fields(r.Exec(pod, "main", show)); !slices.Equal(got, []string{"4096", "777"}) {
		t.Errorf("the pod's sysctls are %v", got)
	}
	if got := r.Exec(r.WaitReady(onHost), "main", show); strings.Contains(got, "777") {
		t.Errorf("the node's sysctls are %v", got)
	}

	r.wantLines(3, flags("--check"), "FORCE node .* runs v1.37.0.* would stand in for 1.34")
	r.wantLines(3, flags("--check", "--version=v1.37.1"), "ok node", "FORCE node a node of 1.37 is outside the version skew policy")
	r.KillAgent()
	r.Must(os.Remove(cluster.RootDir + "/actuated_pods_state"))
	r.wantCommand(0, "", "--check-handback")
	r.wantCommand(0, "", "--write-checkpoints")
	if text := r.shell("cat " + cluster.RootDir + "/actuated_pods_state"); !strings.Contains(text, `\"PodLevelResources\":{\"limits\":{\"memory\":\"64Mi\"}`) {
		t.Errorf("the checkpoint is %s", text)
	}
	unknown := filepath.Dir(r.WriteFile("allocated_pods_state", []byte(`{"version": "v2"}`)))
	r.wantCommand(3, "drain the node first", "--check-handback", "--root-dir", unknown)

	r.start(cluster.Resizelet)
	r.Delete(pod)
	r.Delete(onHost)
	pod = cluster.Pod("refused", cluster.Container("main", cluster.Idle, ""))
	pod.Spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "net.ipv4.tcp_notsent_lowat", Value: "4096"}}}
	if reason := r.WaitPhase(r.Create(pod), v1.PodFailed).Status.Reason; reason != "SysctlForbidden" {
		t.Errorf("in the place of 1.34 the pod has failed with %s", reason)
	}
}
