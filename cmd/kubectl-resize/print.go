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
	_, _ = fmt.Fprintln(p.to, printable(fmt.Sprintf(format, args...)))
}

func printable(raw string) string {
	var text strings.Builder
	for _, r := range raw {
		if unicode.IsPrint(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return text.String()
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }
