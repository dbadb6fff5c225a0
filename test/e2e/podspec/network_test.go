package podspec_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

// resolver prints resolv.conf as "servers / searches / options", since neither the order
// of its lines nor that of its options matters.
const resolver = `f=/etc/resolv.conf; echo $(sed -n 's/^nameserver //p' $f) / $(sed -n 's/^search //p' $f) / $(sed -n 's/^options //p' $f | tr ' ' '\n' | sort)`

func TestDNSPolicies(t *testing.T) {
	e := parallel(t)
	node := "10.244.255.53 / corp.test lab.test / ndots:1 timeout:1"
	inCluster := clusterDNS + " / " + e.Namespace + ".svc.cluster.test svc.cluster.test cluster.test corp.test lab.test"
	cases := []struct{ name, spec, want string }{
		{"cluster", "", inCluster + " / ndots:5"},
		{"default", "dnsPolicy: Default", node},
		{"host", "hostNetwork: true", node},
		{"host-in-cluster", `{hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet, dnsConfig: {searches: [lab.test, own.test], options: [{name: ndots, value: "2"}, {name: edns0}]}}`,
			inCluster + " own.test / edns0 ndots:2"},
		{"none", "{dnsPolicy: None, dnsConfig: {nameservers: [10.244.255.1], searches: [own.test]}}", "10.244.255.1 / own.test /"},
		{"crowded", "{dnsPolicy: Default, dnsConfig: {nameservers: [10.244.255.1, 10.244.255.2, 10.244.255.3]}}",
			strings.Replace(node, " /", " 10.244.255.1 10.244.255.2 /", 1)},
	}
	for _, c := range cases {
		e.Create(e.pod(c.name, c.spec))
	}
	for _, c := range cases {
		pod := e.WaitReady(cluster.Pod(c.name))
		e.prints(pod, "main", resolver, c.want)
		if c.name == "crowded" {
			e.told(pod, "DNSConfigForming", "10.244.255.53 10.244.255.1 10.244.255.2")
		}
	}
}

func TestHostnameAndHosts(t *testing.T) {
	e := parallel(t)
	named := e.Create(e.pod("named", `
hostname: db-0
subdomain: db
hostAliases: [{ip: 10.244.255.7, hostnames: [a.test, b.test]}]
volumes: [{name: own, hostPath: {path: `+e.WriteFile("hosts", []byte("127.0.0.1 mine\n"))+`}}]
containers:
- {name: main, securityContext: {runAsUser: 1000}}
- {name: own, volumeMounts: [{name: own, mountPath: /etc/hosts}]}`))
	long := e.Create(e.pod(strings.Repeat("a", 62)+"-long", ""))
	full := e.Create(e.pod("full", "{hostname: h, subdomain: s, setHostnameAsFQDN: true}"))
	tooLong := e.Create(e.pod("too-long", "{hostname: "+strings.Repeat("h", 60)+", subdomain: s, setHostnameAsFQDN: true}"))

	named = e.WaitReady(named)
	e.prints(named, "main", "hostname", "db-0")
	e.prints(named, "main", "cat /etc/hosts", fmt.Sprintf(`# Kubernetes-managed hosts file.
127.0.0.1	localhost
::1	localhost ip6-localhost ip6-loopback
fe00::0	ip6-localnet
fe00::0	ip6-mcastprefix
fe00::1	ip6-allnodes
fe00::2	ip6-allrouters
%s	db-0.db.%s.svc.cluster.test	db-0

# Entries added by HostAliases.
10.244.255.7	a.test	b.test`, named.Status.PodIP, e.Namespace))
	e.prints(named, "own", "cat /etc/hosts", "127.0.0.1 mine")
	e.prints(e.WaitReady(long), "main", "hostname", strings.Repeat("a", 62))
	e.prints(e.WaitReady(full), "main", "hostname", "h.s."+e.Namespace+".svc.cluster.test")
	e.told(tooLong, "FailedCreatePodSandBox", "too long")
}

