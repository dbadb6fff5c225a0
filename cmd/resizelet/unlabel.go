package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"time"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/node/identity"
	"github.com/resizelet/resizelet/actors/pod/admit"
)

// recordNode comes before the first write to the Node. A full disk is no reason to keep a node down.
func (d *daemon) recordNode() {
	record := identity.Record{NodeName: d.cfg.Node.Name, Kubeconfig: d.cfg.Client.Kubeconfig, AdminSocket: d.cfg.Agent.AdminSocket}
	if err := record.Write(); err != nil {
		d.log.Warn("Recording the Node's name failed, so a handback may leave resizelet's label on it", "err", err)
	}
}

// unlabelNode undoes what the last daemon wrote to its Node, and the kubelet would leave.
// The daemon does not do so as it stops, since most stops are restarts.
func unlabelNode() error {
	record, err := identity.ReadRecord()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if conn, err := net.DialTimeout("unix", record.AdminSocket, time.Second); err == nil {
		return errors.Join(errors.New("resizelet is running, so the Node keeps its label"), conn.Close())
	}
	api, err := identity.ReadOnly(identity.ClientOptions{Kubeconfig: record.Kubeconfig})
	if err != nil {
		return err
	}
	core, err := apiclient.New(api)
	if err != nil {
		return err
	}
	if err := node.Unlabel(context.Background(), core.Nodes(), record.NodeName, admit.DeclaredFeatures()); err != nil {
		return fmt.Errorf("remove resizelet's label and declared features from the Node %s: %w", record.NodeName, err)
	}
	return identity.RemoveRecord()
}
