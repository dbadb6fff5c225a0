package status

import (
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestNormalEventsWaitForABurstToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink eventSink
		waits := func(what, kind string, age, want time.Duration) {
			t.Helper()
			began := time.Now()
			sink.debounce(&v1.Event{Type: kind, LastTimestamp: metav1.NewTime(began.Add(-age))})
			if got := time.Since(began); got != want {
				t.Errorf("%s waited %s, want %s", what, got, want)
			}
		}
		waits("a warning", v1.EventTypeWarning, 0, 0)
		waits("an old event", v1.EventTypeNormal, time.Second, 0)
		waits("a new event", v1.EventTypeNormal, 0, eventQuiet)

		time.Sleep(time.Second)
		go func() {
			for range 3 * eventDelay / (eventQuiet / 2) {
				sink.recorded(nil)
				time.Sleep(eventQuiet / 2)
			}
		}()
		waits("the first of a stream", v1.EventTypeNormal, 0, eventDelay)
		time.Sleep(eventDelay / 2)
		waits("one behind it", v1.EventTypeNormal, 0, 0)
		time.Sleep(2 * eventDelay)
	})
}
