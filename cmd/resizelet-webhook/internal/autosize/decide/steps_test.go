package decide

import (
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
)

func TestExclusiveCPUsMoveInWholeSteps(t *testing.T) {
	for _, c := range []struct {
		step       int64
		cause      autosizeapi.Cause
		need, want string
	}{
		{1000, autosizeapi.CPUPressure, "cpu 8:8", "cpu 5:5"},
		{2000, autosizeapi.CPUPressure, "cpu 8:8", "cpu 4:4"},
		{1000, autosizeapi.Unused, "cpu 1:1", "cpu 2:2"},
		{1000, autosizeapi.Startup, "cpu 8:8", "cpu 7:7"},
		{2000, autosizeapi.Startup, "cpu 8:8", "cpu 6:6"},
	} {
		w := newWorld(t, `selector: {}, containers: [{name: "*", minAllowed: {cpu: 1500m}, maxAllowed: {cpu: 5500m}, startupCPU: 7500m}]`)
		pod, report := newPod("p", "cpu 4:4 memory 1Gi:1Gi"), need(c.cause, c.need)
		report.CPUStep = c.step
		w.report(pod, report)
		w.run(time.Minute)
		if got := sizeOfPod(pod); got != c.want+" memory 1Gi:1Gi" {
			t.Errorf("%s in steps of %dm for %s: got %s, want %s", c.need, c.step, c.cause, got, c.want)
		}
	}
}
