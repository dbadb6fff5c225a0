package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/store/checkpoint"
)

// followKubelet has the command stand in for the release of the kubelet that is installed.
// Its error is only a warning: the command has a release all the same.
func followKubelet(command *config.Command) (handover.Installed, error) {
	if command.NamesRelease() {
		return handover.Installed{}, nil
	}
	kubelet, err := handover.FindInstalled(context.Background(), command.Layout())
	if kubelet.Version == "" {
		return kubelet, err
	}
	release, parseErr := config.ReleaseOf(kubelet.Version)
	if command.Follow(release); parseErr == nil && !release.Supported() {
		parseErr = fmt.Errorf("the kubelet is %s, and resizelet knows %s to %s", kubelet.Version, config.Oldest, config.Newest)
	}
	return kubelet, errors.Join(err, parseErr)
}

// checkHandback says why the kubelet would not get the pods' sizes.
func checkHandback(command *config.Command) error {
	err := handover.Writable(command.Layout().Root)
	if kubelet, _ := handover.FindInstalled(context.Background(), command.Layout()); err == nil {
		if release, _ := config.ReleaseOf(kubelet.Version); release > config.Newest {
			err = fmt.Errorf("%w to resizelet for the kubelet %s", checkpoint.ErrUnknown, kubelet.Version)
		}
	}
	if err != nil {
		return fmt.Errorf("%w\nthe kubelet would not know the pods' sizes, and may restart or reject pods, so %w", err, errDrainFirst)
	}
	return nil
}

var errDrainFirst = errors.New("drain the node first")
