package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/resizelet/resizelet/cmd/resizelet/internal/check"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/systemd"
)

var errOnlyByForce = errors.New("this node can be taken over only with --force")

func exitStatus(err error) int {
	if errors.Is(err, errOnlyByForce) || errors.Is(err, errDrainFirst) {
		return systemd.StatusOnlyByForce
	}
	return 1
}

// checkNode prints whether the node can be taken over. An error says that it cannot.
func checkNode(command *config.Command, args []string) error {
	borrowed := !command.HasKubeconfig()
	if borrowed {
		kubelet, err := check.FindKubelet(command.Layout().Root)
		if err != nil {
			return fmt.Errorf("give --config and --kubeconfig: %w", err)
		}
		if command, err = config.Parse(slices.Concat(kubelet.Args, args)); err != nil {
			return fmt.Errorf("the kubelet's flags: %w", err)
		}
	}
	_, releaseErr := followKubelet(command)
	report := check.Node(context.Background(), command)
	if releaseErr != nil {
		*report = append(*report, check.Finding{Severity: check.Note, Subject: "kubelet", Found: "cannot follow its release: " + releaseErr.Error()})
	}
	if borrowed {
		*report = append(*report, check.Finding{
			Severity: check.Note, Subject: "settings",
			Found: "these were the running kubelet's flags; `resizectl takeover --dry-run` checks those of resizelet's unit",
		})
	}
	fmt.Print(report)
	switch report.Worst() {
	case check.Stop:
		return errors.New("this node cannot be taken over")
	case check.Force:
		return errOnlyByForce
	case check.OK, check.Note:
	}
	fmt.Println("This node can be taken over.")
	return nil
}
