package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
)

func (o *options) readCommands() []*cobra.Command {
	return []*cobra.Command{
		show(o, "node", "Show the node's resources, and the health of the runtime, the API and the store", cobra.NoArgs, plain((*client.Client).Node), printNode),
		show(o, "pods", "Show each container's desired, allocated and actuated size", cobra.NoArgs, listOf(o, (*client.Client).Pods, func(p report.Pod) string { return p.Namespace }), printPods),
		show(o, "queue", "Show the waiting resizes, in the order in which they are tried", cobra.NoArgs, listOf(o, (*client.Client).Queue, func(w report.Waiting) string { return w.Namespace }), printQueue),
		show(o, "explain [NAMESPACE/]POD", "Say where a pod's resize stands, and show its recent ones", cobra.ExactArgs(1), ofPod(o, (*client.Client).Explain), printExplanation),
		show(o, "dump", "Print all that a bug report needs, as JSON", cobra.NoArgs, plain((*client.Client).Dump), nil),
		o.costsCommand(),
		o.watchCommand(),
		o.pprofCommand(),
	}
}

func (o *options) controlCommands() []*cobra.Command {
	saying := func(text string) func(io.Writer, report.Node) {
		return func(w io.Writer, _ report.Node) { row(w, text) }
	}
	return []*cobra.Command{
		show(o, "pause", "Hold all resizes; pods keep running", cobra.NoArgs, plain((*client.Client).Pause),
			saying("Resizes are paused until `resizectl resume`, across restarts too. Pods keep running.")),
		show(o, "resume", "End a pause", cobra.NoArgs, plain((*client.Client).Resume), saying("Resizes go ahead.")),
		show(o, "resync [NAMESPACE/]POD", "Read a pod's containers and cgroups again, and retry what has failed", cobra.ExactArgs(1), ofPod(o, (*client.Client).Resync),
			func(w io.Writer, pod report.Pod) { row(w, pod.String()+" is being read again.") }),
		show(o, "log-level [debug|info|warn|error]", "Show the log's level, or set it until the daemon restarts", cobra.MaximumNArgs(1),
			func(ctx context.Context, c *client.Client, args []string) (report.Node, error) {
				if len(args) == 0 {
					return c.Node(ctx)
				}
				return c.SetLogLevel(ctx, args[0])
			}, func(w io.Writer, n report.Node) { row(w, n.LogLevel) }),
	}
}

// shows reports whether -n lets a namespace through.
func (o *options) shows(namespace string) bool { return o.namespace == "" || o.namespace == namespace }

// listOf adapts a call that lists something of every pod.
func listOf[T any](o *options, call func(*client.Client, context.Context) ([]T, error), namespace func(T) string) question[[]T] {
	return func(ctx context.Context, c *client.Client, _ []string) ([]T, error) {
		all, err := call(c, ctx)
		return slices.DeleteFunc(all, func(one T) bool { return !o.shows(namespace(one)) }), err
	}
}

// ofPod adapts a call that takes a pod's name.
func ofPod[T any](o *options, call func(*client.Client, context.Context, report.Name) (T, error)) question[T] {
	return func(ctx context.Context, c *client.Client, args []string) (value T, err error) {
		name, err := o.findPod(ctx, c, args[0])
		if err != nil {
			return value, err
		}
		return call(c, ctx, name)
	}
}

// findPod takes a bare name with -n, or if only one namespace on the node has it.
func (o *options) findPod(ctx context.Context, c *client.Client, text string) (report.Name, error) {
	if o.namespace != "" && !strings.Contains(text, "/") {
		text = o.namespace + "/" + text
	}
	if namespace, pod, full := strings.Cut(text, "/"); full {
		if strings.Trim(namespace, ".") == "" || strings.Trim(pod, ".") == "" {
			return report.Name{}, fmt.Errorf("%q is not NAMESPACE/POD", text)
		}
		if !o.shows(namespace) {
			return report.Name{}, fmt.Errorf("%q is not in the namespace %q that -n names", text, o.namespace)
		}
		return report.Name{Namespace: namespace, Pod: pod}, nil
	}
	pods, err := c.Pods(ctx)
	var found []report.Name
	for _, pod := range pods {
		if pod.Pod == text {
			found = append(found, pod.Name)
		}
	}
	switch {
	case err != nil:
		return report.Name{}, err
	case len(found) == 0:
		return report.Name{}, fmt.Errorf("this node has no pod %q", text)
	case len(found) > 1:
		return report.Name{}, fmt.Errorf("name one of %s", found)
	}
	return found[0], nil
}

func (o *options) watchCommand() *cobra.Command {
	return &cobra.Command{Use: "watch", Short: "Stream resizes as they happen", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		began := func() { cmd.PrintErrln("Watching; Ctrl-C ends it.") }
		return o.client().Watch(cmd.Context(), began, func(e report.Event) error {
			if !o.shows(e.Namespace) {
				return nil
			}
			if o.json {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(e)
			}
			return tabulate(cmd.OutOrStdout(), func(w io.Writer) { printEvent(w, e) })
		})
	}}
}

func (o *options) pprofCommand() *cobra.Command {
	var seconds int
	cmd := &cobra.Command{
		Use: "pprof cpu|heap|allocs|goroutine|trace > FILE", Short: "Write a Go profile of the daemon", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
				return errors.New("a profile is binary: send it to a file")
			}
			if seconds < 1 {
				return errors.New("--seconds must be at least 1")
			}
			return o.client().Profile(cmd.Context(), args[0], seconds, cmd.OutOrStdout())
		},
	}
	cmd.Flags().IntVar(&seconds, "seconds", 30, "for how long a cpu profile or a trace is taken")
	return cmd
}
