package check

import (
	"fmt"
	"strings"
	"unicode"
)

type Severity uint8

// The severities, from harmless to final.
const (
	OK    Severity = iota
	Note           // worth knowing
	Force          // something would work less well, or is untested
	Stop           // the daemon would not start, or would stop pods
)

func (l Severity) String() string { return [...]string{"ok", "note", "FORCE", "STOP"}[l] }

type Finding struct {
	Severity       Severity
	Subject, Found string
}

// Report is all that was found, in order.
type Report []Finding

func (r *Report) add(severity Severity, subject, format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		*r = append(*r, Finding{severity, subject, strings.TrimSpace(line)})
	}
}

// Worst decides the exit status.
func (r *Report) Worst() (worst Severity) {
	for _, f := range *r {
		worst = max(worst, f.Severity)
	}
	return worst
}

// String has one line for each finding. Pods' owners choose some of the text, so
// none of it can steer a terminal.
func (r *Report) String() string {
	var text strings.Builder
	for _, f := range *r {
		fmt.Fprintf(&text, "%-5s  %-11s  %s\n", f.Severity, f.Subject, strings.Map(func(c rune) rune {
			if unicode.IsPrint(c) {
				return c
			}
			return unicode.ReplacementChar
		}, f.Found))
	}
	return text.String()
}
