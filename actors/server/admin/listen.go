package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Serve answers on the socket, and serves metrics on the TCP address unless that
// is empty. It returns once both are taken, with a function that closes them. A
// metrics port that is in use is no reason to keep a node down.
func (a *Admin) Serve(socket, metricsAddress string, metrics http.Handler) (stop func(), err error) {
	var servers []*http.Server
	serve := func(l net.Listener, routes map[string]http.Handler) {
		mux := http.NewServeMux()
		for pattern, handler := range routes {
			mux.Handle(pattern, handler)
		}
		server := &http.Server{
			Handler: mux, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
			ErrorLog: slog.NewLogLogger(a.opts.Log.Handler(), slog.LevelWarn),
		}
		servers = append(servers, server)
		go func() {
			if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
				a.opts.Log.Error("Stopped serving", "address", l.Addr(), "err", err)
			}
		}()
	}

	l, err := listenPrivately(socket)
	if err != nil {
		return nil, fmt.Errorf("take the admin socket %s: %w", socket, err)
	}
	serve(l, a.routes())
	if metricsAddress != "" {
		if l, err := net.Listen("tcp", metricsAddress); err != nil {
			a.opts.Log.Error("Cannot take the plain metrics port, so /metrics is served only on the node's HTTPS API", "err", err)
		} else {
			serve(l, map[string]http.Handler{"GET /metrics": metrics})
		}
	}
	return func() {
		for _, server := range servers {
			_ = server.Close()
		}
	}, nil
}

func listenPrivately(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if err := removeLeftover(path); err != nil {
		return nil, err
	}
	// The file takes its mode from the socket, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	return config.Listen(context.Background(), "unix", path)
}

func removeLeftover(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something that is not a socket has that name")
	}
	if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
		return errors.Join(errors.New("another daemon answers there"), conn.Close())
	}
	return os.Remove(path)
}
