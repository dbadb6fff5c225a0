package main

import (
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	var out strings.Builder
	err := results{
		floors:    figures{oneWrite: {5}, twoWrites: {10}, runtimeUpdate: {20}, syncedCommit: {1}},
		kubelet:   figures{toCgroup: {100, 40, 60}, toStatus: {700, 900}, createAll: {27000}},
		resizelet: figures{toCgroup: {10}, toStatus: {36}, killToStatus: {500}},

		denseKubelet: figures{killToStatus: {50000}}, denseResizelet: figures{killToStatus: {25000}},
	}.print(&out, 7)
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for line := range strings.Lines(out.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	got := strings.Join(lines, "\n")
	const want = `
MEASURE kubelet resizelet ratio
patch → cgroup 60.0 ms (92.0, 100) 10.0 ms 0.167
patch → settled status 800 ms (880, 900) 36.0 ms 0.045
7 pods created → all Ready 27000 ms - -
kill -9 with 7 pods → next resize settled - 500 ms -

WITH 250 PODS kubelet resizelet ratio resizelet's for each pod ÷ that with 7
kill -9 with 250 pods → next resize settled 50000 ms 25000 ms 0.500 1.40

TARGET at most resizelet
patch → cgroup 1.7 × one write = 8.50 10.0 MISSED
patch → settled status 1.3 × (two writes + update) = 39.0 36.0 met

One synced commit is 10% of resizelet's time to the cgroup.`
	if !strings.HasSuffix(got, want) {
		t.Errorf("the report is:\n%s\nIt should end in:%s", got, want)
	}
}
