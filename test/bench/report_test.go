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

TARGET at most resizelet
patch → cgroup 0.3 × kubelet = 18.0 10.0 met
patch → cgroup 1.6 × one write + commit = 9.00 10.0 MISSED
patch → settled status 0.1 × kubelet = 80.0 36.0 met
patch → settled status 1.3 × (two writes + update) = 39.0 36.0 met

One synced commit is 10% of resizelet's time to the cgroup.`
	if !strings.HasSuffix(got, want) {
		t.Errorf("the report is:\n%s\nIt should end in:%s", got, want)
	}
}
