package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
)

// versions differ between an upgrade of the package and the daemon's restart.
type versions struct {
	Client string `json:"resizectl"`
	Daemon string `json:"daemon,omitempty"`
	Error  string `json:"error,omitempty"`
}

// versionCommand succeeds with no daemon, as on a node that the kubelet still runs.
func (o *options) versionCommand() *cobra.Command {
	ask := func(ctx context.Context, c *client.Client, _ []string) (versions, error) {
		node, err := c.Node(ctx)
		v := versions{Client: report.Version, Daemon: node.Version}
		if err != nil {
			v.Error = err.Error()
		}
		return v, nil
	}
	return show(o, "version", "Show the versions of resizectl and of the running daemon", cobra.NoArgs, ask, func(w io.Writer, v versions) {
		row(w, "resizectl", v.Client)
		row(w, "daemon", v.Daemon+v.Error)
	})
}
