package podspec_test

import (
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func (e env) refused(pod *v1.Pod, reason, text string) {
	e.t.Helper()
	status := e.WaitPhase(pod, v1.PodFailed).Status
	if status.Reason != reason || !strings.HasPrefix(status.Message, "Pod was rejected: ") || !strings.Contains(status.Message, text) {
		e.t.Errorf("%s failed with %s: %q, want %s and %q", pod.Name, status.Reason, status.Message, reason, text)
	}
	e.told(pod, reason, text)
	if row := strings.Fields(e.Kubectl("get", "pod", pod.Name, "--no-headers")); row[2] != reason {
		e.t.Errorf("kubectl shows %q, want the status %s", row, reason)
	}
	if n := len(e.Sandboxes(pod)); n > 0 {
		e.t.Errorf("%s was refused, and has %d sandboxes", pod.Name, n)
	}
}

func TestRefusals(t *testing.T) {
	e := parallel(t)
	type refusal struct{ name, spec, reason, text string }
	cases := []refusal{
		{"selector", "nodeSelector: {disk: gold}", "NodeAffinity", "node affinity/selector"},
		{"windows", "os: {name: windows}", "PodOSNotSupported", ""},
		{"unsafe", `securityContext: {sysctls: [{name: kernel.msgmax, value: "9000"}]}`, "SysctlForbidden", "kernel.msgmax"},
		{"huge", "containers: [{resources: {limits: {memory: 32Mi, hugepages-1Gi: 1Ti}}}]", "OutOfhugepages-1Gi", "hugepages-1Gi"},
		{"disk", "containers: [{resources: {requests: {ephemeral-storage: 1Pi}}}]", "OutOfephemeral-storage", "ephemeral-storage"},
	}
	if _, err := os.Stat("/sys/kernel/security/apparmor"); err != nil {
		cases = append(cases, refusal{"armoured", "securityContext: {appArmorProfile: {type: RuntimeDefault}}", "AppArmor", "AppArmor"})
	}
	var pods []*v1.Pod
	for _, c := range cases {
		pods = append(pods, e.Create(e.pod(c.name, c.spec)))
	}
	for i, c := range cases {
		e.refused(pods[i], c.reason, c.text)
	}
}

func TestUnsupportedFieldsAreNamed(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet supports these")
	e := parallel(t)
	for name, c := range map[string]struct{ spec, field string }{
		"flex": {"{volumes: [{name: data, flexVolume: {driver: disk.test}}], containers: [{volumeMounts: [{name: data, mountPath: /data}]}]}", "spec.volumes[data].flexVolume"},
	} {
		pod := e.Wait(e.Create(e.pod(name, c.spec)), "a reason", func(p *v1.Pod) bool { return p.Status.Reason != "" })
		if s := pod.Status; s.Phase != v1.PodPending || s.Reason != "Unsupported" || !strings.Contains(s.Message, c.field) {
			t.Errorf("%s is %s with %s: %q, want Pending and Unsupported, naming %s", name, s.Phase, s.Reason, s.Message, c.field)
		}
		e.told(pod, "Unsupported", c.field)
		if n := len(e.Sandboxes(pod)); n > 0 {
			t.Errorf("%s has %d sandboxes", name, n)
		}
		e.Delete(pod)
	}
}
