package main

import (
	"reflect"
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/test/bench/stopwatch"
)

func TestStagesAddUpToTheStatus(t *testing.T) {
	sent, got := time.Unix(100, 0), figures{}
	got.addStages(report.Timeline{Seen: sent.Add(8 * time.Millisecond), Stages: []report.Stage{
		{Name: report.Allocate, Milliseconds: 1.5}, {Name: report.Kernel, Milliseconds: 0.5}, {Name: report.Confirm, Milliseconds: 20},
	}}, stopwatch.Times{Sent: sent, Status: 40 * time.Millisecond})
	want := figures{stageArrive: {8}, stageAllocate: {1.5}, stageKernel: {0.5}, stageConfirm: {20}, stagePublish: {10}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the stages are %v, want %v", got, want)
	}
}
