package executor

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/cri/podspec"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fixture(t *testing.T) (e *Executor, pod *v1.Pod, root string) {
	root = t.TempDir()
	e = &Executor{Layout: paths.Layout{Root: root + "/kubelet", PodLogs: root + "/pods", ContainerLogs: root + "/links"}, Node: func() podspec.Node { return podspec.Node{} }}
	return e, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "u1"}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "main"}}}}, root
}

func wantFiles(t *testing.T, root string, want ...string) {
	t.Helper()
	var got []string
	must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			got = append(got, path)
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("files: %q\nwant %q", got, want)
	}
}

func TestRemovingLogsSparesOtherRunsAndPods(t *testing.T) {
	e, pod, root := fixture(t)
	for _, name := range []string{"u1/main/1.log", "u1/main/1.log.20260101-000000.gz", "u1/main/10.log", "u10/main/0.log"} {
		must(t, write(root+"/pods/shop_web_"+name, "", 0o644))
	}
	owner := podspec.Owner{Namespace: "shop", Name: "web", Container: "main"}
	for id, name := range map[string]string{"a": "u1/main/1.log", "b": "u1/main/10.log", "c": "u10/main/0.log"} {
		must(t, e.linkLog(owner, id, root+"/pods/shop_web_"+name))
	}
	for range 2 { // each may be cut short and done again
		must(t, e.removeLogs(owner, &runtimeapi.ContainerStatus{Id: "a", LogPath: root + "/pods/shop_web_u1/main/1.log"}))
		wantFiles(t, root, "links/web_shop_main-b.log", "links/web_shop_main-c.log", "pods/shop_web_u1/main/10.log", "pods/shop_web_u10/main/0.log")
	}
	for range 2 {
		must(t, e.removePodLogs(pod))
		wantFiles(t, root, "links/web_shop_main-c.log", "pods/shop_web_u10/main/0.log")
	}
}

func TestRemovalStaysInTheLogDir(t *testing.T) {
	e, pod, root := fixture(t)
	must(t, write(root+"/data/0.log", "", 0o644))
	must(t, e.removeLogs(podspec.Owner{}, &runtimeapi.ContainerStatus{LogPath: root + "/pods/../data/0.log"}))
	pod.UID = "/../../data"
	must(t, e.removePodLogs(pod))
	wantFiles(t, root, "data/0.log")
}

func TestLinkOfALongNameFollowsTheNewestRun(t *testing.T) {
	e, _, root := fixture(t)
	owner := podspec.Owner{Namespace: "shop", Name: strings.Repeat("n", 253), Container: "main"}
	must(t, e.linkLog(owner, "a", root+"/pods/p/0.log"))
	must(t, e.linkLog(owner, "b", root+"/pods/p/1.log"))
	must(t, e.removeLogs(owner, &runtimeapi.ContainerStatus{Id: "a", LogPath: root + "/pods/p/0.log"}))
	if target, err := os.Readlink(root + "/links/" + strings.Repeat("n", 251) + ".log"); target != root+"/pods/p/1.log" {
		t.Errorf("the link leads to %q: %v", target, err)
	}
}

func TestHostsFileIsRewrittenOnlyOnAChange(t *testing.T) {
	e, pod, _ := fixture(t)
	file, err := e.writeHosts(pod, []string{"10.0.0.2"})
	must(t, err)
	long := time.Unix(1000, 0)
	must(t, os.Chtimes(file, long, long))
	before, err := os.Stat(file)
	must(t, err)
	for _, ip := range []string{"10.0.0.2", "10.0.0.3"} {
		_, err = e.writeHosts(pod, []string{ip})
		must(t, err)
		after, err := os.Stat(file)
		must(t, err)
		if untouched := after.ModTime().Equal(long); !os.SameFile(before, after) || untouched != (ip == "10.0.0.2") {
			t.Errorf("with %s: same file %t, untouched %t", ip, os.SameFile(before, after), untouched)
		}
	}
}

func TestTerminationMessage(t *testing.T) {
	const log = "T stdout P one \nT stdout F line\ndamaged\nT stderr F \nT stderr F last\n"
	for name, c := range map[string]struct {
		file, runtime string
		exitCode      int32
		others        int
		want          string
	}{
		"the file wins":       {file: "bye", exitCode: 1, want: "bye"},
		"after the runtime's": {file: "bye", runtime: "lost", want: "lost: bye"},
		"the log on failure":  {exitCode: 1, want: "one line\n\nlast\n"},
		"not on success":      {},
		"binary":              {file: "a\xff\xfeb", want: "a?b"},
		"a share of 12 KiB":   {file: "x" + strings.Repeat("é", 2000), others: 11, want: "x" + strings.Repeat("é", 511) + "?"},
	} {
		e, pod, root := fixture(t)
		file, err := e.makeMessageFile(pod, "main", 0)
		must(t, err)
		must(t, os.WriteFile(file, []byte(c.file), 0))
		must(t, write(root+"/0.log", log, 0o644))
		pod.Spec.InitContainers = make([]v1.Container, c.others)
		got := e.terminationMessage(pod, &runtimeapi.ContainerStatus{
			ExitCode: c.exitCode, Message: c.runtime, LogPath: root + "/0.log",
			// The first is a volume of the user's, which must be neither read nor removed.
			Mounts: []*runtimeapi.Mount{{ContainerPath: "/last", HostPath: root + "/0.log"}, {ContainerPath: "/last", HostPath: file}},
			Annotations: map[string]string{
				"io.kubernetes.container.terminationMessagePath":   "/last",
				"io.kubernetes.container.terminationMessagePolicy": "FallbackToLogsOnError",
			},
		})
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestReadMachine(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{"fs/cgroup/kubepods/memory.swap.max", "kernel/mm/hugepages/hugepages-2048kB/x", "devices/system/cpu/cpu3/thermal_throttle/x"} {
		must(t, write(filepath.Join(root, "sys", name), "", 0o644))
	}
	got := readMachine(root, podspec.Node{CgroupV2: true})
	if !got.SwapAccounting || !slices.Equal(got.HugePageSizes, []int64{2 << 20}) || !slices.Equal(got.AlsoMasked, []string{"/sys/devices/system/cpu/cpu3/thermal_throttle"}) {
		t.Errorf("got %+v", got)
	}
	if readMachine(root, podspec.Node{}).SwapAccounting {
		t.Error("v2's file counted on v1")
	}
}