func TestNamespaces(t *testing.T) {
	e := parallel(t)
	own := e.Create(e.pod("own", "containers: [{name: a}, {name: b}]"))
	shared := e.Create(e.pod("shared", "{shareProcessNamespace: true, containers: [{name: a}, {name: b}]}"))
	host := e.Run(e.pod("host", `
{hostNetwork: true, hostPID: true, hostIPC: true, hostAliases: [{ip: 10.244.255.7, hostnames: [a.test]}],
 containers: [{name: a, env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]}]}`))
	own, shared = e.WaitReady(own), e.WaitReady(shared)

	for _, kind := range []string{"net", "ipc", "pid"} {
		script := "readlink /proc/self/ns/" + kind
		node, err := os.Readlink("/proc/self/ns/" + kind)
		e.Must(err)
		e.prints(host, "a", script, node)
		e.prints(shared, "a", script, e.Exec(shared, "b", script))
		a, b := e.Exec(own, "a", script), e.Exec(own, "b", script)
		if a == node || e.Exec(shared, "a", script) == node || (a == b) != (kind != "pid") {
			t.Errorf("the node has %s, and an ordinary pod's containers %s and %s", node, a, b)
		}
	}
	e.prints(host, "a", "echo $IP $(hostname)", e.NodeIP+" "+cluster.NodeName)
	nodeHosts, err := os.ReadFile("/etc/hosts")
	e.Must(err)
	e.prints(host, "a", "cat /etc/hosts",
		"# Kubernetes-managed hosts file (host network).\n"+string(nodeHosts)+"\n# Entries added by HostAliases.\n10.244.255.7\ta.test")

	e.Kubectl("debug", "own", "--profile=general", "--image="+cluster.Busybox, "--container=debug", "--target=b", "--", "sh", "-c", cluster.Idle)
	e.prints(e.running(own, "debug"), "debug", "readlink /proc/self/ns/pid", e.Exec(own, "b", "readlink /proc/self/ns/pid"))
}

const serve = `command: [sh, -c, "hostname >/tmp/index.html; exec httpd -f -p 80 -h /tmp"]`

func (e env) serves(port, want string) {
	e.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: cluster.Patience()}
	e.Eventually("host port "+port, func() error {
		response, err := client.Get("http://" + net.JoinHostPort(e.NodeIP, port))
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if body, _ := io.ReadAll(response.Body); string(body) != want+"\n" {
			return fmt.Errorf("the server answers %q", body)
		}
		return nil
	})
}

func TestHostPort(t *testing.T) {
	e := parallel(t)
	spec := "containers: [{" + serve + ", ports: [{containerPort: 80, hostPort: 8080}]}]"
	first := e.Run(e.pod("first", spec))
	e.serves("8080", "first")
	e.refused(e.Create(e.pod("clash", spec)), "NodePorts", "free ports")
	e.Delete(first)
	e.Run(e.pod("second", spec))
	e.serves("8080", "second")
}

func TestHostPortOfASidecar(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet reserves a sidecar's host port and does not map it")
	e := parallel(t)
	e.Run(e.pod("proxied", "initContainers: [{name: proxy, restartPolicy: Always, "+serve+", ports: [{containerPort: 80, hostPort: 8081}]}]"))
	e.serves("8081", "proxied")
}

func TestRuntimeClass(t *testing.T) {
	e := parallel(t)
	e.Apply(fmt.Sprintf(`
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: %s, overhead: {podFixed: {cpu: 20m, memory: 16Mi}}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: unheard-of}, handler: unheard-of}`, cluster.OtherHandler))
	lost := e.Create(e.pod("lost", "runtimeClassName: unheard-of"))
	pod := e.Run(e.pod("heavy", "{runtimeClassName: heavy, containers: [{resources: {requests: {cpu: 10m}, limits: {cpu: 500m, memory: 64Mi}}}]}"))
	if got := e.Sandboxes(pod)[0].GetRuntimeHandler(); got != cluster.OtherHandler {
		t.Errorf("the sandbox's handler is %q", got)
	}
	if got, want := e.PodCgroup(pod).Limits(), (cluster.Limits{Weight: cluster.Weight(30), MilliCPU: 520, Memory: 80 << 20}); got != want {
		t.Errorf("the pod's cgroup has %+v, want %+v with the overhead", got, want)
	}
	e.told(lost, "FailedCreatePodSandBox", "unheard-of")
	e.Delete(lost)
}
