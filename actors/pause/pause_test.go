package pause

import "testing"

func TestAPauseThatCannotBeStoredStillHolds(t *testing.T) {
	s := Load(t.TempDir() + "/absent")
	if err := s.Set(true); err == nil || !s.Paused() {
		t.Errorf("paused is %v, with the error %v", s.Paused(), err)
	}
}
