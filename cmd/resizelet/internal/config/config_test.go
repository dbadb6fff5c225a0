package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/actors/node"
)

const header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// try loads k.yaml, with drop-ins d/0.conf and so on, from a new working directory.
func try(t *testing.T, flags string, files ...string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	args := []string{"--kubeconfig=kubeconfig", "--hostname-override=Lab"}
	for i, text := range files {
		name, flag := "k.yaml", "--config=k.yaml"
		if i > 0 {
			name, flag = fmt.Sprintf("d/%d.conf", i-1), "--config-dir=d"
		}
		args = append(args, flag)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	command, err := Parse(append(args, strings.Fields(flags)...))
	if err != nil {
		return nil, err
	}
	return command.Load()
}

func load(t *testing.T, flags string, files ...string) *Config {
	t.Helper()
	config, err := try(t, flags, files...)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestDefaults(t *testing.T) {
	c := load(t, "", header)
	equal(t, "name", c.Node.Name, "lab")
	equal(t, "root", c.Layout.Root, "/var/lib/kubelet")
	equal(t, "resize", c.Agent, AgentConfig{
		ShrinkWatch: 5 * time.Second, ShrinkPatience: 5 * time.Minute, RelistPeriod: time.Minute, DirectCgroupWrites: true,
		MetricsAddress: MetricsAddress{HostPort: "127.0.0.1:9257"}, AdminSocket: "/run/resizelet/admin.sock",
	})
	equal(t, "margins", c.Node.Reserved.Eviction, map[v1.ResourceName]node.Margin{"memory": {Amount: 100 << 20}, "ephemeral-storage": {Share: 0.1}})
	c = load(t, "")
	equal(t, "anonymous", *c.Kubelet.Authentication.Anonymous.Enabled, false)
	equal(t, "authorization", c.Kubelet.Authorization.Mode, "Webhook")
	equal(t, "ignored", c.Ignored, nil)
}

func TestKubeadmFileHoweverSaved(t *testing.T) {
	text := read(t, "../../../../test/e2e/node/testdata/kubeadm.yaml")
	want := load(t, "", text)
	equal(t, "ignored", want.Ignored, nil)
	equal(t, "a timeout of 0s", want.Runtime.Timeout, 2*time.Minute)
	equal(t, "an empty endpoint", want.Runtime.Endpoint, "unix:///run/containerd/containerd.sock")

	f, err := readFile("k.yaml")
	if err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.MarshalIndent(f.values, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"byte order mark": "\ufeff" + text,
		"markers":         "# by kubeadm\n---\n" + text + "---\n",
		"yes and no":      strings.NewReplacer("true", "yes", "false", "no").Replace(text),
		"JSON":            string(asJSON),
		"escaped JSON":    strings.ReplaceAll(string(asJSON), "/", `\/`),
	} {
		got := load(t, "", text)
		equal(t, name, got.Kubelet, want.Kubelet)
		equal(t, name+": ignored", got.Ignored, nil)
	}
}

func TestLaterSourcesWin(t *testing.T) {
	c := load(t, "--system_reserved cpu=1 --system-reserved memory=1Gi --healthz-port 0 --oom-score-adj -5 --cpu-cfs-quota=false -v 4 --feature-gates B=true",
		header+"maxPods: 1\npodsPerCore: 4\nclusterDNS: [10.0.0.1, 10.0.0.2]\nkubeReserved: {cpu: 100m, pid: '7'}\nsystemReserved: {pid: '9'}\nfeatureGates: {A: true}",
		header+"maxPods: 2\nclusterDNS: [10.0.0.3]\nkubeReserved: {memory: 1Gi, pid: null}",
		header+"maxPods: 3\npodsPerCore: 0")
	equal(t, "pods", []int32{c.Node.MaxPods, c.Node.PodsPerCore}, []int32{3, 0})
	equal(t, "DNS", fmt.Sprint(c.Pods.ClusterDNS), "[10.0.0.3]")
	reserved := c.Node.Reserved.Daemons
	equal(t, "reserved", fmt.Sprint(len(reserved), reserved.Cpu(), reserved.Memory()), "2 1100m 2Gi")
	equal(t, "healthz port", *c.Kubelet.HealthzPort, 0)
	equal(t, "quota", c.Pods.CPUQuota, false)
	equal(t, "process", c.Process, Process{OOMScoreAdj: -5, MaxOpenFiles: 1000000})
	equal(t, "log level", c.Agent.LogLevel.String(), "DEBUG")
	equal(t, "gates", c.Kubelet.FeatureGates, map[string]bool{"A": true, "B": true})
}

func TestEvictionDefaults(t *testing.T) {
	const memory = "evictionHard: {memory.available: 1Gi}\n"
	for name, c := range map[string]struct {
		flags string
		files []string
		want  int
	}{
		"none given":   {"", []string{header}, 5},
		"an empty":     {"", []string{header + "evictionHard: {}"}, 0},
		"one":          {"", []string{header + memory}, 1},
		"one, merged":  {"", []string{header + memory + "mergeDefaultEvictionSettings: true"}, 5},
		"a drop-in":    {"", []string{header, header + memory}, 5},
		"no main file": {"--config=", []string{header, header + memory}, 1},
		"no file":      {"", nil, 0},
		"a flag":       {"--eviction-hard memory.available<1Gi", []string{header}, 1},
	} {
		equal(t, name, len(load(t, c.flags, c.files...).Kubelet.EvictionHard), c.want)
	}
}

func TestSettingsThatDependOnOthers(t *testing.T) {
	c := load(t, "", header+"nodeStatusUpdateFrequency: 4s\nreservedSystemCPUs: 0-1,4\nkubeReserved: {cpu: '1'}\nstaticPodPath: pods\nresolvConf: ''\n"+
		"enforceNodeAllocatable: []\nevictionHard: {nodefs.available: 100%}")
	dir, _ := os.Getwd()
	equal(t, "report period", c.Node.ReportPeriod, 4*time.Second)
	equal(t, "reserved CPUs", c.Node.Reserved.Daemons.Cpu().Value(), 3)
	equal(t, "unenforced", c.Node.Reserved.Unenforced, true)
	equal(t, "a threshold that is off", c.Node.Reserved.Eviction["ephemeral-storage"], node.Margin{})
	equal(t, "relative path", c.Static.Path, dir+"/pods")
	equal(t, "no resolver file", c.Pods.ResolvConf, "")
	for text, want := range map[string]int{"": 10, "serializeImagePulls: false": 10, "serializeImagePulls: true": 1, "maxParallelImagePulls: 3": 3} {
		equal(t, "pulls with "+text, load(t, "", header+text).Pulls.Parallel, want)
	}
}

func TestIgnored(t *testing.T) {
	c := load(t, "--containerd /x --exit-on-lock-contention --storage-driver-password=s3cret --containerd /y --max-pods 7 --read-only-port 1",
		header+"maxpods: 3\nauthentication:\n  colour: blue\nhairpinMode: none\nsyncFrequency: 1m\nfeatureGates: {Odd: true}\nport: 1\nport: 2\n---\nport: 3")
	equal(t, "values", []int32{c.Node.MaxPods, c.Node.Port}, []int32{7, 2})
	equal(t, "ignored", c.Ignored, []string{
		"port (k.yaml:9: set again on line 10)",
		"a further document (k.yaml:11: only the first is read)",
		"authentication.colour (k.yaml:5: unknown)",
		"maxpods (k.yaml:3: unknown)",
		"--containerd", "--exit-on-lock-contention", "--storage-driver-password",
		"hairpinMode (k.yaml:6)",
		"readOnlyPort (--read-only-port: nothing is served without authentication)",
		"featureGates.Odd (k.yaml:8)",
	})
}

func TestDifferences(t *testing.T) {
	before := load(t, "--node-labels=pool=db --cloud-provider=external", header+
		"maxPods: 1000000\nkubeReserved: {memory: 1Gi}\nclusterDNS: [10.0.0.1]\nauthentication: {anonymous: {enabled: true}}")
	after := load(t, "", header+"kubeReserved: {memory: 1024Mi}\nevictionSoft: {}\nmemorySwap: {swapBehavior: NoSwap}\nfeatureGates: {Odd: true}")
	equal(t, "differences", Differences(before, after), []Difference{
		{"--cloud-provider", "external", ""},
		{"--node-labels pool", "pool=db", ""},
		{"authentication.anonymous.enabled", "true", "false"},
		{"clusterDNS", "[10.0.0.1]", ""},
		{"maxPods", "1000000", "110"},
	})
}

func TestAKubeletsPathsStartFromItsOwnDirectory(t *testing.T) {
	c := ParseKubelet([]string{"--config=k.yaml", "--root-dir=root", "--config-dir=/etc/k.d"}, "/srv")
	equal(t, "paths", append(c.Files(), c.Layout().Root), []string{"/srv/k.yaml", "/etc/k.d", "/srv/root"})
}

func TestEveryFileIsRead(t *testing.T) {
	_, err := try(t, "--port=-1", "- a", header+"maxPods: many\ncgroupDriver: none", "kind: Pod")
	for _, want := range []string{"k.yaml:1: expected settings", "d/0.conf:3: maxPods", "d/0.conf:4: cgroupDriver", "d/1.conf:1: the file must say", "--port: "} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in %v", want, err)
		}
	}
}

