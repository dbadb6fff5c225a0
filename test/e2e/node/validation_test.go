package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/test/cluster"
)

// Each case is a pod's own fields, a bar, and its container's.
const (
	invalidSpecs = `
| resources: {limits: {memroy: 64Mi}}
| resources: {requests: {memory: -1}}
| resources: {requests: {cpu: 1}, limits: {cpu: 500m}}
| resources: {requests: {example.com/gpu: 1}}
| resources: {limits: {example.com/gpu: 500m}}
| resources: {limits: {"example.com/g p u": 1}}
| resources: {limits: {hugepages-2Mi: 2Mi}}
| resources: {limits: {cpu: 1, hugepages-2Mi: 3Mi}}
| resources: {limits: {cpu: 1, hugepages-large: 2Mi}}
| resources: {claims: [{name: gpu}]}
resources: {limits: {ephemeral-storage: 1Gi}} |
resources: {requests: {cpu: 1}} | resources: {requests: {cpu: 2}}
resources: {limits: {cpu: 1}} | resources: {requests: {cpu: 1}, limits: {cpu: 2}}
| resizePolicy: [{resourceName: cpu, restartPolicy: Restart}]
| resizePolicy: [{resourceName: disk, restartPolicy: NotRequired}]
| resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}, {resourceName: cpu, restartPolicy: NotRequired}]
restartPolicy: Never | resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]
| livenessProbe: {exec: {command: [ok]}, tcpSocket: {port: 80}}
| livenessProbe: {exec: {}}
| livenessProbe: {tcpSocket: {port: 80}, successThreshold: 2}
| startupProbe: {tcpSocket: {port: 80}, terminationGracePeriodSeconds: 0}
| readinessProbe: {tcpSocket: {port: 80}, terminationGracePeriodSeconds: 1}
| readinessProbe: {httpGet: {port: 80, scheme: https}}
| readinessProbe: {httpGet: {path: /}}
| readinessProbe: {httpGet: {port: "80"}}
| readinessProbe: {httpGet: {port: 80, httpHeaders: [{name: "a b", value: c}]}}
| readinessProbe: {tcpSocket: {port: 65536}}
| readinessProbe: {grpc: {port: 0}}
| lifecycle: {preStop: {}}
| lifecycle: {preStop: {sleep: {seconds: 31}}}
| lifecycle: {postStart: {sleep: {seconds: 1}, exec: {command: [ok]}}}
initContainers: [{name: init, image: app, readinessProbe: {tcpSocket: {port: 80}}}] |
initContainers: [{name: init, image: app, lifecycle: {preStop: {sleep: {seconds: 1}}}}] |
initContainers: [{name: init, image: app, restartPolicy: always}] |
initContainers: [{name: init, image: "app "}] |
| terminationMessagePolicy: Logs
| securityContext: {runAsUser: -1}
| securityContext: {runAsGroup: 2147483648}
| securityContext: {privileged: true, allowPrivilegeEscalation: false}
| securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}, allowPrivilegeEscalation: false}
| securityContext: {procMount: Unmasked}
| securityContext: {seccompProfile: {type: runtimeDefault}}
| securityContext: {seccompProfile: {type: Localhost, localhostProfile: ../p}}
| securityContext: {appArmorProfile: {type: Localhost}}
securityContext: {runAsUser: -1} |
securityContext: {fsGroup: -1} |
securityContext: {supplementalGroups: [-1]} |
securityContext: {fsGroupChangePolicy: Never} |
securityContext: {supplementalGroupsPolicy: strict} |
securityContext: {seccompProfile: {type: RuntimeDefault, localhostProfile: p}} |
securityContext: {sysctls: [{name: net/../kernel/panic, value: "1"}]} |
securityContext: {sysctls: [{name: kernel.msgmax, value: "1"}, {name: kernel.msgmax, value: "2"}]} |
hostPID: true, shareProcessNamespace: true |
| env: [{name: A, valueFrom: {}}]
| env: [{name: A, value: a, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
| env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIp}}}]
| env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels}}}]
| env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.memroy}}}]
| ports: [{name: Web_1, containerPort: 80}]
| ports: [{name: web, containerPort: 80}, {name: web, containerPort: 81}]
| ports: [{containerPort: 80, hostPort: 80}, {containerPort: 81, hostPort: 80}]
hostNetwork: true | ports: [{containerPort: 80, hostPort: 81}]
volumes: [{name: v, emptyDir: {}, hostPath: {path: /v}}] |
volumes: [{name: v, emptyDir: {sizeLimit: -1}}] |
volumes: [{name: v, hostPath: {path: /v, type: directory}}] |
volumes: [{name: v, hostPath: {path: /v/../w}}] |
volumes: [{name: v, downwardAPI: {defaultMode: 644}}] |
volumes: [{name: v, downwardAPI: {items: [{path: p}]}}] |
volumes: [{name: v, downwardAPI: {items: [{path: p, fieldRef: {fieldPath: status.podIP}}]}}] |
volumes: [{name: v, downwardAPI: {items: [{path: p, resourceFieldRef: {resource: limits.cpu}}]}}] |
volumes: [{name: v}] | volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /v}]
volumes: [{name: v}] | volumeMounts: [{name: v, mountPath: /v, subPath: a, subPathExpr: b}]
volumes: [{name: v}] | volumeMounts: [{name: v, mountPath: /v, mountPropagation: Shared}]
volumes: [{name: v}] | volumeMounts: [{name: v, mountPath: /v, recursiveReadOnly: Enabled}]
activeDeadlineSeconds: 0 |
hostAliases: [{ip: db, hostnames: [db]}] |
hostAliases: [{ip: 10.0.0.1, hostnames: ["a b"]}] |
dnsPolicy: None, dnsConfig: {} |
dnsConfig: {nameservers: [dns]} |
dnsConfig: {nameservers: [10.0.0.1, 10.0.0.2, 10.0.0.3, 10.0.0.4]} |
dnsConfig: {searches: ["a b"]} |
dnsConfig: {options: [{value: "1"}]} |
nodeSelector: {"a b": c} |
tolerations: [{effect: NoExecute}] |
tolerations: [{key: a, operator: Exists, value: b}] |
tolerations: [{key: a, effect: Never}] |
readinessGates: [{conditionType: "a b"}] |
schedulingGates: [{name: later}] |
os: {name: Linux} |`

	validSpecs = `
|
| resources: {requests: {cpu: 0}, limits: {cpu: 1, memory: 64Mi, ephemeral-storage: 1Gi, hugepages-2Mi: 4Mi, example.com/gpu: 1}}
resources: {limits: {cpu: 2, memory: 1Gi}} | resources: {limits: {cpu: 1}}
| resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}, {resourceName: memory, restartPolicy: RestartContainer}]
| livenessProbe: {httpGet: {host: 127.0.0.1, port: probe-port, scheme: HTTPS, httpHeaders: [{name: X-A, value: b}]}, terminationGracePeriodSeconds: 1}
| readinessProbe: {grpc: {port: 65535}, successThreshold: 2}, startupProbe: {exec: {command: [ok]}}
| lifecycle: {preStop: {sleep: {seconds: 30}}, postStart: {httpGet: {port: 80}}}
initContainers: [{name: side, image: app, restartPolicy: Always, readinessProbe: {tcpSocket: {port: 80}}}] |
initContainers: [{name: init, image: app, ports: [{containerPort: 80, hostPort: 80}]}] | ports: [{containerPort: 80, hostPort: 80}]
hostNetwork: true | ports: [{name: dns, containerPort: 53, protocol: UDP}, {name: dns-tcp, containerPort: 53}]
| securityContext: {runAsUser: 0, runAsGroup: 2147483647, capabilities: {add: [SYS_ADMIN]}, allowPrivilegeEscalation: false, procMount: Default}
securityContext: {seccompProfile: {type: Localhost, localhostProfile: a/b.json}, appArmorProfile: {type: Unconfined}, fsGroupChangePolicy: OnRootMismatch} |
securityContext: {sysctls: [{name: net/ipv4/conf/eth0.1/rp_filter, value: "1"}]} |
| env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a.b/c']"}}}, {name: B, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}]
| env: [{name: A, valueFrom: {resourceFieldRef: {resource: requests.hugepages-2Mi, divisor: 1Mi}}}]
volumes: [{name: v, hostPath: {path: /a..b, type: FileOrCreate}}] | volumeMounts: [{name: v, mountPath: /v, readOnly: true, recursiveReadOnly: IfPossible}]
volumes: [{name: v, projected: {defaultMode: 0400, sources: [{downwardAPI: {items: [{path: a/b, fieldRef: {fieldPath: metadata.labels}}]}}]}}] |
dnsPolicy: None, dnsConfig: {nameservers: ["fd00::1"], searches: [., a.b., _a.b], options: [{name: edns0}]}, hostAliases: [{ip: 10.0.0.1, hostnames: [a.b]}] |
tolerations: [{operator: Exists}, {key: a, value: b, effect: NoSchedule}], priorityClassName: system-node-critical, os: {name: linux}, activeDeadlineSeconds: 1 |`
)

// The kubelet has the apiserver's rules built in, and so needs no apiserver for them.
func TestManifestsAreValidatedAsTheAPIServerWould(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	file := filepath.Join(t.TempDir(), "web.yaml")
	for valid, specs := range map[bool]string{true: validSpecs, false: invalidSpecs} {
		for spec := range strings.SplitSeq(strings.TrimSpace(specs), "\n") {
			own, container, _ := strings.Cut(spec, "|")
			text := fmt.Appendf(nil, "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec: {nodeName: node, containers: [{name: main, image: app, %s}], %s}", container, own)
			var pod v1.Pod
			e.Must(yaml.UnmarshalStrict(text, &pod))
			_, err := e.Pods.Create(e.Ctx, &pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if valid && err != nil || !valid && !apierrors.IsInvalid(err) {
				t.Errorf("%s: the apiserver answers %v", spec, err)
			}
			e.Must(os.WriteFile(file, text, 0o600))
			if taken := len(static.Names(file, cluster.NodeName)) > 0; taken != valid {
				t.Errorf("%s: taken is %t, and the apiserver answers %v", spec, taken, err)
			}
		}
	}
}
