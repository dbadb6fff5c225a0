// Command autosize-replay runs a trace of usage through the policy that nodes run, and
// through the Vertical Pod Autoscaler's formula, and prints how each would have done.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const usage = `Usage: autosize-replay [flags] TRACE

TRACE is a CSV file, plain or gzipped, with a row for each sample:

    container,seconds,cpu_millicores,memory_mib
    db,0,900,759

`

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "autosize-replay:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	flags := pflag.NewFlagSet("autosize-replay", pflag.ContinueOnError)
	flags.Usage = func() { _, _ = fmt.Fprint(out, usage, flags.FlagUsages()) }
	window := flags.Duration("window", policy.DefaultWindow, "how long a peak keeps a size up, as the annotation resizelet.io/autosize-window")
	plotted := flags.String("plot", "", "the container to plot (default: the one with the median share of unused memory)")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 1 {
		return errors.New("give the path of one trace; --help shows its format")
	}
	if *window < 10*time.Second || *window > longestTrace {
		return fmt.Errorf("--window is %s, and must be from 10s to a year", *window)
	}
	traces, err := readFile(flags.Arg(0))
	if err != nil {
		return err
	}
	chosen := slices.IndexFunc(traces, func(t trace) bool { return t.container == *plotted })
	if *plotted != "" && chosen < 0 {
		return fmt.Errorf("--plot: the trace has no container %q with two samples or more", *plotted)
	}

	rules := []rule{
		{name: "Autosizer", replay: autosizer{window: *window}.replay},
		{name: "Autosizer, if each overrun kills", replay: autosizer{window: *window, kills: true}.replay, memoryOnly: true},
		{name: "VPA's formula", replay: vpa{}.replay},
		{name: "VPA's formula, in steps of 10% or more", replay: vpa{leastChange: 0.1}.replay},
	}
	ours, theirs := rules[0], rules[2]
	scores := make([][]score, len(rules))
	for i, r := range rules {
		for _, t := range traces {
			scores[i] = append(scores[i], scoreOf(t, r.replay(t)))
		}
	}
	if chosen < 0 {
		chosen = median(scores[0], resources.Memory)
	}
	t := traces[chosen]
	_, err = fmt.Fprintf(out, "%s\n%s", table(rules, scores), plot(t, ours.replay(t), theirs.replay(t)))
	return err
}
