package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// score is how a rule did on one container.
type score struct {
	days float64
	of   [len(resources.All)]struct {
		size, unused      float64 // summed over days
		resizes, overruns int
	}
}

// scoreOf lets each sample stand for the time since the one before.
func scoreOf(t trace, sizes []resources.Requests) (s score) {
	for i := 1; i < len(t.samples); i++ {
		days := float64(t.samples[i].at-t.samples[i-1].at) / float64(day)
		s.days += days
		for _, r := range resources.All {
			of, size, usage := &s.of[r], sizes[i][r], t.samples[i].usage[r]
			of.size += days * float64(size)
			of.unused += days * float64(max(size-usage, 0))
			if size != sizes[i-1][r] {
				of.resizes++
			}
			if usage > size {
				of.overruns++
			}
		}
	}
	return s
}

func (s score) unusedShare(r resources.Resource) float64 { return s.of[r].unused / s.of[r].size }

// median is the index of the container with the median unused share.
func median(scores []score, r resources.Resource) int {
	sorted := slices.SortedFunc(slices.Values(scores), func(a, b score) int { return cmp.Compare(a.unusedShare(r), b.unusedShare(r)) })
	return slices.Index(scores, sorted[len(sorted)/2])
}

// table has the scores of each rule, by container.
func table(rules []rule, scores [][]score) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	line := func(cells ...string) { _, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) }
	var days float64
	for _, s := range scores[0] {
		days += s.days
	}
	line(fmt.Sprintf("Containers: %d. Container-days: %.1f.\n", len(scores[0]), days))
	for _, r := range []resources.Resource{resources.Memory, resources.CPU} {
		line(strings.ToUpper(r.String()), "UNUSED", "MEAN OF CONTAINERS", "RESIZES A DAY", "OVERRUNS A DAY", "OVERRUNS")
		for i, rule := range rules {
			if rule.memoryOnly && r != resources.Memory {
				continue
			}
			var size, unused, shares float64
			var resizes, overruns int
			for _, s := range scores[i] {
				size, unused, shares = size+s.of[r].size, unused+s.of[r].unused, shares+s.unusedShare(r)
				resizes, overruns = resizes+s.of[r].resizes, overruns+s.of[r].overruns
			}
			line(rule.name, fmt.Sprintf("%.1f%%\t%.1f%%\t%.2f\t%.3f\t%d",
				100*unused/size, 100*shares/float64(len(scores[i])), float64(resizes)/days, float64(overruns)/days, overruns))
		}
		line()
	}
	line("An overrun is a sample above the size that was chosen before it. Days are container-days.")
	_ = w.Flush() // a strings.Builder takes all
	return text.String()
}
