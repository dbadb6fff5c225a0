package lifecycle

import "testing"

func TestOnlyARejectedStaticPodGoesBackAPhase(t *testing.T) {
	reached := map[Phase]bool{Checking: true}
	for from := Checking; from <= Purged; from++ {
		if !reached[from] {
			t.Errorf("nothing leads to phase %d", from)
		}
		for trigger := range transitions {
			p := Pod{Phase: from}
			p.fire(trigger)
			reached[p.Phase] = true
			if p.Phase < from && (trigger != staticRejected || from >= Admitted) {
				t.Errorf("trigger %d takes a pod from phase %d back to %d", trigger, from, p.Phase)
			}
			if p.Phase > Terminating && p.Phase > from+1 {
				t.Errorf("trigger %d takes a pod from phase %d to %d, past its clean-up", trigger, from, p.Phase)
			}
		}
	}
}
