package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/check"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/systemd/swap"
)

var errOnlyByForce = errors.New("this node can be taken over only with --force")

func exitStatus(err error) int {
	if errors.Is(err, errOnlyByForce) {
		return swap.StatusOnlyByForce
	}
	return 1
}

// checkNode prints whether the node can be taken over. An error says that it cannot.
func checkNode(command *config.Command, args []string) error {
	if !command.HasKubeconfig() {
		theirs, err := kubeletFlags(command.Layout().Root)
		if err != nil {
			return fmt.Errorf("give --config and --kubeconfig: %w", err)
		}
		if command, err = config.Parse(slices.Concat(theirs, args)); err != nil {
			return fmt.Errorf("the kubelet's flags: %w", err)
		}
	}
	report := check.Node(context.Background(), command)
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

func kubeletFlags(rootDir string) ([]string, error) {
	pid, running := handover.KubeletPID(rootDir)
	if !running {
		return nil, fmt.Errorf("no kubelet is running on %s", rootDir)
	}
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return nil, fmt.Errorf("read the kubelet's flags: %w", err)
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:], nil
}
