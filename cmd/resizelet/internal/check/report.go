package check

import (
	"fmt"
	"strings"
	"unicode"
)

// Level is how much a finding matters.
type Level uint8

// The levels, from harmless to final.
const (
	OK    Level = iota
	Note        // worth knowing
	Force       // something would work less well, or is untested
	Stop        // the daemon would not start, or would stop pods
)

func (l Level) String() string { return [...]string{"ok", "note", "FORCE", "STOP"}[l] }

// Finding is one line of a Report.
type Finding struct {
	Level          Level
	Subject, Found string
}

// Report is all that was found, in order.
type Report []Finding

func (r *Report) add(level Level, subject, format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		*r = append(*r, Finding{level, subject, strings.TrimSpace(line)})
	}
}

// Worst is the verdict.
func (r *Report) Worst() (worst Level) {
	for _, f := range *r {
		worst = max(worst, f.Level)
	}
	return worst
}

// String has one line for each finding. Pods' owners choose some of the text, so
// none of it can steer a terminal.
func (r *Report) String() string {
	var text strings.Builder
	for _, f := range *r {
		fmt.Fprintf(&text, "%-5s  %-11s  %s\n", f.Level, f.Subject, strings.Map(func(c rune) rune {
			if unicode.IsPrint(c) {
				return c
			}
			return unicode.ReplacementChar
		}, f.Found))
	}
	return text.String()
}
