// Package client speaks to the daemon's admin socket.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"syscall"

	"github.com/resizelet/resizelet/actors/core/api/report"
)

// DefaultSocket is where the daemon listens unless it is told otherwise.
const DefaultSocket = "/run/resizelet/admin.sock"

// Client is safe for concurrent use.
type Client struct {
	socket string
	http   http.Client
}

// New returns a client of the socket. It connects at each call.
func New(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return &Client{socket, http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// Node returns the state of the daemon and of the node's resources.
func (c *Client) Node(ctx context.Context) (report.Node, error) {
	return Call[report.Node](ctx, c, http.MethodGet, "/v1/node")
}

// Pods returns every pod's sizes, by name.
func (c *Client) Pods(ctx context.Context) ([]report.Pod, error) {
	return Call[[]report.Pod](ctx, c, http.MethodGet, "/v1/pods")
}

// Queue returns the waiting resizes, in the order in which they are tried.
func (c *Client) Queue(ctx context.Context) ([]report.Waiting, error) {
	return Call[[]report.Waiting](ctx, c, http.MethodGet, "/v1/queue")
}

func (c *Client) Explain(ctx context.Context, name report.Name) (report.Explanation, error) {
	return Call[report.Explanation](ctx, c, http.MethodGet, podPath(name))
}

// Resync makes a pod's actor read everything again, and retry what has failed.
func (c *Client) Resync(ctx context.Context, name report.Name) (report.Pod, error) {
	return Call[report.Pod](ctx, c, http.MethodPost, podPath(name)+"/resync")
}

func podPath(name report.Name) string {
	return "/v1/pods/" + url.PathEscape(name.Namespace) + "/" + url.PathEscape(name.Pod)
}

// Pause holds all resizes.
func (c *Client) Pause(ctx context.Context) (report.Node, error) {
	return Call[report.Node](ctx, c, http.MethodPost, "/v1/pause")
}

func (c *Client) Resume(ctx context.Context) (report.Node, error) {
	return Call[report.Node](ctx, c, http.MethodPost, "/v1/resume")
}

// SetLogLevel changes the log's level until the daemon restarts.
func (c *Client) SetLogLevel(ctx context.Context, level string) (report.Node, error) {
	return Call[report.Node](ctx, c, http.MethodPut, "/v1/log-level/"+url.PathEscape(level))
}

// Dump returns all that a bug report needs.
func (c *Client) Dump(ctx context.Context) (report.Dump, error) {
	return Call[report.Dump](ctx, c, http.MethodGet, "/v1/dump")
}

// Profile copies a Go profile. One of cpu or trace is taken over so many seconds.
func (c *Client) Profile(ctx context.Context, name string, seconds int, to io.Writer) error {
	path := "/v1/pprof/" + url.PathEscape(name)
	if name == "cpu" || name == "trace" {
		path += fmt.Sprintf("?seconds=%d", seconds)
	}
	body, err := c.open(ctx, http.MethodGet, path)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, body)
	return errors.Join(err, body.Close())
}

// Watch calls began once the watch stands, and then each with every transition of every
// resize, until ctx ends or either side fails.
func (c *Client) Watch(ctx context.Context, began func(), each func(report.Event) error) error {
	body, err := c.open(ctx, http.MethodGet, "/v1/watch")
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	began()
	for lines := json.NewDecoder(body); ; {
		var event report.Event
		switch err := lines.Decode(&event); {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return fmt.Errorf("the daemon has ended the watch: %w", err)
		case event.Transition == "":
			return errors.New(event.Error) // a report.Problem
		}
		if err := each(event); err != nil {
			return err
		}
	}
}

// Call asks for a route that answers with one value.
func Call[T any](ctx context.Context, c *Client, method, path string) (value T, err error) {
	body, err := c.open(ctx, method, path)
	if err != nil {
		return value, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(body).Decode(&value); err != nil {
		return value, fmt.Errorf("read the daemon's answer: %w", err)
	}
	return value, nil
}

func (c *Client) open(ctx context.Context, method, path string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://resizelet"+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("no daemon listens on %s: see `systemctl status resizelet`, or name its socket with --socket", c.socket)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only root may use %s", c.socket)
	case err != nil:
		return nil, fmt.Errorf("ask the daemon on %s: %w", c.socket, errors.Unwrap(err))
	case resp.StatusCode == http.StatusOK:
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	var problem report.Problem
	if json.NewDecoder(resp.Body).Decode(&problem) != nil {
		return nil, fmt.Errorf("the daemon answers %s to %s %s", resp.Status, method, path)
	}
	return nil, errors.New(problem.Error)
}
