package main

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/utils/cpuset"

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
func checkHandback(command *config.Command, args []string) error {
	err := handover.Writable(command.Layout().Root)
	if kubelet, _ := handover.FindInstalled(context.Background(), command.Layout()); err == nil {
		if release, _ := config.ReleaseOf(kubelet.Version); release > config.Newest {
			err = fmt.Errorf("%w to resizelet for the kubelet %s", checkpoint.ErrUnknown, kubelet.Version)
		}
	}
	if err != nil {
		return fmt.Errorf("%w\nthe kubelet would not know the pods' sizes, and may restart or reject pods, so %w", err, errDrainFirst)
	}
	return checkFreeCores(config.ParseKubelet(args, ""))
}

// checkFreeCores foresees a fault of the kubelet's before 1.37. Under full-pcpus-only it
// admits each running container again as if it needed free cores, and kills it if there are too few.
func checkFreeCores(command *config.Command) error {
	_, _ = followKubelet(command)
	cfg, _ := command.Inspect() // settings that cannot be read are no reason to keep resizelet
	if cfg == nil || cfg.Topology.CPU == nil || !cfg.Topology.CPU.FullCores || cfg.Release >= 37 {
		return nil
	}
	assigner, err := cfg.Assigner()
	if err != nil {
		return nil
	}
	all, _ := handover.ReadAssignments(cfg.Layout.Root, cpuset.CPUSet.List)
	exclusive, most := cpuset.New(), 0
	for _, pod := range all {
		exclusive = exclusive.Union(pod.CPUs())
		for _, container := range pod {
			most = max(most, len(container.CPUs))
		}
	}
	if free := assigner.FreeCoreCPUs(exclusive); most > free {
		return fmt.Errorf("a container has %d exclusive CPUs, and free cores have %d. Under full-pcpus-only the kubelet would kill it as it starts, so %w", most, free, errDrainFirst)
	}
	return nil
}

var errDrainFirst = errors.New("drain the node first")
