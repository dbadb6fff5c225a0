package main

import (
	"fmt"
	"strings"

	"github.com/resizelet/resizelet/actors/core/resources"
)

const plotWidth, plotHeight = 100, 18

// plot draws a container's memory under two rules. A column shows the highest usage in its
// time, and the sizes at that sample.
func plot(t trace, ours, theirs []resources.Requests) string {
	const memory = resources.Memory
	first, span := t.samples[0].at, t.samples[len(t.samples)-1].at-t.samples[0].at
	var shown [plotWidth]int // the index of each column's sample; the first sample had no rule's size
	overruns := []byte(strings.Repeat(" ", plotWidth))
	for i := 1; i < len(t.samples); i++ {
		x := min(int(float64(t.samples[i].at-first)/float64(span)*plotWidth), plotWidth-1)
		if shown[x] == 0 || t.samples[i].usage[memory] >= t.samples[shown[x]].usage[memory] {
			shown[x] = i
		}
		if t.samples[i].usage[memory] > ours[i][memory] {
			overruns[x] = '!'
		}
	}
	for x := plotWidth - 2; x >= 0; x-- {
		if shown[x] == 0 {
			shown[x] = shown[x+1]
		}
	}
	var top int64
	for _, i := range shown {
		top = max(top, t.samples[i].usage[memory], ours[i][memory], theirs[i][memory])
	}
	row := func(amount int64) int { return int((amount*plotHeight + top/2) / top) }

	var text strings.Builder
	fmt.Fprintf(&text, "Memory of %q in MiB:  ░ usage  ━ Autosizer  ┄ VPA's formula  ! overrun of the Autosizer\n", t.container)
	fmt.Fprintln(&text, strings.TrimRight(fmt.Sprintf("%10s%s", "", overruns), " "))
	for y := plotHeight; y > 0; y-- {
		line := fmt.Sprintf("%8s │", "")
		if y%3 == 0 {
			line = fmt.Sprintf("%8d ┤", top*int64(y)/plotHeight/mebibyte)
		}
		for _, i := range shown {
			switch {
			case y == row(ours[i][memory]):
				line += "━"
			case y == row(theirs[i][memory]):
				line += "┄"
			case y <= row(t.samples[i].usage[memory]):
				line += "░"
			default:
				line += " "
			}
		}
		fmt.Fprintln(&text, strings.TrimRight(line, " "))
	}
	fmt.Fprintf(&text, "%8d └%s\n%*.1f hours\n", 0, strings.Repeat("─", plotWidth), plotWidth+4, span.Hours())
	return text.String()
}
