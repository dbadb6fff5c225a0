package podspec_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestEnvironment(t *testing.T) {
	e := parallel(t)
	e.Apply(`
{apiVersion: v1, kind: Service, metadata: {name: my-db}, spec: {ports: [{name: sql-wire, port: 5432}, {name: stats, port: 8125, protocol: UDP}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {COLOUR: red, SHAPE: round, RAW: $(COLOUR)}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {PASSWORD: "two words"}}`)
	service := e.Kubectl("get", "service", "my-db", "-o", "jsonpath={.spec.clusterIP}")
	pod := e.pod("env", `
containers:
- command: [sh, -c, 'echo "$0 $1 in $PWD"; `+strings.ReplaceAll(cluster.Idle, "'", "''")+`', $(COLOUR)]
  args: [$$(COLOUR)]
  workingDir: /tmp
  resources: {requests: {cpu: 15m, memory: 20Mi}, limits: {memory: 64Mi}}
  envFrom:
  - configMapRef: {name: settings}
  - {prefix: DB_, secretRef: {name: login}}
  - configMapRef: {name: absent, optional: true}
  env:
  - {name: SHAPE, value: square}
  - {name: MIXED, value: "$(COLOUR) $(SHAPE) $(LATER) $$(COLOUR) $(MY_DB_SERVICE_PORT) $5"}
  - {name: LATER, value: late}
  - {name: KEY, valueFrom: {configMapKeyRef: {name: settings, key: SHAPE}}}
  - {name: SECRET, valueFrom: {secretKeyRef: {name: login, key: PASSWORD}}}
  - {name: NO_KEY, valueFrom: {secretKeyRef: {name: login, key: absent, optional: true}}}
  - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
  - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
  - {name: MILLICORES, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
  - {name: MEGABYTES, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
  - {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}`)
	pod.Labels = map[string]string{"tier": "back"}
	pod = e.Run(pod)
	e.WaitLog(pod, "main", "red $(COLOUR) in /tmp\n")

	got := map[string]string{}
	for line := range strings.SplitSeq(e.Exec(pod, "main", "env"), "\n") {
		name, value, _ := strings.Cut(line, "=")
		got[name] = value
	}
	for name, want := range map[string]string{
		"COLOUR": "red", "SHAPE": "square", "RAW": "$(COLOUR)", "DB_PASSWORD": "two words",
		"MIXED": "red square $(LATER) $(COLOUR) 5432 $5", "KEY": "round", "SECRET": "two words",
		"POD": "env", "TIER": "back", "NODE": cluster.NodeName, "POD_IP": pod.Status.PodIP, "HOST_IPS": e.NodeIP,
		"MILLICORES": "15", "MEGABYTES": "64", "CPU_LIMIT": fmt.Sprint(e.Node().Status.Allocatable.Cpu().MilliValue()),
		"MY_DB_SERVICE_HOST": service, "MY_DB_SERVICE_PORT_SQL_WIRE": "5432", "MY_DB_PORT": "tcp://" + service + ":5432",
		"MY_DB_PORT_8125_UDP_ADDR": service, "KUBERNETES_SERVICE_PORT": "443",
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
	for _, name := range []string{"NO_KEY", "HEADLESS_SERVICE_HOST"} {
		if value, set := got[name]; set {
			t.Errorf("%s is %q, want it unset", name, value)
		}
	}

	unlinked := e.Run(e.pod("unlinked", "enableServiceLinks: false"))
	e.prints(unlinked, "main", "env | grep _SERVICE_HOST | cut -d= -f1", "KUBERNETES_SERVICE_HOST")
}

func TestContainerWaitsForItsConfigMap(t *testing.T) {
	e := parallel(t)
	e.Apply("{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: me}}")
	pod := e.Create(e.pod("waits", `
containers:
- {name: late, envFrom: [{configMapRef: {name: late}}]}
- {name: keyless, env: [{name: A, valueFrom: {secretKeyRef: {name: login, key: password}}}]}
- {name: fine}`))
	e.waiting(pod, "late", "CreateContainerConfigError", `"late" not found`)
	e.waiting(pod, "keyless", "CreateContainerConfigError", "couldn't find key password in Secret "+e.Namespace+"/login")
	e.told(pod, "Failed", `"late" not found`)
	if pod = e.running(pod, "fine"); pod.Status.Phase != v1.PodPending {
		t.Errorf("the phase is %s, want Pending", pod.Status.Phase)
	}

	e.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: late}, data: {A: here}}")
	pod = e.running(pod, "late")
	e.prints(pod, "late", "echo $A", "here")
	if n := cluster.Status(pod, "late").RestartCount; n != 0 {
		t.Errorf("the wait counted as %d restarts", n)
	}
}

func TestEnvironmentThatNoProcessCouldHave(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet expands variables until it runs out of memory")
	e := parallel(t)
	e.Apply("{apiVersion: v1, kind: Secret, metadata: {name: binary}, data: {KEY: aHVzaABodXNo}}")
	pod := e.pod("huge", "containers: [{name: doubles, env: [{name: A, value: x}]}, {name: binary, envFrom: [{secretRef: {name: binary}}]}]")
	for range 24 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, v1.EnvVar{Name: "A", Value: "$(A)$(A)"})
	}
	pod = e.Create(pod)
	e.waiting(pod, "doubles", "CreateContainerConfigError", "variable A takes the container past 6 MiB")
	pod = e.waiting(pod, "binary", "CreateContainerConfigError", "variable KEY holds a NUL byte")
	if strings.Contains(fmt.Sprint(pod.Status.String(), e.Events(pod), e.AgentLog()), "hush") {
		t.Error("the secret's value is in the pod's status, its events or the agent's log")
	}
}
