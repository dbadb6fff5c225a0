package main

import (
	"io"
	"strings"
	"testing"
)

func TestTextStaysText(t *testing.T) {
	var out strings.Builder
	err := tabulate(&out, func(w io.Writer) {
		row(w, "a", "wipe\x1b[2J\r\u009b\u202e")
		row(w, "long", "two\nlines\tand a tab")
	})
	if want := "a      wipe\ufffd[2J\ufffd\ufffd\ufffd\nlong   two; lines and a tab\n"; err != nil || out.String() != want {
		t.Errorf("it printed %q, %v; want %q", out.String(), err, want)
	}
}
