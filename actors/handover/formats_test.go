package handover

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/checkpoint"
	"github.com/resizelet/resizelet/store/record"
)

func TestLaterFormats(t *testing.T) {
	n := newNode(t)
	var spec v1.Pod
	n.must(yaml.UnmarshalStrict([]byte(`spec: {resources: {limits: {memory: 9Gi}}, containers: [{name: main}],
  volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 9Mi}}]}`), &spec))
	const (
		podLevel = `,"PodLevelResources":{"limits":{"memory":"2Gi"}}`
		volumes  = `,"EmptyDirVolumeLimits":{"shm":"2Mi"}`
	)
	entry := func(main, more string) string { return `{"ContainerResources":{"main":{` + main + `}}` + more + "}" }
	var theirs checkpoint.Entry
	n.must(json.Unmarshal([]byte(entry("", podLevel+volumes)), &theirs))
	allocation := toRecords(checkpoint.Entries{"p": theirs}, nil, nil)[0].Allocation

	running := func(limit string) *record.Progress {
		var r v1.ResourceRequirements
		n.must(json.Unmarshal([]byte("{"+limit+"}"), &r))
		return &record.Progress{Containers: map[string]record.Container{"main": {ID: "r1", Actuated: resources.SizeOf(r).Record()}}}
	}
	const two, three = `"limits":{"memory":"2Gi"}`, `"limits":{"memory":"3Gi"}`
	for name, c := range map[string]struct {
		format              checkpoint.Format
		progress            *record.Progress
		allocated, actuated string
	}{
		"1.34":             {checkpoint.ContainerLevel, running(two), entry("", ""), entry("", "")},
		"settled":          {checkpoint.PodLevel, running(two), entry("", podLevel+volumes), entry(two, podLevel+volumes)},
		"shrinking":        {checkpoint.PodLevel, running(three), entry("", podLevel+volumes), entry(three, volumes)},
		"a blocked shrink": {checkpoint.PodLevel, &record.Progress{BlockedSince: time.Unix(1, 0)}, entry("", podLevel+volumes), entry(two, volumes)},
	} {
		allocated, actuated := entriesOf(record.Pod{Spec: &spec, Allocation: allocation, Progress: c.progress}, c.format)
		got, err := json.Marshal([]checkpoint.Entry{allocated, actuated})
		if want := "[" + c.allocated + "," + c.actuated + "]"; err != nil || string(got) != want {
			t.Errorf("%s: got\n%s (%v), want\n%s", name, got, err, want)
		}
	}
}

func TestTheKubeletIsAskedOnceForEachBuild(t *testing.T) {
	n, dir := newNode(t), t.TempDir()
	layout, program := paths.Layout{Root: dir}, filepath.Join(dir, "kubelet")
	n.must(os.Mkdir(layout.Own(), 0o700))
	usual := kubeletPrograms
	kubeletPrograms = []string{program}
	t.Cleanup(func() { kubeletPrograms = usual })
	want := func(version string, fails bool) {
		t.Helper()
		found, err := FindInstalled(t.Context(), layout)
		if found.Version != version || (err != nil) != fails {
			t.Errorf("got %q and %v, want %q", found.Version, err, version)
		}
		n.must(found.Remember(layout))
	}
	install := func(script string) { n.must(os.WriteFile(program, []byte("#!/bin/sh\n"+script), 0o700)) }
	want("", false)
	install("mkdir $0.ran && echo Kubernetes v1.35.2")
	want("v1.35.2", false)
	want("v1.35.2", false)
	install("echo Kubernetes v1.36.0")
	want("v1.36.0", false)
	install("echo junk")
	want("v1.36.0", true)
	n.must(os.Remove(program))
	want("v1.36.0", false)
}
