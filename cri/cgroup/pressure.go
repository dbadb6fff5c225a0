package cgroup

import (
	"fmt"
	"strings"
	"time"
)

// Pressure is the kernel's pressure stall information (PSI) about one resource.
type Pressure struct {
	// Some is about the time in which any task waited, and Full that in which all did.
	Some, Full Stall
}

// Stall is a total, and the percentages of the last 10, 60 and 300 seconds.
type Stall struct {
	Total                time.Duration
	Avg10, Avg60, Avg300 float64
}

// parsePressure reads a file such as cpu.pressure, which before Linux 5.13 has only its first line.
func parsePressure(text string) (*Pressure, error) {
	var p Pressure
	for line := range strings.Lines(text) {
		var (
			kind         string
			s            Stall
			microseconds int64
		)
		if _, err := fmt.Sscanf(line, "%s avg10=%f avg60=%f avg300=%f total=%d", &kind, &s.Avg10, &s.Avg60, &s.Avg300, &microseconds); err != nil {
			return nil, fmt.Errorf("%q: %w", line, err)
		}
		if s.Total = time.Duration(microseconds) * time.Microsecond; kind == "full" {
			p.Full = s
		} else {
			p.Some = s
		}
	}
	return &p, nil
}
