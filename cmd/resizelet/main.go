// Command resizelet is a Kubernetes node agent that runs in the kubelet's place
// and resizes pods in milliseconds.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/cri/cgroup"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "resizelet:", err)
		os.Exit(exitStatus(err))
	}
}

func run(args []string) error {
	command, err := config.Parse(args)
	if err != nil {
		return err
	}
	switch command.Action {
	case config.ShowHelp:
		fmt.Print(config.Usage())
		return nil
	case config.ShowVersion:
		_, _ = followKubelet(command) // the daemon and the check say what is wrong
		fmt.Println("resizelet", command.Release().Reported())
		return nil
	case config.Thaw:
		return cgroup.Recover(command.StateDir())
	case config.WriteCheckpoints:
		return writeCheckpoints(command.Layout())
	case config.CheckHandback:
		return checkHandback(command, args)
	case config.UnlabelNode:
		return unlabelNode()
	case config.Check:
		return checkNode(command, args)
	case config.Run:
	}
	kubelet, releaseErr := followKubelet(command)
	cfg, err := command.Load()
	if err != nil {
		return err
	}
	if err := cfg.Node.CheckKernel(); err != nil {
		return err
	}

	s := &settings{command: command, kubelet: kubelet, hangUps: make(chan os.Signal, 1)}
	s.inForce.Store(cfg)
	s.level.Set(cfg.Agent.LogLevel)
	signal.Notify(s.hangUps, syscall.SIGHUP)
	log := newLogger(cfg.Process, &s.level)
	cfg.Warn(log)
	if releaseErr != nil {
		log.Warn("Cannot follow the kubelet's release; choose one with --version", "release", cfg.Release.String(), "err", releaseErr)
	}
	tuneProcess(cfg.Process, log)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	return serve(ctx, s, log)
}
