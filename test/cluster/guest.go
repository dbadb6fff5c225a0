package cluster

import (
	"context"
	"os"

	"github.com/resizelet/resizelet/test/guest"
)

// usesGuest reports whether this process boots a guest to be the node.
func (o Options) usesGuest() bool { return o.Guest || guest.Wanted() }

// nodeIsGuest holds on both sides: in the guest, and in the process that boots it.
func nodeIsGuest() bool { return guest.Inside() || shared != nil && shared.options.usesGuest() }

// bootGuest starts the guest and gives it the cluster's files, at the same paths.
func (c *Cluster) bootGuest(ctx context.Context) (err error) {
	c.NodeIP = guest.IP
	if c.Guest, err = guest.Boot(ctx, logDir+"/console.log"); err != nil {
		return err
	}
	if err := ip("route", "add", podSubnet, "via", guest.IP); err != nil {
		return err
	}
	if err := c.writeRuntimeConfig(); err != nil {
		return err
	}
	if err := c.writeAgentConfig(c.options.Agent); err != nil {
		return err
	}
	files := []string{"pki", "images", "cni", "containerd.toml", "kubelet.yaml"}
	// The runtime and iptables are the guest's own, and the control plane stays outside.
	for _, program := range []string{"resizelet", "kubelet", "kubectl", "docker-registry", "busybox", "bridge", "host-local", "loopback", "portmap"} {
		if _, err := os.Stat(binDir + "/" + program); err == nil {
			files = append(files, "bin/"+program)
		}
	}
	if err := c.Guest.Copy(ctx, Dir, Dir, files...); err != nil {
		return err
	}
	script := "cd " + Dir + "; mkdir logs"
	if c.options.Guest {
		script += `; cp containerd.toml /etc/containerd/config.toml; systemctl enable --now containerd
			for archive in images/*.tar; do ctr --namespace=k8s.io images import "$archive"; done`
	}
	_, err = c.Guest.Run(ctx, script)
	return err
}

// runInGuest runs this test binary again in the guest, where it starts the
// runtime and the agent as it would here.
func (c *Cluster) runInGuest() (int, error) {
	status, err := c.Guest.RunSelf(context.Background())
	if err != nil || os.Getenv("RESIZELET_LOGS") == "" {
		return status, err
	}
	logs, err := c.Guest.Run(context.Background(), "tail --lines=+1 "+logDir+"/*; journalctl --no-pager")
	if err != nil {
		return status, err
	}
	return status, os.WriteFile(logDir+"/guest.log", []byte(logs), 0o644)
}

// InGuest runs a bash script in the guest and returns its output. It needs Options.Guest.
func (e *Env) InGuest(script string) string {
	e.t.Helper()
	out, err := e.Guest.Run(e.patient(), script)
	e.Must(err)
	return out
}

// Reboot reboots the guest and waits until it is up. It needs Options.Guest.
func (e *Env) Reboot() {
	e.t.Helper()
	e.Must(e.Guest.Reboot(e.patient()))
}
