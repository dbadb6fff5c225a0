package takeover_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

const header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

var agents = []cluster.Agent{cluster.Kubelet, cluster.Resizelet}

// wantLines runs a check, which must print a line that starts like each of the patterns.
func (r rig) wantLines(status int, args []string, patterns ...string) {
	r.t.Helper()
	got, out := r.command(args...)
	var missing []string
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +")).MatchString(out) {
			missing = append(missing, pattern)
		}
	}
	if got != status || len(missing) > 0 {
		r.t.Errorf("resizelet %s exited with %d, want %d, and did not print %q:\n%s", strings.Join(args, " "), got, status, missing, out)
	}
}

func TestTheCheckComparesTheRunningKubelet(t *testing.T) {
	r := newRig(t)
	dropIn := r.WriteFile("10-pool.conf", []byte(header+"podPidsLimit: 500\n"))
	sizes := []string{"--max-pods=30", "--kube-reserved=cpu=100m,memory=128Mi", "--config-dir", filepath.Dir(dropIn)}
	r.StartAgent(cluster.Settings{Agent: cluster.Kubelet, Flags: append([]string{"--housekeeping-interval=1m"}, sizes...)})
	r.WaitNode("the kubelet's size", func(n *v1.Node) bool { return n.Status.Allocatable.Pods().Value() == 30 })

	r.wantLines(3, flags("--check"),
		"FORCE kubelet maxPods would change from 30 to 250",
		"FORCE kubelet kubeReserved.cpu would change from 100m to none",
		"FORCE kubelet kubeReserved.memory would change from 128Mi to none",
		"FORCE kubelet podPidsLimit would change from 500 to -1",
		"FORCE node allocatable pods would change from 30 to 250",
		"FORCE node allocatable memory would change",
		"note kubelet .*--housekeeping-interval")
	same := func(more ...string) []string { return append(append(flags("--check"), sizes...), more...) }
	r.wantLines(0, same("--kube-reserved=cpu=0.1", "-v=2", "--feature-gates=SidecarContainers=true,PodLevelResources=true"),
		"note kubelet logging.verbosity would change", "note settings .*SidecarContainers", "note settings .*PodLevelResources")
	r.wantLines(0, []string{"--check"}, "ok kubelet", "note settings .*takeover --dry-run")
	if cluster.NodeRuntime() == cluster.Stock {
		r.wantLines(0, same(), "note tuning .*crun")
	}
	r.wantLines(3, same("--feature-gates=GitRepoVolumeDriver=true,InPlacePodVerticalScaling=false"),
		"FORCE settings .*GitRepoVolumeDriver", "FORCE settings .*InPlacePodVerticalScaling")
	r.wantLines(1, same("--root-dir", r.TempDir()), "STOP kubelet --root-dir would change from "+cluster.RootDir)

	bad := r.WriteFile("bad.conf", []byte(header+"podsPerCore: many\nfeatureGates: {GitRepoVolumeDriver: true}\n"))
	r.wantLines(1, flags("--check", "--max-pod=30", "--node-ip=nonsense", "--cpu-manager-policy=static", "--config-dir", filepath.Dir(bad), "--cgroup-driver=none"),
		`STOP settings "--max-pod" is not a flag .* the nearest is --max-pods`,
		"STOP settings .*nonsense", "STOP settings .*cpuManagerPolicy", "STOP settings .*podsPerCore", "STOP settings .*cgroupDriver",
		"FORCE settings .*GitRepoVolumeDriver", "FORCE kubelet maxPods would change", "ok runtime")

	r.Must(os.WriteFile(dropIn, []byte(header), 0o644))
	r.wantLines(3, same(), "FORCE kubelet "+dropIn+" has changed since the kubelet started")
	r.StopAgent()
	r.wantLines(3, flags("--check"), "FORCE node allocatable pods would change from 30 to 250")
}

func TestTheCheckSeesWhatOnlyTheKubeletIsAskedFor(t *testing.T) {
	r := newRig(t)
	r.StartAgent(cluster.Settings{Agent: cluster.Kubelet, Flags: []string{
		"--feature-gates=ReduceDefaultCrashLoopBackOffDecay=true", "--topology-manager-policy=best-effort", "--node-labels=pool=db",
	}})
	r.wantLines(3, flags("--check"),
		"FORCE kubelet .*ReduceDefaultCrashLoopBackOffDecay", "FORCE kubelet .*topologyManagerPolicy", "FORCE kubelet --node-labels pool would change")
}

