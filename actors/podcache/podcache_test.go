package podcache

import (
	"strings"
	"testing"
)

func TestRuns(t *testing.T) {
	pod := Pod{SandboxID: "box", Containers: map[string]Container{
		"main": {Current: ContainerInstance{ID: "new", Running: true}, Previous: ContainerInstance{ID: "old"}}, "init": {Current: ContainerInstance{ID: "done"}},
	}}
	for ids, want := range map[string]bool{"new box": true, "": false, "box": false, "new": false, "box old": false, "new other": false, "box new done": false} {
		if pod.IsRunning(strings.Fields(ids)) != want {
			t.Errorf("%q gives %v", ids, !want)
		}
	}
}
