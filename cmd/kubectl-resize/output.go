package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

// output is a command's answer: lines as it goes, or one JSON document at its end.
type output struct {
	printer
	json     io.Writer // nil for text
	document document
}

// document is what -o json prints. Scripts depend on its names.
type document struct {
	Results   []resultJSON     `json:"results,omitempty"`
	NotTried  []string         `json:"notTried,omitempty"`
	Workloads []workloadStatus `json:"workloads,omitempty"`
	Pods      []podStatus      `json:"pods,omitempty"`
	Notes     []string         `json:"notes,omitempty"`
}

type resultJSON struct {
	Kind       kind            `json:"kind"`
	Name       string          `json:"name"`
	Outcome    outcome         `json:"outcome"`
	Message    string          `json:"message,omitempty"`
	Advice     []string        `json:"advice,omitempty"`
	Seconds    float64         `json:"seconds"`
	Containers []containerJSON `json:"containers,omitempty"`
	Volumes    []volumeJSON    `json:"volumes,omitempty"`
}

type containerJSON struct {
	Name    string                  `json:"name"`
	From    v1.ResourceRequirements `json:"from"`
	To      v1.ResourceRequirements `json:"to"`
	Restart bool                    `json:"restart"`
}

type volumeJSON struct {
	Name  string            `json:"name"`
	Claim string            `json:"claim"`
	From  resource.Quantity `json:"from"`
	To    resource.Quantity `json:"to"`
}

func newOutput(to io.Writer, f format) *output {
	if f == formatJSON {
		return &output{printer: printer{io.Discard}, json: to}
	}
	return &output{printer: printer{to}}
}

// result is how one change to one object ended.
type result struct {
	answer
	target target
	took   time.Duration
	what   string
	change *change // of a pod
}

func (o *output) result(progress string, r result) {
	entry := resultJSON{Kind: r.target.kind, Name: r.target.name, Outcome: r.outcome, Message: r.reason, Seconds: r.took.Seconds()}
	if r.change != nil {
		entry.Advice = r.change.advice(r.outcome)
		for _, c := range r.change.containers {
			entry.Containers = append(entry.Containers, containerJSON{c.spec.Name, c.inForce, c.after, c.restarts()})
		}
		for _, c := range r.change.claims {
			entry.Volumes = append(entry.Volumes, volumeJSON{c.volume, c.claim.Name, *c.claim.Status.Capacity.Storage(), c.size})
		}
	}
	o.document.Results = append(o.document.Results, entry)

	summary := string(r.outcome)
	if r.outcome == done {
		summary += " in " + r.took.String()
	}
	o.line("%s%s %s (%s)", progress, r.target, summary, r.what)
	for _, text := range append([]string{r.reason}, entry.Advice...) {
		if text != "" {
			o.line("  %s", text)
		}
	}
}

// note says something that is about no one result.
func (o *output) note(format string, args ...any) {
	o.document.Notes = append(o.document.Notes, fmt.Sprintf(format, args...))
	o.line(format, args...)
}

func (o *output) flush() error {
	if o.json == nil {
		return nil
	}
	encoder := json.NewEncoder(o.json)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(o.document)
}
