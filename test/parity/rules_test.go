package parity

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestEveryRuleIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/pods.md")
	if err != nil {
		t.Fatal(err)
	}
	_, tables, _ := strings.Cut(string(page), "\n## Differences from the kubelet\n")
	for _, r := range rules {
		if !strings.Contains(tables, "\n| "+r.name+" |") {
			t.Errorf("docs/pods.md has no row for the difference %q", r.name)
		}
	}
}

// A pod is deleted, and one of its two containers has exited while the other still stops.
func TestRulesExplainNoMoreThanTheirCase(t *testing.T) {
	kubelet := view{
		"pod phase": "Running", "column Ready": "2/2",
		"main state": "running", "main restarts": "0", "main journal": "start preStop SIGTERM", "main blocked": "SIGTERM",
		"second state": "running", "second restarts": "0", "second journal": "start SIGTERM end",
	}
	for name, test := range map[string]struct {
		changes view
		want    []field
	}{
		"the same":               {},
		"the exit shows":         {changes: view{"second state": "terminated 0 Completed", "column Ready": "1/2"}},
		"an exit that never was": {view{"main state": "terminated 137 Error"}, []field{"main state"}},
		"a wrong count":          {view{"second state": "terminated 0 Completed", "second restarts": "1"}, []field{"second restarts", "second state"}},
		"a hook left out":        {view{"main journal": "start SIGTERM"}, []field{"main journal"}},
		"another order":          {view{"main journal": "start SIGTERM preStop"}, []field{"main journal"}},
		"an early end":           {view{"pod phase": "Succeeded"}, []field{"pod phase"}},
		"a last state":           {view{"main lastState": "terminated 1 Error"}, []field{"main lastState"}},
		"a warning":              {view{"warning FailedKillPod pod": "seen"}, []field{"warning FailedKillPod pod"}},
	} {
		tested := maps.Clone(kubelet)
		maps.Copy(tested, test.changes)
		after := func(v view) transcript { return transcript{Entries: []entry{{Step: step{Action: actDelete}, View: v}}} }
		var got []field
		for _, at := range compare(after(kubelet), after(tested)).unexplained {
			got = append(got, at.field)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: the unexplained differences are %q, want %q", name, got, test.want)
		}
	}
}
