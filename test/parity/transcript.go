package parity

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/resizelet/resizelet/test/cluster"
)

// transcript is what one agent made of a scenario.
type transcript struct {
	Agent    cluster.Agent
	Scenario scenario
	Entries  []entry
}

// entry is a step and what it led to. It has no view if the step did not apply.
type entry struct {
	Step step
	View view
	Note string `json:",omitempty"`
	// Warnings counts the pod's warning events so far, with their repeats.
	Warnings int32 `json:",omitempty"`
}

func (t transcript) steps() (steps []step) {
	for _, e := range t.Entries {
		steps = append(steps, e.Step)
	}
	return steps
}

type position struct {
	step  int
	field field
}

// comparison is the outcome of comparing a transcript with the kubelet's.
type comparison struct {
	steps       int // that were compared
	unexplained []position
	explained   map[position]string // by the rule of this name
	// parted is set if a rule has sent the pods different ways, so that the same steps no longer apply.
	parted bool
}

// stepApplies is the field that differs when a step cannot be repeated.
const stepApplies field = "step applies"

func fieldsOf(views ...view) []field {
	all := view{}
	for _, v := range views {
		maps.Copy(all, v)
	}
	return slices.Sorted(maps.Keys(all))
}

func compare(want, got transcript) comparison {
	c := comparison{explained: map[position]string{}}
	for i := 0; i < min(len(want.Entries), len(got.Entries)) && !c.parted; i++ {
		a, b := want.Entries[i].View, got.Entries[i].View
		if a == nil || b == nil {
			if a != nil || b != nil {
				c.unexplained = append(c.unexplained, position{i, stepApplies})
			}
			break
		}
		c.steps++
		for _, f := range fieldsOf(a, b) {
			subject, aspect := f.split()
			// Events queue behind those of other pods, so only the last step's are complete.
			if a[f] == b[f] || subject == "warning" && i < len(want.Entries)-1 {
				continue
			}
			d := difference{want.Scenario, f, subject, aspect, a, b, want.Entries[:i+1]}
			if n := slices.IndexFunc(rules, func(r rule) bool { return r.explains(d) }); n >= 0 {
				c.explained[position{i, f}], c.parted = rules[n].name, c.parted || rules[n].parts
			} else {
				c.unexplained = append(c.unexplained, position{i, f})
			}
		}
	}
	return c
}

// sideBySideText prints what each step changed under each agent. It marks with !
// what differs, and with ~ what differs by a rule.
func sideBySideText(want, got transcript) string {
	var text strings.Builder
	head := want.Scenario
	head.Containers = nil
	fmt.Fprintln(&text, compactJSON(json.Marshal(head)))
	for _, c := range want.Scenario.Containers {
		fmt.Fprintln(&text, " ", compactJSON(json.Marshal(c)))
	}
	c := compare(want, got)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }
	var lastA, lastB entry
	for i := range min(len(want.Entries), len(got.Entries)) {
		a, b := want.Entries[i], got.Entries[i]
		row(fmt.Sprintf("%d. %s", i+1, a.Step), string(want.Agent), string(got.Agent))
		if a.Note+b.Note != "" {
			row("    note", a.Note, b.Note)
		}
		if a.View == nil || b.View == nil {
			break
		}
		for _, f := range fieldsOf(a.View, b.View, lastA.View, lastB.View) {
			mark, rule := " ", c.explained[position{i, f}]
			if slices.Contains(c.unexplained, position{i, f}) {
				mark = "!"
			} else if rule != "" {
				mark, rule = "~", "  ("+rule+")"
			}
			if mark == "!" || a.View[f] != lastA.View[f] || b.View[f] != lastB.View[f] {
				row("  "+mark+" "+string(f), cmp.Or(a.View[f], "-"), cmp.Or(b.View[f], "-")+rule)
			}
		}
		lastA, lastB = a, b
	}
	_ = table.Flush() // into memory
	return text.String()
}

func compactJSON(text []byte, err error) string {
	if err != nil {
		return err.Error()
	}
	return strings.NewReplacer(`"`, "", ",", " ", ":", "=").Replace(string(text[1 : len(text)-1]))
}
