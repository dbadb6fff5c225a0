package podspec_test

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

var paritySpecs = map[string]string{
	"bare": "",
	"host": `
{hostNetwork: true, hostPID: true, hostIPC: true, priorityClassName: system-node-critical,
 containers: [{securityContext: {privileged: true}, resources: {requests: {memory: 32Mi}}, ports: [{containerPort: 9100}]}]}`,
	"pooled": `
resources: {requests: {cpu: 50m, memory: 512Mi}, limits: {cpu: 500m, memory: 1Gi}}
containers: [{resources: {requests: {cpu: 10m, memory: 64Mi}}}, {name: capped, resources: {requests: {cpu: 10m}, limits: {cpu: 200m, memory: 64Mi}}}]`,
	"rich": `
hostname: db-0
subdomain: db
shareProcessNamespace: true
dnsPolicy: None
dnsConfig: {nameservers: [10.244.255.1], searches: [own.test], options: [{name: ndots, value: "2"}]}
securityContext:
  runAsUser: 1000
  runAsGroup: 2000
  fsGroup: 3000
  supplementalGroups: [4000]
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {level: "s0:c1,c2"}
  sysctls: [{name: kernel/shm_rmid_forced, value: "1"}]
volumes: [{name: scratch, emptyDir: {}}]
initContainers:
- {name: sidecar, restartPolicy: Always, resources: {requests: {cpu: 5m, memory: 8Mi}}}
containers:
- workingDir: /tmp
  stdin: true
  tty: true
  args: [$(A)]
  env: [{name: A, value: "<&>"}]
  ports: [{name: web, containerPort: 80, hostPort: 8090}, {containerPort: 53, protocol: UDP}]
  lifecycle: {preStop: {exec: {command: [echo, "<bye>"]}}}
  terminationMessagePath: /last
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts: [{name: scratch, mountPath: /scratch}]
  resources: {requests: {cpu: 33m, memory: 300Mi}, limits: {cpu: 777m, memory: 400M, hugepages-2Mi: 4Mi}}
  securityContext:
    runAsUser: 1001
    capabilities: {drop: [ALL], add: [NET_ADMIN]}
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    appArmorProfile: {type: Unconfined}`,
}

// asked is what the runtime was asked for, for one pod.
type asked struct {
	Sandbox    *runtimeapi.PodSandboxConfig
	Containers map[string]*runtimeapi.ContainerConfig
}

// addMemoryRequests adds the one annotation that resizelet must write and the kubelet does not.
func (a asked) addMemoryRequests(pod *v1.Pod) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		a.Containers[c.Name].Annotations["resizelet.io/created-memory-request"] = strconv.FormatInt(c.Resources.Requests.Memory().Value(), 10)
	}
}

// Labels, annotations, hashes, paths, sizes and security settings all at once:
// each agent runs the same pods, and containerd's records of them must agree.
func TestRuntimeIsAskedWhatTheKubeletAsks(t *testing.T) {
	e := env{cluster.New(t), t}
	e.pretendHugePages()
	records := map[cluster.Agent]map[string]asked{}
	for _, agent := range []cluster.Agent{cluster.Kubelet, cluster.DefaultAgent()} {
		e.RestartAgent(cluster.Settings{Agent: agent})
		e.WaitNode("huge pages", func(n *v1.Node) bool { return n.Status.Allocatable.Name("hugepages-2Mi", "").Value() == 8<<20 })
		var pods []*v1.Pod
		for name, spec := range paritySpecs {
			pod := e.pod(name, spec)
			pod.Labels, pod.Annotations = map[string]string{"app": name}, map[string]string{"note": "kept"}
			pods = append(pods, e.Create(pod))
		}
		records[agent] = map[string]asked{}
		for _, pod := range pods {
			records[agent][pod.Name] = e.asked(e.WaitReady(pod))
			if agent == cluster.Kubelet && cluster.DefaultAgent() != cluster.Kubelet {
				records[agent][pod.Name].addMemoryRequests(pod)
			}
		}
		e.refused(e.Create(e.pod("greedy", "containers: [{resources: {limits: {memory: 32Mi, hugepages-2Mi: 6Mi}}}]")), "OutOfhugepages-2Mi", "used: 4194304")
		e.Kubectl("delete", "pods", "--all")
	}
	// The kubelet repeats the AppArmor profile in a deprecated field, for older runtimes.
	deprecated := protocmp.IgnoreFields(&runtimeapi.LinuxContainerSecurityContext{}, "apparmor_profile")
	if diff := cmp.Diff(records[cluster.Kubelet], records[cluster.DefaultAgent()], protocmp.Transform(), deprecated); diff != "" {
		t.Errorf("-kubelet +%s:\n%s", cluster.DefaultAgent(), diff)
	}
}

// pretendHugePages shows the agent four pages, in the cluster's mount namespace
// alone. Reserving real ones would change the whole machine.
func (e env) pretendHugePages() {
	const file = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
	if _, err := os.Stat(file); err != nil {
		e.t.Skip("the kernel has no huge pages of 2 MiB")
	}
	e.Must(syscall.Mount(e.WriteFile("nr_hugepages", []byte("4\n")), file, "", syscall.MS_BIND, ""))
	e.t.Cleanup(func() { e.Must(syscall.Unmount(file, syscall.MNT_DETACH)) })
}

// chance matches the parts of paths that differ from one pod to the next.
var chance = regexp.MustCompile(`(kube-api-access-|/containers/[a-z]+/)[0-9a-z]+`)

func (e env) asked(pod *v1.Pod) asked {
	e.t.Helper()
	steady := func(info map[string]string) []byte {
		uid := string(pod.UID)
		text := strings.NewReplacer(uid, "UID", strings.ReplaceAll(uid, "-", "_"), "UID").Replace(info["info"])
		return []byte(chance.ReplaceAllString(text, "${1}ANY"))
	}
	var sandbox struct{ Config *runtimeapi.PodSandboxConfig }
	status, err := e.CRI.PodSandboxStatus(e.Ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: e.Sandboxes(pod)[0].GetId(), Verbose: true})
	e.Must(err)
	e.Must(json.Unmarshal(steady(status.GetInfo()), &sandbox))
	delete(sandbox.Config.Annotations, "kubernetes.io/config.seen") // a time
	slices.Sort(sandbox.Config.GetDnsConfig().GetOptions())         // the kubelet's are in a map's order

	record := asked{sandbox.Config, map[string]*runtimeapi.ContainerConfig{}}
	for _, c := range e.Containers(pod) {
		var container struct{ Config *runtimeapi.ContainerConfig }
		status, err := e.CRI.ContainerStatus(e.Ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.GetId(), Verbose: true})
		e.Must(err)
		e.Must(json.Unmarshal(steady(status.GetInfo()), &container))
		slices.SortFunc(container.Config.Envs, func(a, b *runtimeapi.KeyValue) int { return strings.Compare(a.Key, b.Key) })
		slices.SortFunc(container.Config.Linux.Resources.HugepageLimits, func(a, b *runtimeapi.HugepageLimit) int { return strings.Compare(a.PageSize, b.PageSize) })
		record.Containers[c.GetMetadata().GetName()] = container.Config
	}
	return record
}
