package op

import (
	"slices"
	"testing"
	"time"
)

func TestAKeyHasOneStepAtATimeAndBacksOff(t *testing.T) {
	began := time.Unix(1000, 0)
	tracker, step := NewTracker(began), Stop{Target: Target{ID: "a"}}
	var waits []time.Duration
	for range 3 {
		if !tracker.Begin(step) || tracker.Begin(PreStop{Target: step.Target}) {
			t.Fatalf("after the waits %v, not exactly one step with the key could begin", waits)
		}
		tracker.End(Outcome{Step: step, Failure: &Failure{}})
		if tracker.CanBegin(step.Key()) {
			t.Fatal("a step that failed can begin again at once")
		}
		wake := tracker.Take().Wake
		waits, tracker.Now = append(waits, wake.Sub(tracker.Now)), wake
	}
	if want := []time.Duration{50 * time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond}; !slices.Equal(waits, want) {
		t.Errorf("the waits are %v, want %v", waits, want)
	}
	if got := tracker.Get(step.Key()); got.Failures != 3 || !got.FailingSince.Equal(began) {
		t.Errorf("the operation is %+v", got)
	}
}

func TestACancelledStepHasNotFailed(t *testing.T) {
	tracker, step := NewTracker(time.Unix(1000, 0)), Inspect{ID: "a"}
	tracker.Begin(step)
	tracker.CancelAll("a")
	if got := tracker.Take().Cancel; !slices.Equal(got, []Key{step.Key()}) || tracker.CanBegin(step.Key()) {
		t.Fatalf("%v are cancelled, and the key must stay busy until the outcome", got)
	}
	tracker.End(Outcome{Step: step, Failure: &Failure{}})
	if !tracker.CanBegin(step.Key()) {
		t.Error("the key backs off")
	}
}
