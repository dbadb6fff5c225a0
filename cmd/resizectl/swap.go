package main

import (
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/systemd/swap"
)

// swapCommands talk to systemd, and never to the daemon.
func swapCommands() []*cobra.Command {
	var force, dryRun bool
	var timeout time.Duration
	takeover := swapCommand("takeover", "Check this node, and replace its kubelet with resizelet", func(cmd *cobra.Command, s *swap.Swapper) error {
		if dryRun {
			return s.Check(cmd.Context())
		}
		return s.Takeover(cmd.Context(), force, timeout)
	})
	takeover.Flags().BoolVar(&force, "force", false, "go on in spite of settings that would change, unsupported pods and untested versions")
	takeover.Flags().BoolVar(&dryRun, "dry-run", false, "only check, with the flags that the unit would give the daemon")
	takeover.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long the node has to turn Ready before the kubelet gets it back")
	handback := swapCommand("handback", "Give this node back to the kubelet", func(cmd *cobra.Command, s *swap.Swapper) error {
		return s.Handback(cmd.Context())
	})
	return []*cobra.Command{takeover, handback}
}

func swapCommand(use, short string, run func(*cobra.Command, *swap.Swapper) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		// A connection that drops must not leave the node between two agents.
		signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
		s, err := swap.New(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return run(cmd, s)
	}}
}
