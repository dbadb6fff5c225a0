package main

import (
	"context"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/reload"
)

// settings is where the configuration comes from, and what of it is in force.
type settings struct {
	command *config.Command
	kubelet handover.Installed
	hangUps chan os.Signal
	level   slog.LevelVar
	inForce atomic.Pointer[config.Config]

	// What was last logged. Only the watch touches these.
	lastErr     string
	needRestart []string
}

func (d *daemon) connectReload(context.Context) error {
	d.add(func(ctx context.Context) {
		reload.Watch(ctx, d.settings.command.Files(), d.settings.hangUps, d.log, d.reload)
	})
	return nil
}

// reload checks all of the settings before it applies any.
func (d *daemon) reload() {
	s := d.settings
	next, err := s.command.Load()
	if err == nil {
		err = next.Node.Reserved.Check(d.node.Current().Capacity)
	}
	if err != nil {
		if err.Error() != s.lastErr {
			d.log.Error("The settings on disk are wrong, so nothing is changed", "err", err)
		}
		s.lastErr = err.Error()
		d.health.Reloaded(nil, err)
		return
	}

	before := s.inForce.Load()
	now, needRestart := before.Reloaded(next)
	s.inForce.Store(now)
	d.node.SetReserved(now.Node.Reserved)
	for i, actor := range d.reserved {
		actor.Set(now.ReservedCgroups[i].Reservation)
	}
	d.router.SetShrinkWatch(now.Agent.ShrinkWatch)
	d.router.SetShrinkPatience(now.Agent.ShrinkPatience)
	if now.Agent.LogLevel != before.Agent.LogLevel { // else resizectl's choice stands
		s.level.Set(now.Agent.LogLevel)
	}
	d.health.Reloaded(needRestart, nil)

	if s.lastErr != "" || now.Agent != before.Agent || !reflect.DeepEqual(now.Kubelet, before.Kubelet) {
		d.log.Info("Reloaded the settings")
	}
	if len(needRestart) > 0 && !slices.Equal(needRestart, s.needRestart) {
		d.log.Warn("Some changed settings apply only after a restart", "settings", needRestart)
	}
	s.lastErr, s.needRestart = "", needRestart
}
