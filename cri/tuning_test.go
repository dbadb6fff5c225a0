package cri

import (
	"slices"
	"testing"
)

// test/e2e/runtime has the real containerd's defaults and the advised settings.
func TestMissingTunings(t *testing.T) {
	handler := func(fields string) string {
		return `{"containerd": {"defaultRuntimeName": "a", "runtimes": {"b": {"runtimeType": "io.containerd.runc.v2"}, "a": {` + fields + `}}}}`
	}
	for config, want := range map[string][]Tuning{
		handler(`"runtimeType": "io.containerd.runc.v2", "options": null`):                                       {Crun},
		handler(`"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "/usr/sbin/runc"}`):           {Crun},
		handler(`"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "nvidia-container-runtime"}`): nil,
		handler(`"runtimeType": "io.containerd.kata.v2"`):                                                        nil,

		`{"statsCollectPeriod": 10}`:    nil,
		`{"statsCollectPeriod": ""}`:    {RareStats},
		`{"statsCollectPeriod": "10s"}`: {RareStats},
		`{"statsCollectPeriod": "5m"}`:  nil,
	} {
		if got, err := missingTunings(config); !slices.Equal(got, want) || err != nil {
			t.Errorf("%s lacks %v (%v), want %v", config, got, err, want)
		}
	}
	if _, err := missingTunings(""); err == nil {
		t.Error("a runtime that reports no configuration gave no error")
	}
}
