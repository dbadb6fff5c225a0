package main

import (
	"log/slog"
	"os"
	"strconv"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
)

func newLogger(p config.Process, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if p.JSONLogs {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	log := slog.New(handler)
	slog.SetDefault(log)
	// The libraries' own verbosity stays at 0: higher up they log request bodies.
	klog.SetSlogLogger(log)
	return log
}

// tuneProcess applies the settings that are about the daemon itself. A machine
// that does not allow them still works.
func tuneProcess(p config.Process, log *slog.Logger) {
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte(strconv.Itoa(p.OOMScoreAdj)), 0); err != nil {
		log.Warn("Cannot set the daemon's own OOM score", "err", err)
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err == nil && files.Cur < p.MaxOpenFiles {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: p.MaxOpenFiles, Max: max(files.Max, p.MaxOpenFiles)}); err != nil {
			log.Info("Cannot raise the limit on open files", "limit", files.Cur, "err", err)
		}
	}
}
