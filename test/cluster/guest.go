package cluster

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

// usesGuest reports whether this process boots a guest to be the node.
func (o Options) usesGuest() bool { return o.Guest || guest.Wanted() }

// nodeIsGuest holds on both sides: in the guest, and in the process that boots it.
func nodeIsGuest() bool { return guest.Inside() || shared != nil && shared.options.usesGuest() }

// bootGuest starts the guest and gives it the cluster's files, at the same paths.
func (c *Cluster) bootGuest(ctx context.Context) (err error) {
	c.NodeIP = guest.IP
	if c.Guest, err = guest.Boot(ctx, logDir+"/console.log", c.options.Machine); err != nil {
		return err
	}
	setUp := c.setUpNewGuest
	if guest.Shared() {
		setUp = c.resetSharedGuest
	}
	if err := errors.Join(setUp(ctx), c.writeRuntimeConfig(), c.writeAgentConfig(c.options.Agent)); err != nil {
		return err
	}
	if err := c.Guest.Copy(ctx, Dir, Dir, "cni", "containerd.toml", "kubelet.yaml"); err != nil {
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

func (c *Cluster) setUpNewGuest(ctx context.Context) error {
	if err := ip("route", "add", podSubnet, "via", guest.IP); err != nil {
		return err
	}
	files := []string{"pki", "images"}
	// The runtime and iptables are the guest's own, and the control plane stays outside.
	for _, program := range []string{"resizelet", "resizectl", "kubelet", "kubectl", "docker-registry", "busybox", "bridge", "host-local", "loopback", "portmap"} {
		if _, err := os.Stat(binDir + "/" + program); err == nil {
			files = append(files, "bin/"+program)
		}
	}
	if c.options.Webhook {
		files = append(files, "bin/resizelet-webhook", "deploy")
	}
	return c.Guest.Copy(ctx, Dir, Dir, files...)
}

// resetSharedGuest removes the node that the last package ran. Its agent and runtime
// are in the unit of an earlier command. Other units stay, so a package with Options.Guest goes last.
func (c *Cluster) resetSharedGuest(ctx context.Context) error {
	if len(c.options.Images) > 0 || c.options.Registry || c.options.NoNetwork {
		return errors.New("a package with Images, Registry or NoNetwork cannot share a guest")
	}
	if _, err := c.Guest.Run(ctx, `own=/sys/fs/cgroup$(cut -d: -f3- /proc/self/cgroup)
		for unit in "${own%/*}"/guest-shell@*; do [ "$unit" = "$own" ] || echo 1 >"$unit/cgroup.kill" || true; done
		# Stopping a slice unloads those beneath it, which fails their own stop. Then none is left to match.
		systemctl stop 'kubepods*.slice' || systemctl stop 'kubepods*.slice'
		awk '$2 ~ "^/(run/(containerd|netns)|var/lib/kubelet)/" { print $2 }' /proc/mounts | tac | xargs --no-run-if-empty umount --lazy
		rm -rf /run/containerd /var/lib/{cni,containerd,kubelet} /var/log/{containers,pods} `+logDir); err != nil {
		return err
	}
	return tools.Run(exec.CommandContext(ctx, "kubectl", "delete", "pods,nodes", "--all", "--all-namespaces", "--force", "--wait=false"))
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
	out, err := e.Guest.Run(e.waitContext(), script)
	e.Must(err)
	return out
}

// Reboot reboots the guest and waits until it is up. It needs Options.Guest.
func (e *Env) Reboot() {
	e.t.Helper()
	e.Must(e.Guest.Reboot(e.waitContext()))
}
