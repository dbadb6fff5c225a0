package loopcsi

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/resizelet/resizelet/test/cluster"
)

// Launch needs Command in cluster.Options.Commands, and Registrar in its Programs.
const (
	Command   = "./test/csidriver"
	Registrar = "csi-node-driver-registrar"
)

// Launch runs a driver as a process of the node, until e ends. With no pod, it outlasts
// whatever happens to the agent and the runtime. The agent knows nothing of it before Register.
func Launch(e *cluster.Env, options Options) *Driver {
	d := newDriver(e, options)
	e.Must(os.MkdirAll(filepath.Dir(d.Socket()), 0o755))
	d.spawn(d.command()...)
	return d
}

// Register starts the registrar of a launched driver, and does not wait.
func (d *Driver) Register() {
	d.env.Must(os.MkdirAll(registryDir, 0o750))
	d.spawn(registrarCommand(d.Name)...)
}

func (d *Driver) spawn(command ...string) {
	log, err := os.Create(filepath.Join(cluster.Dir, "logs", d.Name+"-"+command[0]+".log"))
	d.env.Must(err)
	cmd := exec.CommandContext(d.env.Ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	d.env.Must(errors.Join(cmd.Start(), log.Close()))
	go func() { _ = cmd.Wait() }()
}
