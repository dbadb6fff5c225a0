// Command resizectl shows and steers the resizes on the node where it runs.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/actors/server/admin/client"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := newRoot().ExecuteContext(ctx)
	stop()
	if err != nil {
		_, _ = fmt.Fprintln(terminal{os.Stderr}, "resizectl:", err)
		os.Exit(1)
	}
}

// options are the flags that every command takes.
type options struct {
	socket    string
	namespace string
	json      bool
	timeout   time.Duration
}

func (o *options) client() *client.Client { return client.New(o.socket) }

func newRoot() *cobra.Command {
	o := &options{}
	root := &cobra.Command{
		Use:   "resizectl",
		Short: "Show and steer the resizes on this node",
		Example: `  resizectl explain default/web   # why has my pod not been resized?
  resizectl pods -o json`,
		SilenceUsage: true, SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&o.socket, "socket", client.DefaultSocket, "the daemon's admin socket")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "the namespace of the pod, or the only one to show (default: all)")
	flags.DurationVar(&o.timeout, "timeout", 30*time.Second, "how long to wait for the daemon's answer")
	flags.FuncP("output", "o", "the `format`: table, the default, or json", func(format string) error {
		if o.json = format == "json"; !o.json && format != "table" {
			return errors.New("the formats are table and json")
		}
		return nil
	})
	root.AddCommand(o.readCommands()...)
	root.AddCommand(o.controlCommands()...)
	root.AddCommand(o.versionCommand())
	root.AddCommand(takeoverCommands()...)
	o.addCompletions(root)
	return root
}

// question is one call to the daemon, given a command's arguments.
type question[T any] func(ctx context.Context, c *client.Client, args []string) (T, error)

// show makes a command that asks the daemon once, and prints the answer.
func show[T any](o *options, use, short string, args cobra.PositionalArgs, ask question[T], format func(io.Writer, T)) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), o.timeout)
		defer cancel()
		value, err := ask(ctx, o.client(), args)
		if err != nil {
			return err
		}
		if o.json || format == nil {
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return out.Encode(value)
		}
		return tabulate(cmd.OutOrStdout(), func(w io.Writer) { format(w, value) })
	}}
}

// plain adapts a call that takes no arguments.
func plain[T any](call func(*client.Client, context.Context) (T, error)) question[T] {
	return func(ctx context.Context, c *client.Client, _ []string) (T, error) { return call(c, ctx) }
}