func refuses(t *testing.T, want, flags string, files ...string) {
	t.Helper()
	if _, err := try(t, flags, files...); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want an error with %q, got %v", want, err)
	}
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		"cpuManagerPolicy: static": "k.yaml:3: cpuManagerPolicy: static needs reservedSystemCPUs",
		"cpuManagerPolicy: Static": "k.yaml:3: cpuManagerPolicy:",
		"cpuManagerPolicy: static\nreservedSystemCPUs: '0'\ncpuManagerPolicyOptions: {align-by-socket: 'true'}": "the option align-by-socket is not supported",
		"topologyManagerPolicy: restricted\ntopologyManagerPolicyOptions: {max-allowable-numa-nodes: '16'}":     "the option max-allowable-numa-nodes is not supported",
		"memoryManagerPolicy: Static": "Static needs some memory in reservedMemory",
		"memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]": "comes to 1Gi, and must equal the 100Mi",

		"memorySwap:\n  swapBehavior: UnlimitedSwap":    "k.yaml:4: memorySwap.swapBehavior: ",
		"memoryThrottlingFactor: 1.5":                   "k.yaml:3: memoryThrottlingFactor: ",
		"port: 1\n\tmaxPods: 3":                         "k.yaml: near line 4: found a tab",
		"port: 1\nclusterDNS: [a\nmaxPods: 3":           "k.yaml: near line 4: did not find expected",
		"port: 1\n- a":                                  "k.yaml: near line 3: did not find expected key",
		"logging:\n\tverbosity: 3":                      "not tabs",
		"port: *missing":                                "k.yaml: unknown anchor 'missing'",
		"port: 1\nclusterDomain: caf\xe9":               "k.yaml: incomplete UTF-8",
		"maxPods: 99999999999":                          "k.yaml:3: maxPods: expected a whole number",
		"clusterDNS: 10.0.0.1":                          "k.yaml:3: clusterDNS: expected a list, found string",
		"clusterDNS: [ten]":                             `k.yaml:3: clusterDNS: "ten" is not an IP`,
		"authentication:\n  webhook:\n    cacheTTL: 2x": "k.yaml:5: authentication.webhook.cacheTTL: ",
		"kubeReserved:\n  cpu: 1\n  memory: 1Gi":        "k.yaml:4: kubeReserved.cpu: expected a string",
		"kubeReserved:\n  memory: 1GB":                  `k.yaml:4: kubeReserved.memory: "1GB" is not a quantity`,
		"systemReserved: {gpu: '1'}":                    "k.yaml:3: systemReserved.gpu: ",
		"evictionHard:\n  memory.available: lots":       "evictionHard: memory.available: ",
		"evictionSoft: {memory.available: 1Gi}":         "k.yaml:3: evictionSoft: memory.available needs",
		"reservedSystemCPUs: 0-99999999999":             "k.yaml:3: reservedSystemCPUs: ",
		"registerWithTaints: [{key: a, effect: Maybe}]": `k.yaml:3: registerWithTaints: the taint "a"`,
		"imageGCHighThresholdPercent: 50":               "k.yaml:3: imageGCHighThresholdPercent: the value must be above",
		"tlsCertFile: /a":                               "k.yaml:3: tlsCertFile: a certificate needs",
		"containerRuntimeEndpoint: tcp://host:1":        "k.yaml:3: containerRuntimeEndpoint: the endpoint must be a socket",
		"port: -1\ncgroupDriver: sytemd":                "k.yaml:3: port: -1 is not between 1 and 65535\nk.yaml:4: cgroupDriver: ",
		"#" + strings.Repeat(" ", maxFileSize):          "k.yaml is larger than 1 MiB",
	} {
		refuses(t, want, "", header+text)
	}
	refuses(t, "k.yaml:1: the file is empty", "", "")
	refuses(t, "k.yaml: near line 3: did not find expected ','", "", "{\n\"a\": 1,\n\"b\": {}\n\"c\": 3,\n\"d\": 4\n}")
	refuses(t, "k.yaml:1: expected settings", "", "- a")
	refuses(t, "k.yaml: mapping values", "", "a: b: c")
	refuses(t, "k.yaml:2: the file must say kind: KubeletConfiguration", "", "apiVersion: v1\nkind: Config")
	refuses(t, "d/1.conf:3: maxPods: -1 is below 0", "", header+"maxPods: 5", header, header+"maxPods: -1")
	refuses(t, "open absent.yaml", "--config absent.yaml")
	refuses(t, "--config-dir", "--config-dir absent")
}

func TestBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"--kubeconfig=":                              "--kubeconfig is required",
		"--cpu-manager-policy=static":                "--cpu-manager-policy: cpuManagerPolicy: static needs",
		"--reserved-memory=memory=1Gi":               "is not a NUMA node and its amounts",
		"--image-credential-provider-config=/a":      "needs --image-credential-provider-bin-dir",
		"--max-pod 30":                               `"--max-pod" is not a flag of resizelet or of the kubelet; the nearest is --max-pods`,
		"--version=v1.33.1":                          "not a version of Kubernetes 1.34",
		"--version=maybe":                            "neither true nor false",
		"--max-pods=many":                            `"many" for "--max-pods"`,
		"--rotate-certificates false":                `"false" is not a flag`,
		"--hostname-override=a_b":                    "cannot name a Node",
		"--node-ip=10.0.0.1,10.0.0.2":                "one IPv4 and one IPv6",
		"--node-ip=10.0.0.1,::":                      "one IPv4 and one IPv6",
		"--node-ip=127.0.0.1":                        "cannot reach",
		"--node-labels=node-role.kubernetes.io/db=1": "may not give itself",
		"--node-labels=pool":                         "key=value",
		"--register-with-taints=a=b":                 "has the effect",
		"--cloud-provider=aws":                       "use external",
		"--shrink-patience=25h":                      "not a time from 0s to 24h",
		"--shrink-watch=-1s":                         "not a time from 0s to 24h",
	} {
		refuses(t, want, flags)
	}
}

