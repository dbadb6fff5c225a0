package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

// terminal keeps text from acting as commands to a terminal. Messages quote the
// runtime and the settings, which others may have written.
type terminal struct{ io.Writer }

func (t terminal) Write(text []byte) (int, error) {
	_, err := io.WriteString(t.Writer, strings.Map(func(r rune) rune {
		if r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return unicode.ReplacementChar
		}
		return r
	}, string(text)))
	return len(text), err
}

// tabulate aligns the columns of the rows that write makes.
func tabulate(out io.Writer, write func(io.Writer)) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	write(table)
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(terminal{out}, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

var oneLine = strings.NewReplacer("\t", " ", "\n", "; ")

// row writes one line of cells, inside tabulate.
func row(w io.Writer, cells ...string) {
	for i := range cells {
		cells[i] = oneLine.Replace(cells[i])
	}
	_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // into memory
}