func TestEveryFlagOfTheKubeletIsKnown(t *testing.T) {
	r := newRig(t)
	help, err := exec.CommandContext(r.Ctx, cluster.Kubelet.Path(), "--help").Output()
	r.Must(err)
	// A flag that takes a value is followed by its type.
	var args []string
	for _, flag := range regexp.MustCompile(`(?m)^  (?:-\w,|   ) (--[\w-]+)( \S)?`).FindAllStringSubmatch(string(help), -1) {
		switch name, valued := flag[1], flag[2] != ""; {
		case name == "--help" || name == "--version":
		case valued && name != "--seccomp-default": // whose help looks as if it had one
			args = append(args, name, "0")
		default:
			args = append(args, name)
		}
	}
	// The empty --kubeconfig ends the run once the flags are read.
	_, out := r.command(append(args, "--kubeconfig=")...)
	if len(args) < 200 || !strings.Contains(out, "--kubeconfig is required") || strings.Contains(out, "is not a flag") {
		t.Errorf("with %d arguments it says:\n%s", len(args), out)
	}
	r.wantCommand(1, "the nearest is --max-pods", "--max-pod=30")
}

func TestAVersionToReport(t *testing.T) {
	r := newRig(t)
	own, err := exec.CommandContext(r.Ctx, cluster.Kubelet.Path(), "--version").Output()
	r.Must(err)
	for _, agent := range agents {
		version := strings.TrimPrefix(strings.TrimSpace(string(own)), "Kubernetes ") + "-" + string(agent[:3]) + ".1"
		r.StartAgent(cluster.Settings{Agent: agent, Flags: []string{"--version=" + version}})
		r.WaitNode("the version "+version, func(n *v1.Node) bool { return n.Status.NodeInfo.KubeletVersion == version })
		r.wantCommand(0, "This node can be taken over", flags("--check", "--version="+version)...)
		r.StopAgent()
	}
	r.wantCommand(1, "cpuManagerPolicy", flags("--cpu-manager-policy=static", "--check", "--version=v1.34.3-gke.1")...)
	r.wantCommand(1, "print its version and exit", flags("--version", "--check")...)
}

func TestDropInsWithoutAMainFile(t *testing.T) {
	r := newRig(t)
	usual, err := os.ReadFile(cluster.AgentConfigFile)
	r.Must(err)
	dir := filepath.Dir(r.WriteFile("10-cluster.conf", usual))
	r.Must(os.WriteFile(dir+"/20-node.conf", []byte(header+"evictionHard: {nodefs.available: 1%}\nnodeStatusUpdateFrequency: 4s\n"), 0o644))
	type inForce struct {
		EvictionHard              map[string]string
		NodeStatusReportFrequency string
	}
	want := inForce{map[string]string{"memory.available": "100Mi", "nodefs.available": "1%"}, "5m0s"}
	for _, agent := range agents {
		r.StartAgent(cluster.Settings{Agent: agent, Flags: []string{"--config=", "--config-dir", dir}})
		var configz struct{ KubeletConfig inForce }
		r.Eventually("/configz", func() error {
			text, err := r.TryKubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/configz")
			if err != nil {
				return err
			}
			return json.Unmarshal([]byte(text), &configz)
		})
		if diff := cmp.Diff(want, configz.KubeletConfig); diff != "" {
			t.Errorf("%s (-want +got):\n%s", agent, diff)
		}
		if agent == cluster.Kubelet { // which lets anyone in when it has no --config
			r.wantLines(3, flags("--check", "--config=", "--config-dir", dir), "FORCE kubelet authorization.mode would change from AlwaysAllow to Webhook")
		}
		r.StopAgent()
	}
}

func TestAKernelThatTheSettingsForbidStopsTheAgent(t *testing.T) {
	for _, c := range []struct{ flag, file, text, says string }{
		{"--fail-swap-on", "/proc/swaps", "Filename Type Size Used Priority\n/swapfile file 1024 0 -2\n", "swap"},
		{"--protect-kernel-defaults", "/proc/sys/vm/overcommit_memory", "0\n", "overcommit_memory"},
		{flag: "--fail-cgroupv1", says: "cgroup v1"},
	} {
		t.Run(c.flag, func(t *testing.T) {
			r := newRig(t)
			if c.file != "" {
				// Only the cluster's mount namespace sees it.
				r.Must(unix.Mount(r.WriteFile("mask", []byte(c.text)), c.file, "", unix.MS_BIND, ""))
				t.Cleanup(func() { r.Must(unix.Unmount(c.file, unix.MNT_DETACH)) })
			} else if onCgroupV2() {
				r.StartAgent(cluster.Settings{Flags: []string{c.flag}})
				return
			}
			for _, agent := range agents {
				r.LaunchAgent(cluster.Settings{Agent: agent, Flags: []string{c.flag}})
				if status := r.WaitAgentExit(); status != 1 || !strings.Contains(r.AgentLog(), c.says) {
					t.Errorf("%s exited with %d:\n%s", agent, status, r.AgentLog())
				}
			}
			r.wantLines(1, flags("--check", c.flag), "STOP settings .*"+c.says)
		})
	}
}
