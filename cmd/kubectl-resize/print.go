package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// printer writes lines for a terminal.
type printer struct{ to io.Writer }

// line prints exactly one line. Messages come from nodes and webhooks, so what a
// terminal would obey is spelled out instead.
func (p printer) line(format string, args ...any) {
	var text strings.Builder
	for _, r := range fmt.Sprintf(format, args...) {
		if unicode.IsPrint(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	_, _ = fmt.Fprintln(p.to, text.String())
}

// result prints how one change to one object ended.
func (p printer) result(progress string, t target, a answer, took time.Duration, what string) {
	summary := string(a.outcome)
	if a.outcome == done {
		summary += " in " + took.String()
	}
	p.line("%s%s %s (%s)", progress, t, summary, what)
	if a.reason != "" {
		p.line("  %s", a.reason)
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }
