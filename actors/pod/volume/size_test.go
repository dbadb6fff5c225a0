package volume

import (
	"errors"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	mib        = 1 << 20
	ramVolume  = "name: ram, emptyDir: {medium: Memory}"
	sizeVolume = `name: size, projected: {sources: [{configMap: {name: app, optional: true}}, {downwardAPI: {items: [
  {path: labels, fieldRef: {fieldPath: metadata.labels}},
  {path: limit, resourceFieldRef: {containerName: c, resource: limits.memory, divisor: 1Mi}}]}}]}`
)

func sized(pod *v1.Pod, limit int64) Input {
	pod = pod.DeepCopy()
	pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceMemory: *resource.NewQuantity(limit, resource.BinarySI)}
	return Input{Pod: pod, MemoryLimit: limit}
}

func (n *node) wantSize(dir string, want int64) {
	n.t.Helper()
	if got, _, _, err := tmpfsUsage(dir); err != nil || got != want {
		n.t.Errorf("%s has %d bytes (%v), want %d", dir, got, err, want)
	}
}

func TestMemorySizeIsTheTightestBound(t *testing.T) {
	for _, c := range []struct{ limit, allocatable, sizeLimit, want int64 }{
		{0, 0, 0, 0}, {0, 9, 0, 9}, {5, 9, 0, 5}, {5, 9, 3, 3}, {5, 9, 7, 5}, {12, 9, 0, 9},
	} {
		in := Input{MemoryLimit: c.limit, Allocatable: v1.ResourceList{v1.ResourceMemory: *resource.NewQuantity(c.allocatable, "")}}
		if got := memorySize(&v1.EmptyDirVolumeSource{SizeLimit: resource.NewQuantity(c.sizeLimit, "")}, in); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestMemoryEmptyDirNeverShrinksBelowItsContents(t *testing.T) {
	n := newNode(t)
	pod := newPod("p", ramVolume, sizeVolume)
	dir := n.syncAt(sized(pod, 2*mib))
	n.wantSize(dir, 2*mib)
	n.must(n.Resize(sized(pod, 8*mib)))
	n.wantSize(dir, 8*mib)
	data := strings.Repeat("x", 5*mib)
	n.write(dir+"/data", data)

	small := sized(pod, mib)
	if err := n.Resize(small); !errors.Is(err, ErrTooFull) {
		t.Errorf("got %v, want ErrTooFull", err)
	}
	n.syncAt(small)
	n.wantSize(dir, 5*mib)
	n.wantFile(dir+"/data", data)
	n.wantFile(n.List(pod)[1].Path+"/limit", "1")

	n.must(os.Remove(dir + "/data"))
	n.must(n.Resize(small))
	n.wantSize(dir, mib)
}

func TestSizeLimitIsResized(t *testing.T) {
	n := newNode(t)
	dir := n.sync(newPod("p", "name: ram, emptyDir: {medium: Memory, sizeLimit: 1Mi}"))
	n.must(n.Resize(Input{Pod: newPod("p", "name: ram, emptyDir: {medium: Memory, sizeLimit: 3Mi}")}))
	n.wantSize(dir, 3*mib)
}

func TestResizeNeedsNoAPIServer(t *testing.T) {
	n := newNode(t)
	n.api.data["app"] = map[string]string{"key": "value"}
	pod := newPod("p", sizeVolume)
	n.must(n.Resize(sized(pod, mib))) // not set up yet
	dir := n.syncAt(sized(pod, mib))
	n.api.fault = func() error { return errAway }
	n.must(n.Resize(sized(pod, 2*mib)))
	n.wantFile(dir+"/limit", "2")
	n.wantFile(dir+"/key", "value")
}

func TestHugePageSize(t *testing.T) {
	for _, c := range []struct {
		medium v1.StorageMedium
		limits string
		want   int64
	}{
		{"HugePages", "hugepages-2Mi: 4Mi", 2 * mib},
		{"HugePages-1Gi", "hugepages-2Mi: 4Mi, hugepages-1Gi: 1Gi", 1024 * mib},
		{"HugePages", "hugepages-2Mi: 4Mi, hugepages-1Gi: 1Gi", 0},
		{"HugePages-1Gi", "hugepages-2Mi: 4Mi", 0},
		{"HugePages", "", 0},
	} {
		pod := newPod("p")
		pod.Spec.Containers[0].Resources.Limits = parse[v1.ResourceList](c.limits)
		if got, err := hugePageSize(c.medium, pod); got != c.want || (err == nil) != (c.want > 0) {
			t.Errorf("%+v: got %d, %v", c, got, err)
		}
	}
}
