package main

import (
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/cmd/resizectl/internal/takeover"
)

// takeoverCommands talk to systemd, and never to the daemon.
func takeoverCommands() []*cobra.Command {
	var force, dryRun bool
	var timeout time.Duration
	take := takeoverCommand("takeover", "Check this node, and replace its kubelet with resizelet", func(cmd *cobra.Command, n *takeover.Node) error {
		if dryRun {
			return n.Check(cmd.Context())
		}
		return n.Takeover(cmd.Context(), force, timeout)
	})
	take.Flags().BoolVar(&force, "force", false, "go on in spite of settings that would change, unsupported pods and untested versions")
	take.Flags().BoolVar(&dryRun, "dry-run", false, "only check, with the flags that the unit would give the daemon")
	take.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long the node has to turn Ready before the kubelet gets it back")
	handback := takeoverCommand("handback", "Give this node back to the kubelet", func(cmd *cobra.Command, n *takeover.Node) error {
		return n.Handback(cmd.Context(), force)
	})
	handback.Flags().BoolVar(&force, "force", false, "go on even if the kubelet's checkpoints cannot be written")
	return []*cobra.Command{take, handback}
}

func takeoverCommand(use, short string, run func(*cobra.Command, *takeover.Node) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		// A connection that drops must not leave the node between two agents.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		n, err := takeover.New(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return run(cmd, n)
	}}
}
