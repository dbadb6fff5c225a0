package node

import (
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func list(text string) v1.ResourceList {
	l := v1.ResourceList{}
	for field := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(field, "=")
		l[v1.ResourceName(name)] = resource.MustParse(amount)
	}
	return l
}

func hostFiles() fstest.MapFS {
	host := fstest.MapFS{}
	for name, text := range map[string]string{
		"sys/devices/system/cpu/online":                            "0-2,5\n",
		"proc/meminfo":                                             "MemTotal:        8388608 kB\nSwapTotal:  1024 kB\n",
		"proc/sys/kernel/pid_max":                                  "32768\n",
		"proc/sys/kernel/threads-max":                              "9000\n",
		"sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages":    "256\n",
		"sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages": "1\n",
		"usr/lib/os-release":                                       "NAME=x\nPRETTY_NAME=\"Some OS 1\"\n",
	} {
		host[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return host
}

func TestCapacityOfAMachine(t *testing.T) {
	m, err := readMachine(hostFiles(), t.TempDir()+"/not/made/yet")
	if err != nil || m.storage <= 0 {
		t.Fatalf("storage %d, error %v", m.storage, err)
	}
	equal(t, "OS", m.osImage, "Some OS 1")
	equal(t, "swap", m.swap, 1<<20)

	m.storage = 100 << 30
	f := facts{machine: m, Settings: Settings{MaxPods: 110, PodsPerCore: 10, EphemeralStorage: true, Reserved: Reserved{
		Daemons:  list("cpu=250m memory=1Gi pid=1000"),
		Eviction: map[v1.ResourceName]Margin{v1.ResourceMemory: {Amount: 100 << 20}, v1.ResourceEphemeralStorage: {Share: 0.1}},
	}}}
	published := &v1.Node{Status: v1.NodeStatus{Capacity: list("cpu=99 hugepages-32Mi=1Gi example.com/dongle=2")}}
	const pages = " hugepages-2Mi=512Mi hugepages-1Gi=1Gi"
	view := f.view(published)
	equal(t, "capacity", view.Capacity, list("cpu=4 memory=8Gi pods=40 ephemeral-storage=100Gi example.com/dongle=2"+pages))
	// A tenth in single precision is 160 bytes more than a tenth.
	equal(t, "allocatable", view.Allocatable, list("cpu=3750m memory=5532Mi pods=40 ephemeral-storage=96636764000 example.com/dongle=2"+pages))
	equal(t, "the limit of all pods", view.PodsLimit, list("cpu=3750m memory=7Gi pid=8000"+pages))
	if err := f.Reserved.Check(view.Capacity); err != nil {
		t.Error(err)
	}

	f.Reserved.Unenforced = true
	equal(t, "the limit when not enforced", f.view(published).PodsLimit, list("cpu=4 memory=8Gi pid=9000"+pages))

	f.Reserved.Daemons = list("memory=8Gi")
	equal(t, "memory when all is reserved", f.view(published).Allocatable[v1.ResourceMemory], resource.MustParse("0"))
	if err := f.Reserved.Check(view.Capacity); err == nil || !strings.Contains(err.Error(), "8292Mi of memory") {
		t.Errorf("reserving too much gave %v", err)
	}
}

func TestMachineOfUnknownSize(t *testing.T) {
	for _, name := range []string{"proc/meminfo", "sys/devices/system/cpu/online"} {
		host := hostFiles()
		delete(host, name)
		if _, err := readMachine(host, "/"); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("without %s: %v", name, err)
		}
	}
}

func ips(text string) (ips []netip.Addr) {
	for field := range strings.FieldsSeq(text) {
		ips = append(ips, netip.MustParseAddr(field))
	}
	return ips
}

func TestChooseIP(t *testing.T) {
	local := ips("127.0.1.1 10.0.0.1 fd00::1 fe80::1")
	for _, c := range []struct {
		named    string
		preferV6 bool
		want     string
	}{
		{"127.0.1.1 10.9.9.9 fd00::1 10.0.0.1", false, "10.0.0.1"},
		{"10.0.0.1 fe80::1 fd00::1", true, "fd00::1"},
		{"fd00::1", false, "fd00::1"},
		{"::ffff:10.0.0.1", false, "10.0.0.1"},
		{"127.0.1.1", false, "invalid IP"},
	} {
		got, _ := chooseIP(ips(c.named), local, c.preferV6)
		equal(t, c.named, got.String(), c.want)
	}
}

func TestHostIPs(t *testing.T) {
	equal(t, "host IPs", hostIPs([]v1.NodeAddress{
		{Type: v1.NodeHostName, Address: "10.0.0.9"},
		{Type: v1.NodeExternalIP, Address: "2001:db8::1"},
		{Type: v1.NodeInternalIP, Address: "10.0.0.1"},
		{Type: v1.NodeInternalIP, Address: "10.0.0.2"},
	}), []string{"10.0.0.1", "2001:db8::1"})
}

func TestAddressOfAnotherMachine(t *testing.T) {
	if _, err := findAddresses(t.Context(), Settings{IPs: ips("192.0.2.77")}); err == nil || !strings.Contains(err.Error(), "192.0.2.77") {
		t.Errorf("got %v", err)
	}
}

func TestLargestImages(t *testing.T) {
	images := []*runtimeapi.Image{
		{Size: 1, RepoTags: []string{"small"}},
		{Size: 9, RepoDigests: []string{"digest"}, RepoTags: strings.Fields("a b c d e f")},
	}
	equal(t, "the largest", largestImages(images, 1), []v1.ContainerImage{{SizeBytes: 9, Names: strings.Fields("digest a b c d")}})
	equal(t, "no bound", len(largestImages(images, -1)), 2)
	equal(t, "none", largestImages(images, 0), []v1.ContainerImage{})
}