func TestActionsNeedNoCluster(t *testing.T) {
	for flag, want := range map[string]Action{"--version": ShowVersion, "--version=raw": ShowVersion, "-h": ShowHelp, "--thaw": Thaw} {
		if c, err := Parse([]string{"--hostname-override=lab", flag}); err != nil || c.Action != want {
			t.Errorf("%s: %+v, %v", flag, c, err)
		}
	}
}

// A newer k8s.io/kubelet brings settings that somebody must decide about.
func TestManualListsEverySettingInItsPlace(t *testing.T) {
	manual := read(t, "../../../../docs/configuration.md")
	section := func(title string) string {
		_, rest, _ := strings.Cut(manual, "\n### "+title+"\n")
		text, _, _ := strings.Cut(rest, "\n#")
		return text
	}
	place := map[string]string{}
	for name := range fieldsByName(reflect.TypeFor[kubeletconfig.KubeletConfiguration]()) {
		place[name] = "Honoured"
	}
	put := func(path, title string) {
		parent, _, _ := strings.Cut(path, ".")
		delete(place, parent)
		place[path] = title
	}
	for path := range harmless {
		put(path, "Ignored")
	}
	for gate := range podGates {
		put(gate, "Not honoured")
	}
	for _, r := range refusals(defaults(Oldest)) {
		put(r.path, "Refused")
	}
	for path, title := range place {
		if !strings.Contains(section(title), "`"+path+"`") {
			t.Errorf("%s is not under %s in docs/configuration.md", path, title)
		}
	}
}
