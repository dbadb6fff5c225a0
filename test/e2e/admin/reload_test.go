package admin_test

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// save replaces a file as an editor does.
func (o operator) save(path, text string) {
	o.t.Helper()
	o.Must(os.WriteFile(path+"~", []byte(text), 0o644))
	o.Must(os.Rename(path+"~", path))
}

func TestReservedResourcesApplyLive(t *testing.T) {
	o := newOperator(t)
	usual, err := os.ReadFile(cluster.AgentConfigFile)
	o.Must(err)
	all, daemon := o.allCPU(), o.AgentPID()
	reserve := func(text string, left int64) {
		t.Helper()
		o.save(cluster.AgentConfigFile, string(usual)+text)
		o.WaitNode("its allocatable to change", func(n *v1.Node) bool { return n.Status.Allocatable.Cpu().MilliValue() == left })
	}
	t.Cleanup(func() { reserve("", all) })
	large, small := o.idle("large", cpu(all-600)), o.idle("small", cpu(100))

	reserve("systemReserved: {cpu: 800m}\n", all-800)
	o.says("node", "-300m")
	small = o.WaitResizePending(o.resize(small, cpu(400)), v1.PodReasonDeferred)
	var configz struct {
		Kubeletconfig struct{ SystemReserved map[string]string }
	}
	o.Must(json.Unmarshal([]byte(o.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/configz")), &configz))
	if got := configz.Kubeletconfig.SystemReserved["cpu"]; got != "800m" {
		t.Errorf("/configz shows %q reserved", got)
	}

	for bad, named := range map[string]string{"systemReserved: {cpu: lots}\n": `"lots" is not a quantity`, "systemReserved: {cpu: '9000'}\n": "the machine has"} {
		o.save(cluster.AgentConfigFile, string(usual)+bad)
		o.says("node", "settings FAILING", named, "-300m")
		if !strings.Contains(o.AgentLog(), "nothing is changed") || !strings.Contains(o.scrape("/metrics"), "resizelet_settings_reload_successful 0") {
			t.Error("the log or the metrics do not show the failure")
		}
	}

	reserve("kubeReserved: {cpu: 100m}\npodPidsLimit: 99\n", all-100)
	o.WaitSettled(small)
	o.says("node", "settings ok", "applied at the next restart: podPidsLimit")
	if large = o.Get(large); cluster.Status(large, "main").State.Running == nil || cluster.Status(large, "main").RestartCount != 0 || o.AgentPID() != daemon {
		t.Errorf("a smaller node cost a pod or the daemon its life: %+v", large.Status)
	}
}

func TestOwnSettingsApplyLive(t *testing.T) {
	o := newOperator(t)
	file := o.WriteFile("settings.yaml", []byte("shrinkWatch: 1h\nmetricsAddress: off\n"))
	o.RestartAgent(cluster.Settings{Flags: []string{"--settings", file}})
	if _, err := fetch(o.Ctx, plainMetrics); err == nil {
		t.Error("the plain listener is on")
	}
	pod := o.inMemory("p")
	o.Exec(pod, "main", "rm /dev/shm/held")
	pod = o.resize(pod, "memory=:32Mi")
	o.says("explain p", "watching the memory of")

	o.save(file, "shrinkWach: 1s\nlogLevel: debug\n")
	o.says("node", file+`:1: "shrinkWach" is not a setting; the nearest is shrinkWatch`)
	o.says("log-level", "info")
	o.save(file, "\ufeff---\r\n# Tuned\r\nshrinkWatch: 100ms\r\nlogLevel: debug\r\nmetricsAddress: off\r\n")
	o.says("log-level", "debug")
	o.WaitSettled(pod)

	// A write through another name is one that no watch sees.
	hidden := o.TempDir() + "/link"
	o.Must(os.Link(file, hidden))
	o.Must(os.WriteFile(hidden, []byte(`{"logLevel": "warn"}`), 0))
	o.Must(syscall.Kill(o.AgentPID(), syscall.SIGHUP))
	o.says("log-level", "warn")
	o.says("node", "applied at the next restart: metricsAddress")
}
