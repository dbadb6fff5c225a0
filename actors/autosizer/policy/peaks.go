package policy

import "time"

// peaks gives the highest value since any moment. It keeps only the values that no later
// one has reached, so they descend.
type peaks []point

type point struct {
	at    time.Time
	value int64
}

// add takes in a value. Times are rounded up to the grain, and so there are at most
// keep ÷ grain points.
func (p *peaks) add(now time.Time, value int64, grain, keep time.Duration) {
	list, at := *p, now.Truncate(grain).Add(grain)
	for len(list) > 0 && list[len(list)-1].value <= value {
		list = list[:len(list)-1]
	}
	for len(list) > 0 && now.Sub(list[0].at) > keep {
		list = list[1:]
	}
	if len(list) == 0 || list[len(list)-1].at.Before(at) {
		list = append(list, point{at, value})
	}
	*p = list
}

// since falls back on the last value if all are older.
func (p *peaks) since(start time.Time) (value int64) {
	for _, peak := range *p {
		if value = peak.value; peak.at.After(start) {
			break
		}
	}
	return value
}
